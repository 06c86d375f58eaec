"""What an agent with a `history_limit` is shown of the messages from before it took over."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from toolspan.model.messages import ChatMessage, is_tool_media

T = TypeVar("T")

Describe = Callable[[T], tuple[str, str | None]]
"""Gives `user`, `assistant`, `call`, `media` or `tool`, and for the last the call's id."""


class HistoryLimit(NamedTuple):
    """It goes by the id of the call that handed off, so it fits any platform's form of history.

    The last agent may go on after that call: with a farewell, in `on_exit`, or for whole turns if
    the caller speaks while the tool runs.

    Attributes:
        earlier: How many messages to keep from before. Each result counts as one, with its call.
        call_id: The call that handed the conversation to this agent.
        items_after: How many items followed that call's results by the time this agent took over.
        turns_after: How many of the caller's lines among those went to the last agent.
    """

    earlier: int
    call_id: str
    items_after: int
    turns_after: int

    def apply(self, items: Sequence[T], describe: Describe[T]) -> list[T]:
        """The items to show. Leave instructions out of them."""

        def role(index: int) -> str:
            return describe(items[index])[0] if index < len(items) else ""

        if (start := end_of_batch(self.call_id, items, describe)) is None:
            return list(items)  # Another limit has already cut off the handoff, and all before it.
        turns, left = self.turns_after, self.earlier
        for _ in range(min(self.items_after, len(items) - start)):
            turns -= role(start) == "user"
            if turns < 0:  # This line is for the new agent to answer.
                break
            start += 1
        while start and (left > 0 or role(start) == "tool" or role(start - 1) == "call"):
            start -= 1
            left -= role(start) != "call"
        return list(items[start:])


def end_of_batch(call_id: str, items: Sequence[T], describe: Describe[T]) -> int | None:
    """The index that follows the results of that call's batch, if they are among the items."""
    for index in reversed(range(len(items))):
        if describe(items[index]) == ("tool", call_id):
            while index < len(items) and describe(items[index])[0] == "tool":
                index += 1
            return index
    return None


def describe_message(message: ChatMessage) -> tuple[str, str | None]:
    if is_tool_media(message):
        return "media", None
    return "call" if message.get("tool_calls") else message["role"], message.get("tool_call_id")
