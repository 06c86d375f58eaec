"""For matching what the agent said to what a platform reports of it."""

import re

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese.
_WORD = re.compile(rf"(?:[{_UNSPACED}]|[^\s{_UNSPACED}]+)\s*")


def words_of(text: str) -> list[str]:
    """Each word with the space after it. In a script with no spaces, each character is a word."""
    return _WORD.findall(text)


def letters(text: str) -> str:
    """The text without case, spaces and punctuation, which platforms change."""
    return re.sub(r"\W+", "", text).casefold()
