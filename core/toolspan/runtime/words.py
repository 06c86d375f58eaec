"""For matching what the agent said to what a platform reports of it."""

import re

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""The scripts with no spaces between words: Thai, Lao, Burmese, Khmer, Japanese and Chinese."""

_WORD = re.compile(rf"(?:[{UNSPACED}]|[^\s{UNSPACED}]+)\s*")


def words_of(text: str) -> list[str]:
    """Each word with the space after it. In a script with no spaces, each character is a word."""
    return _WORD.findall(text)


def letters(text: str) -> str:
    """The text without case, spaces and punctuation, which platforms change."""
    return re.sub(r"\W+", "", text).casefold()
