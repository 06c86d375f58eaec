"""Find what is new in the platform's transcript.

That transcript has no tool calls, and a request may replace all of it. So the model's history is
kept apart, and takes from the transcript only the lines that it lacks.
"""

from collections.abc import Sequence

from toolspan.adapter import Message
from toolspan.adapter.helpers import Pronouncer, letters
from toolspan.adapter.model import ChatMessage, as_history

_RECENT_MESSAGES = 100


class Transcript:
    """Remembers which of the caller's lines have been taken."""

    def __init__(self, pronouncer: Pronouncer) -> None:
        self._pronouncer = pronouncer
        self._heard: list[str] = []

    def news(self, sent: Sequence[ChatMessage], own: Sequence[ChatMessage]) -> list[Message]:
        """The caller's new lines, and what the platform said itself, such as its first message."""
        lines = [line for line in as_history(sent) if line.role != "tool"]
        before, self._heard = self._heard, [text for role, text in lines if role == "user"]
        fresh = lines[_first_unheard(lines, before) :]
        if all(role == "user" for role, _ in fresh):
            return fresh
        recent = [text for role, text in as_history(own[-_RECENT_MESSAGES:]) if role == "assistant"]
        # The platform joins our utterances, and cuts them short at an interruption.
        said = letters("".join(map(self._pronouncer.rewrite, recent)))
        return [line for line in fresh if line.role == "user" or letters(line.content) not in said]


def _first_unheard(lines: Sequence[Message], heard: Sequence[str]) -> int:
    positions = [index for index, line in enumerate(lines) if line.role == "user"]
    texts = [lines[index].content for index in positions]
    for dropped in range(len(heard)):  # The platform may leave out the oldest lines.
        kept = len(heard) - dropped
        if texts[:1] == [heard[dropped]] and texts[:kept] == heard[dropped:]:
            return positions[kept - 1] + 1
    if not heard:
        return 0
    # It has reworded the past, so trust only the lines that follow the last answer.
    start = len(lines)
    while start and lines[start - 1].role == "user":
        start -= 1
    return start
