"""Find what is new in the platform's transcript.

That transcript has no tool calls, and a request may replace all of it. So the model's history is
kept apart, and takes from the transcript only the lines that it lacks.
"""

from collections import deque
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from toolspan.adapter import Message
from toolspan.adapter.helpers import Pronouncer, as_correction, letters
from toolspan.adapter.model import ChatMessage, as_history

_RECENT_UTTERANCES = 100


class News(NamedTuple):
    """What a request adds to the one before it.

    Attributes:
        lines: The caller's, and what the platform said itself, such as its first message.
        played: What it shows of the agent's reply to the caller's line before these.
    """

    lines: list[Message]
    played: list[str]


class Transcript:
    """Remembers the last request's lines, and what the agent has said."""

    def __init__(self, pronouncer: Pronouncer) -> None:
        self._pronouncer = pronouncer
        self._lines: list[Message] = []
        self._utterances = deque([""], _RECENT_UTTERANCES)

    def add_speech(self, text: str, final: bool) -> None:
        """Note a piece of the agent's speech, to know it when a request has it."""
        self._utterances[-1] += text
        if final:
            self._utterances.append("")

    def news(self, sent: Sequence[ChatMessage]) -> News:
        lines = [line for line in as_history(sent) if line.role != "tool"]
        fresh, self._lines = _added(self._lines, lines), lines
        if all(role == "user" for role, _ in fresh):
            return News(fresh, [])
        said = [letters(self._pronouncer.rewrite(each)) for each in self._utterances]
        new = [line for line in fresh if line.role == "user" or not _is_among(line.content, said)]
        reply = takewhile(lambda line: line.role != "user", fresh)
        played = [line.content for line in reply if line.content and line not in new]
        for role, text in new:
            if role != "user":
                self.add_speech(text, True)
        return News(new, played)


def _is_among(line: str, utterances: Sequence[str]) -> bool:
    """The platform joins our utterances, and may leave some out or cut the last one short."""
    rest = letters(line)
    if rest in "".join(utterances):
        return True
    for utterance in utterances:
        if utterance.startswith(rest):
            return True
        rest = rest.removeprefix(utterance)
    return False


def _added(before: list[Message], lines: list[Message]) -> list[Message]:
    """The lines that follow the caller's last one in `before`."""
    places = _places_of_caller(before)
    if not places:
        return lines
    last, now = places[-1], _places_of_caller(lines)
    if last and last in now and lines[:last] == before[:last]:
        following = lines[last + 1 :]
        is_answered = any(role != "user" for role, _ in following)
        if is_answered or letters(lines[last].content) == letters(before[last].content):
            return following
        return [Message("user", as_correction(lines[last].content)), *following]
    taken, texts = [before[n].content for n in places], [lines[n].content for n in now]
    for dropped in range(len(taken)):  # The platform may leave out the oldest lines.
        kept = len(taken) - dropped
        if texts[:1] == [taken[dropped]] and texts[:kept] == taken[dropped:]:
            return lines[now[kept - 1] + 1 :]
    # It has reworded the past, so trust only the lines that follow the last answer.
    start = len(lines)
    while start and lines[start - 1].role == "user":
        start -= 1
    return lines[start:]


def _places_of_caller(lines: Sequence[Message]) -> list[int]:
    return [place for place, line in enumerate(lines) if line.role == "user"]
