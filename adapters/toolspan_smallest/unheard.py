"""Takes out of the history the words that an interruption kept from the caller."""

import time
from collections.abc import Sequence

from toolspan.adapter.helpers import Pronouncer, count_heard, letters, words_said
from toolspan.adapter.model import History

CHARACTERS_PER_SECOND = 25.0
"""Faster than voices speak, so that no word that was heard is taken out."""


class Unheard:
    """Smallest does not report playout, so this goes by the clock and by its transcript."""

    def __init__(self, pronouncer: Pronouncer, has_audio: bool) -> None:
        self._pronouncer = pronouncer
        self._has_audio = has_audio
        self._ends_at = 0.0
        self._unplayed: float | None = None  # In characters, after an interruption.

    def add_speech(self, text: str) -> None:
        """This text plays after all that was sent before it."""
        if text and self._has_audio:
            self._ends_at = max(self._ends_at, time.monotonic()) + len(text) / CHARACTERS_PER_SECOND
            self._unplayed = None  # Only the end of what was said can be cut.

    def interrupt(self) -> None:
        """The audio has stopped."""
        if self._unplayed is None:
            self._unplayed = max(0.0, self._ends_at - time.monotonic()) * CHARACTERS_PER_SECOND
        self._ends_at = 0.0

    def cut(self, history: History, played: Sequence[str]) -> None:
        """Call this before each answer. `played` is what the transcript has of the last reply."""
        unplayed, self._unplayed, self._ends_at = self._unplayed, None, 0.0
        if unplayed is None:
            return
        words = words_said(history.messages)
        count = len(words)
        while count and unplayed >= len(words[count - 1]) / 2:
            count -= 1
            unplayed -= len(words[count])
        if played:
            count = min(count, _count_played(list(map(self._pronouncer.rewrite, words)), played))
        if count < len(words):
            history.keep_only_heard("".join(words[:count]))


def _count_played(words: Sequence[str], played: Sequence[str]) -> int:
    """The words up to the end of the last line, or all of them if a line cannot be found.

    The transcript may lack what was said between its lines.
    """
    whole, end = letters("".join(words)), 0
    for line in map(letters, played):
        if (start := whole.find(line, end)) < 0:
            return len(words)
        end = start + len(line)
    return count_heard(words, whole[:end]) if end else 0
