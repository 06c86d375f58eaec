"""LiveKit's history as chat messages, converting only what is new since the last request."""

from typing import Any

from livekit.agents import llm

_RECENT_ITEMS = 64


class Converter:
    """Caches the converted messages for one model client.

    LiveKit would convert all of a long call twice a turn, on the event loop that plays the audio.
    """

    def __init__(self) -> None:
        self._fields: list[dict[str, Any]] = []
        """Copies of the older items' fields, since an item can change in place."""
        self._messages: list[Any] = []

    def convert(self, items: list[llm.ChatItem], **options: Any) -> list[Any]:
        def converted(part: list[llm.ChatItem]) -> list[Any]:
            return list(llm.ChatContext(part).to_provider_format("openai", **options)[0])

        if len(items) < 2 * _RECENT_ITEMS:
            return converted(items)
        # The instructions come before the first line, and may change in any request.
        first = next((n for n, item in enumerate(items) if _is_line(item)), 0)
        opening, rest = items[:first], items[first:]
        if list(map(vars, rest[: len(self._fields)])) != self._fields:
            self._fields, self._messages = [], []
        rest = rest[len(self._fields) :]
        if settled := rest[: _last_break(rest[:-_RECENT_ITEMS])]:
            self._fields += map(_fields_of, settled)
            self._messages += converted(settled)
        return [*converted(opening), *self._messages, *converted(rest[len(settled) :])]


class ConvertedChat(llm.ChatContext):
    """One request's history."""

    converter: Converter

    def to_provider_format(self, format: Any, **options: Any) -> Any:
        return self.converter.convert(self.items, **options), None


def _is_line(item: llm.ChatItem) -> bool:
    return item.type == "message" and item.role == "user"


def _last_break(items: list[llm.ChatItem]) -> int:
    """The index of the last user message that has no tool call open before it."""
    found, unanswered = 0, set[str]()
    for index, item in enumerate(items):
        if isinstance(item, llm.FunctionCall | llm.FunctionCallOutput):
            unanswered ^= {item.call_id}
        elif _is_line(item) and not unanswered:
            found = index
    return found


def _fields_of(item: llm.ChatItem) -> dict[str, Any]:
    return {k: v.copy() if isinstance(v, list | dict) else v for k, v in vars(item).items()}
