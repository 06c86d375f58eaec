"""What an agent with a `history_limit` is shown of the messages from before it took over."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from toolspan.model.messages import ChatMessage

T = TypeVar("T")


class HistoryLimit(NamedTuple):
    """It goes by the id of the call that handed off, so it fits any platform's form of history.

    Attributes:
        earlier: How many messages to keep from before. Each result counts as one, with its call.
        call_id: The call that handed the conversation to this agent.
        had_farewell: Whether the last agent spoke once more after that call.
    """

    earlier: int
    call_id: str
    had_farewell: bool

    def apply(self, items: Sequence[T], describe: Callable[[T], tuple[str, str | None]]) -> list[T]:
        """The items to show. Leave instructions out of them.

        `describe` gives `user`, `assistant`, `call` or `tool`, and for the last the call's id.
        """

        def role(index: int) -> str:
            return describe(items[index])[0] if index < len(items) else ""

        backwards = reversed(range(len(items)))
        found = next((i for i in backwards if describe(items[i]) == ("tool", self.call_id)), None)
        if found is None:  # Another limit has already cut off the handoff, and all before it.
            return list(items)
        start, left = found, self.earlier
        while role(start) == "tool":
            start += 1
        if self.had_farewell and role(start) == "assistant":
            start += 1
        while start and (left > 0 or role(start) == "tool" or role(start - 1) == "call"):
            start -= 1
            left -= role(start) != "call"
        return list(items[start:])


def describe_message(message: ChatMessage) -> tuple[str, str | None]:
    return "call" if message.get("tool_calls") else message["role"], message.get("tool_call_id")
