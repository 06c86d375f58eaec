"""A schema's regular expressions. The standard says ECMAScript, but some are written for Python."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

# An escape, with the hyphen that follows it if it stands for a class of characters.
_ESCAPE = re.compile(r"(\\[dDsSwW]|\\[pP]\{[^}]*\})-|\\(.)", re.DOTALL)
_UNICODE_PROPERTY = re.compile(r"\\[pP]")


@lru_cache(maxsize=1024)
def searcher(pattern: str) -> Callable[[str], object]:
    """A function that gives None for text with no match. Raises `ValueError` for a bad pattern."""
    from regress import Regex, RegressError

    with suppress(RegressError):
        return Regex(_ESCAPE.sub(_for_unicode_mode, pattern), "u").find
    if python_reads(pattern):
        return re.compile(pattern).search
    # ECMAScript's older mode comes last, because it takes any escape it lacks for a plain letter.
    if not _UNICODE_PROPERTY.search(pattern):
        with suppress(RegressError):
            return Regex(pattern).find
    raise ValueError(f"its pattern {pattern!r} is not a regular expression")


def python_reads(pattern: str) -> bool:
    """Whether Python's own `re` can compile the pattern."""
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True


def _for_unicode_mode(escape: re.Match[str]) -> str:
    r"""That mode refuses two common habits: a needless escape such as `\_`, and `[\w-.]`."""
    character_class, character = escape.groups()
    if character_class:
        return rf"{character_class}\x2d"
    if character.isascii() and not character.isalnum():
        return rf"\x{ord(character):02x}"
    return escape[0]
