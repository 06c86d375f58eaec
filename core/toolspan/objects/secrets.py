"""Guesses at which text is a secret, from its name and its shape.

How much a name must suggest one depends on what a wrong guess would cost:

| Strictness | Names that it adds        | Where it is used                                        |
|------------|---------------------------|---------------------------------------------------------|
| `STRICT`   | `api_key`, `password`     | The name alone keeps text out of the state, so a wrong  |
|            |                           | guess would lose a caller's data.                       |
| `NORMAL`   | `card_token`, `key`       | The text is beside a client, or comes back from the     |
|            |                           | program, so a wrong guess costs little.                 |
| `LOOSE`    | `stripe_key`, `http_auth` | There is other evidence too, such as the text's shape.  |
"""

import re
from collections.abc import Mapping
from typing import Any

_NAME = r"api.?key|secret|passw|credential|dsn$|(access|private)_key|authorization|token$|^_*key$"
_URL_WITH_PASSWORD = re.compile(r"[\w+]{1,32}://[^/@:\s]*:[^/@\s]+@")
_CONFIG_CLASS_NAMES = ("Settings", "Config", "Configuration", "Credentials")
_PLAIN_NAME = re.compile(r"[a-z_]+")
_LONG_WORD = re.compile(r"\S{7,}\w")
_DATE_OR_TIME = re.compile(r"\d:\d\d|(?<![^\W_])20\d\d-?[01]\d-?[0-3]\d")

STRICT = re.compile(
    r"(api.?key|secret|passw(or)?d|credentials?|dsn|(secret|access|private)_key)$", re.IGNORECASE
)
NORMAL = re.compile(_NAME, re.IGNORECASE)
LOOSE = re.compile(_NAME + r"|(?<!idempotency)_key$|(^|_)auth$", re.IGNORECASE)


def may_name_secret(name: object) -> bool:
    """Whether the name passes the loose test, whatever its value is."""
    return bool(LOOSE.search(str(name)))


def text_looks_like_key(value: object) -> bool:
    """Whether text has the shape of a key, which a word, a number or a date does not."""
    if type(value) is not str:
        return type(value) is bytes
    words = (each for each in _LONG_WORD.findall(value) if not _DATE_OR_TIME.search(each))
    return any(map(_is_mixed, words))


def _is_mixed(word: str) -> bool:
    return any(map(str.isalpha, word)) and not (word.isalpha() and word[1:].islower())


def is_secret(name: object, value: object, strictness: re.Pattern[str] = NORMAL) -> bool:
    """Whether it is text whose name suggests a secret, or a URL with a password."""
    if type(value) not in (str, bytes) or not value:
        return False
    return bool(strictness.search(str(name)) or _URL_WITH_PASSWORD.match(str(value)))


def contains_secret(entries: Mapping[Any, Any]) -> bool:
    """Whether any of these attributes or dict entries is a secret."""
    return any(is_secret(name, each) for name, each in list(entries.items()))


def is_or_contains_secret(name: str, value: object) -> bool:
    """Whether an attribute is a secret, or a dict with one, such as headers."""
    return is_secret(name, value) or (type(value) is dict and contains_secret(value))


def is_secret_variable(name: str, value: object) -> bool:
    """Whether a global or an environment variable is a key. `SORT_KEY = "created_at"` is not."""
    name = name.rpartition(".")[2]
    if type(value) is not str or not (is_secret(name, value, LOOSE) and text_looks_like_key(value)):
        return False
    return is_secret(name, value, STRICT) or not _PLAIN_NAME.fullmatch(value)


def is_secret_setting(name: str, value: object) -> bool:
    """Whether a setting is surely a secret, or a dict with one. `key="colour"` is not."""
    if type(value) is dict:
        return any(type(v) is str and is_secret_setting(str(k), v) for k, v in value.items())
    return type(value) is str and (
        is_secret(name, value, STRICT) or is_secret_variable(name, value)
    )


def occurs_in(secret: str, text: str) -> bool:
    """Whether the text has that secret. A short one must be the whole text, or it may be chance."""
    return text == secret or (secret in text and text_looks_like_key(secret))


def is_config_class(cls: type) -> bool:
    """Whether an instance in a global or a dependency may hold the program's keys."""
    return any(base.__name__.endswith(_CONFIG_CLASS_NAMES) for base in cls.__mro__)


def loads_secrets(cls: type) -> bool:
    """Whether its instances read the program's keys by themselves, as from a `.env` file."""
    return any(base.__name__ == "BaseSettings" for base in cls.__mro__)
