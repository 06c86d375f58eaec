"""The part of a long conversation that fits a model's context."""

from collections.abc import Sequence
from typing import Any

from toolspan.model.messages import ChatMessage

CHARACTERS_PER_TOKEN = 4
SHORTENED = "\n(The rest of this result was left out, because it is too long.)"

_MEDIA_CHARACTERS = 4000  # A picture costs about a thousand tokens, however many bytes it has.
_MESSAGE_CHARACTERS = 16
_REFILL = 0.75  # Leaving room lets several turns share one prefix, which providers cache.
_SMALLEST_RESULT = 200


def size_of(message: ChatMessage) -> int:
    content = message.get("content") or ""
    if not isinstance(content, str):
        size = sum(len(part["text"]) if "text" in part else _MEDIA_CHARACTERS for part in content)
    else:
        size = len(content)
    for call in message.get("tool_calls") or ():
        size += len(call["function"].get("arguments") or "") + 2 * _MESSAGE_CHARACTERS
    return size + _MESSAGE_CHARACTERS


class Window:
    """One model's, in one conversation. `memory` is JSON data that lasts between requests.

    Sizes are in characters, and count the history alone.
    """

    def __init__(self, memory: dict[str, Any], budget: int | None) -> None:
        self._memory = memory
        limits = [each for each in (memory.get("fits"), budget) if each is not None]
        self._limit: int | None = min(limits, default=None)
        self._start: int = memory.get("start", 0)
        self._size = 0
        self._is_guess = self._has_shrunk = False

    def fit(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        """The instructions and the latest whole turns. It reads only as far back as those go."""
        head = next(
            (n for n, m in enumerate(messages) if m["role"] not in ("system", "developer")),
            len(messages),
        )
        if self._limit is None:
            self._size = sum(map(size_of, messages[head:]))
            return list(messages)
        self._start = self._first_kept(messages, head, self._limit)
        kept = _shortened(messages[head + self._start :], self._limit)
        self._size = sum(map(size_of, kept))
        return [*messages[:head], *kept]

    def _first_kept(self, messages: Sequence[ChatMessage], head: int, limit: int) -> int:
        size, best, largest_result = 0, None, max(limit // 2, _SMALLEST_RESULT)
        for index in range(len(messages) - 1, head - 1, -1):
            message = messages[index]
            own = size_of(message)
            size += min(own, largest_result) if message["role"] == "tool" else own
            if size > limit and best is not None:
                return best
            # What a tool returned as media follows it as a user message, and begins no turn.
            begins_turn = message["role"] == "user" and (
                isinstance(message["content"], str) or messages[index - 1]["role"] != "tool"
            )
            if index - head == self._start and size <= limit and (begins_turn or index == head):
                return self._start
            if begins_turn and (best is None or size <= limit * _REFILL):
                best = index - head
        return 0 if size <= limit or best is None else best

    def shrink(self, messages: Sequence[ChatMessage], *, is_guess: bool) -> bool:
        """The last request was too long, or may have been. Says whether a shorter one exists."""
        size, largest = self._size, self._memory.get("largest", 0)
        if is_guess and (self._is_guess or size <= largest or not largest):
            return False
        self._is_guess, self._has_shrunk = is_guess, True
        self._limit = int(min(size * _REFILL, max(largest, size / 4)))
        self.fit(messages)
        return self._size < size

    def note_success(self) -> None:
        """Remember the size that fits. One unexplained refusal may have had another cause."""
        memory = self._memory
        memory["largest"] = max(memory.get("largest", 0), self._size)
        memory["guesses"] = memory.get("guesses", 0) + 1 if self._is_guess else 0
        if self._limit is not None and (not self._is_guess or memory["guesses"] > 1):
            memory["start"] = self._start
            if self._has_shrunk:
                memory["fits"] = self._limit


def _shortened(messages: Sequence[ChatMessage], limit: int) -> list[ChatMessage]:
    """If the messages do not fit, their results share the room that is left."""
    kept = list(messages)
    if (excess := sum(map(size_of, kept)) - limit) <= 0:
        return kept
    results = [n for n, m in enumerate(kept) if m["role"] == "tool" and type(m["content"]) is str]
    results.sort(key=lambda index: len(kept[index]["content"]))
    room = sum(len(kept[index]["content"]) for index in results) - excess
    for done, index in enumerate(results):  # Shortest first, so that it leaves more for the rest.
        share, text = max(room // (len(results) - done), _SMALLEST_RESULT), kept[index]["content"]
        if len(text) > share:
            kept[index] = kept[index] | {"content": text[: share - len(SHORTENED)] + SHORTENED}
        room -= min(len(text), share)
    return kept
