"""The part of a long conversation that fits a model's context."""

from collections.abc import Iterator, Sequence
from typing import Any

from toolspan.model.messages import ChatMessage

CHARACTERS_PER_TOKEN = 4
SHORTENED = "\n(The rest of this result was left out, because it is too long.)"

_MEDIA_CHARACTERS = 4000  # A picture costs about a thousand tokens, however many bytes it has.
_MESSAGE_CHARACTERS = 16
_REFILL = 0.75  # Leaving room lets several turns share one prefix, which providers cache.
_ROUGHLY = 50  # A history is measured again once it has grown by one part in this many.
_SMALLEST_RESULT = 200
_SMALLEST_CONTEXT = 4000  # No model refuses less for its length.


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
    """Cuts a conversation's history to fit one model. `memory` is JSON that lasts between requests.

    Sizes are in characters, and count the history alone.
    """

    def __init__(self, memory: dict[str, Any], budget: int | None) -> None:
        self._memory, self._limit = memory, budget
        if refused := memory.get("refused"):
            # Aim between the largest size that was accepted and the smallest that was refused.
            known = min(int(refused * _REFILL), 2 * memory.get("largest", refused))
            self._limit = min(known, budget or known)
        self._start: int = memory.get("start", 0)
        self._kept: list[ChatMessage] = []
        self._is_guess = False

    def fit(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        """The instructions and the latest whole turns. It reads only as far back as those go."""
        is_history = (each["role"] not in ("system", "developer") for each in messages)
        head = next((index for index, found in enumerate(is_history) if found), len(messages))
        self._kept = (
            list(messages[head:])
            if self._limit is None
            else self._fitting(messages, head, self._limit)
        )
        return [*messages[:head], *self._kept]

    @property
    def _size(self) -> int:
        return sum(map(size_of, self._kept))

    def _fitting(self, messages: Sequence[ChatMessage], head: int, limit: int) -> list[ChatMessage]:
        start = None
        for count, (index, least, size) in enumerate(_turns(messages, head, limit), 1):
            # The latest turn always stays. A "yes" needs the one before, if it can be cut to fit.
            is_needed = count == 1 or (count == 2 and least <= limit)
            if size > limit and not is_needed:
                break
            if is_needed or size <= limit * _REFILL or index - head in (0, self._start):
                start = index
            # Older turns come back while there is room, since a platform may drop some itself.
            if index - head <= self._start and count > 1 and size > limit * _REFILL:
                break
        self._start = 0 if start is None else start - head
        return _shortened(messages[head + self._start :], limit)

    def shrink(self, messages: Sequence[ChatMessage], *, is_guess: bool) -> bool:
        """The last request was too long, or may have been. Says whether a shorter one exists."""
        size, largest = self._size, self._memory.get("largest", 0)
        if is_guess and (self._is_guess or size <= max(largest, _SMALLEST_CONTEXT)):
            return False
        if not is_guess:  # An unexplained refusal may have had another cause, so it is not kept.
            self._memory["refused"] = min(size, self._memory.get("refused", size))
        self._is_guess = is_guess
        self._limit = int(min(size * _REFILL, max(largest, size / 4)))
        self.fit(messages)
        return self._size < size

    def note_success(self) -> None:
        """Remember the size that fits, and where the history now starts."""
        memory, count = self._memory, len(self._kept)
        # Until a limit is known, a rough size will do, and a long history is slow to measure.
        if self._limit is not None or not 0 < count - memory.get("measured", 0) < count // _ROUGHLY:
            memory["largest"], memory["measured"] = max(memory.get("largest", 0), self._size), count
        if not self._is_guess:
            self._memory["start"] = self._start


def _turns(
    messages: Sequence[ChatMessage], head: int, limit: int
) -> Iterator[tuple[int, int, int]]:
    """Where each turn begins, latest first, and the size from there: at the least, and in full."""
    least = size = 0
    for index in range(len(messages) - 1, head - 1, -1):
        message = messages[index]
        own, is_result = size_of(message), message["role"] == "tool"
        least += min(own, _SMALLEST_RESULT) if is_result else own
        size += min(own, limit // 2) if is_result else own
        # Media that a tool returned follows it as a user's message, and begins no turn.
        is_callers = (
            isinstance(message.get("content"), str) or messages[index - 1]["role"] != "tool"
        )
        if index == head or (message["role"] == "user" and is_callers):
            yield index, least, size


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
