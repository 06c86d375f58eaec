"""Guesses at which text is a secret."""

import re

_NAME = r"api.?key|secret|passw|credential|authorization|token$|dsn$|^_*key$|(access|private)_key"
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_LIKELY_NAME = re.compile(_NAME + r"|(?<!idempotency)_key$|(^|_)auth$", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"[\w+]{1,32}://[^/@:\s]*:[^/@\s]+@")
_LONG_WORD = re.compile(r"\S{7,}\w")
_DATE_OR_TIME = re.compile(r"\d:\d\d|(?<![^\W_])20\d\d-?[01]\d-?[0-3]\d")


def is_secret(name: object, value: object) -> bool:
    """Whether a name and its value look like a key, a password or a URL with one."""
    if type(value) not in (str, bytes) or not value:
        return False
    return bool(_SECRET_NAME.search(str(name)) or _URL_WITH_PASSWORD.match(str(value)))


def may_name_secret(name: object) -> bool:
    """A looser test, which also takes in such names as `stripe_key`."""
    return bool(_LIKELY_NAME.search(str(name)))


def is_named_key(name: str, value: object) -> bool:
    """Whether a global or an environment variable holds a secret, by its name and its shape."""
    name = name.rpartition(".")[2]
    is_named = type(value) is str and (may_name_secret(name) or is_secret(name, value))
    return is_named and may_be_key(value)


def may_be_key(value: object) -> bool:
    """Whether text has the shape of a key, which a word, a number or a date does not."""
    if type(value) is not str:
        return type(value) is bytes
    words = (each for each in _LONG_WORD.findall(value) if not _DATE_OR_TIME.search(each))
    return any(map(_is_mixed, words))


def _is_mixed(word: str) -> bool:
    return any(map(str.isalpha, word)) and not (word.isalpha() and word[1:].islower())
