"""`App(pronounce=)`, applied to text on its way to a voice."""

import re
from collections.abc import Mapping
from functools import cache

from toolspan.runtime.words import UNSPACED

_LETTER = rf"[^\W{UNSPACED}]"  # In a script with no spaces, a word may end at any letter.


class Pronouncer:
    """Respells whole words, in any case. One instance follows one stream of text."""

    def __init__(self, spoken: Mapping[str, str]) -> None:
        self._spoken = {word.casefold(): said for word, said in spoken.items()}
        self._whole, self._streamed = _patterns(tuple(filter(None, spoken)))
        self._before = self._held = ""

    def rewrite(self, text: str) -> str:
        """A whole text. This leaves the stream alone."""
        return self._whole.sub(self._respelt, text)

    def feed(self, piece: str, final: bool = False) -> str:
        """What can be said now. The start of a listed word is held until its end is known."""
        text, position = self._before + self._held + piece, len(self._before)
        parts, end = [], len(text)
        for found in (self._whole if final else self._streamed).finditer(text, position):
            if found.lastgroup == "begun":
                end = found.start()
                break
            parts += [text[position : found.start()], self._respelt(found)]
            position = found.end()
        # The last character says whether the next piece begins in the middle of a word.
        self._before, self._held = "" if final else text[:end][-1:], text[end:]
        return "".join(parts) + text[position:end]

    def _respelt(self, found: re.Match[str]) -> str:
        return self._spoken.get(found[0].casefold(), found[0])


@cache
def _patterns(words: tuple[str, ...]) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """One for the words, and one that first looks for a word's start at the end of the text."""
    starts = {word[:length] for word in words for length in range(1, len(word) + 1)}
    whole, begun = (
        "|".join(map(re.escape, sorted(each, key=len, reverse=True))) or "(?!)"
        for each in (words, starts)
    )
    return (
        re.compile(rf"(?<!{_LETTER})(?:{whole})(?!{_LETTER})", re.IGNORECASE),
        re.compile(
            rf"(?<!{_LETTER})(?:(?P<begun>{begun})\Z|(?:{whole})(?!{_LETTER}))", re.IGNORECASE
        ),
    )
