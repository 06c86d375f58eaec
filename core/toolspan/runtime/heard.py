"""For platforms that keep a transcript: how much of the agent was heard, and corrected lines."""

from collections.abc import Sequence

from toolspan.model.messages import ChatMessage
from toolspan.runtime.words import letters, words_of

_ENDING_LETTERS = 16


def count_heard(words: Sequence[str], heard: str) -> int:
    """How many of the words were played. `heard` may leave out the first ones, or respell some."""
    spelt, wanted = list(map(letters, words)), letters(heard)
    whole = "".join(spelt)
    start = whole.find(wanted)
    if start < 0 and whole.endswith(wanted[-_ENDING_LETTERS:]):
        return len(words)
    left = max(start, 0) + len(wanted)
    for count, word in enumerate(spelt):
        if left <= 0 and word:
            return count
        left -= len(word)
    return len(words)


def words_said(messages: Sequence[ChatMessage]) -> list[str]:
    """The agent's words since the caller's last line."""
    words: list[str] = []
    for message in reversed(messages):
        if message["role"] == "user":
            break
        if message["role"] == "assistant" and message["content"]:
            words[:0] = words_of(message["content"] + " ")
    return words


def as_correction(line: str) -> str:
    """Mark a line that the platform has rewritten, so that it does not read as a second order."""
    return f"(Not a new request. The transcript of my last line was corrected to: {line})"
