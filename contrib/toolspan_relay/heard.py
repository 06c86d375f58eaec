"""Match what a platform says was heard to what the agent sent."""

from collections.abc import Sequence

from toolspan.adapter.helpers import letters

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
