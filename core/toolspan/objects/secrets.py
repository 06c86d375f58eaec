"""Guesses at which text is a secret."""

import re

_CREDENTIAL = re.compile(
    r"(api.?key|secret|passw(or)?d|credentials?|dsn|(secret|access|private)_key)$", re.IGNORECASE
)
_NAME = r"api.?key|secret|passw|credential|dsn$|(access|private)_key|authorization|token$|^_*key$"
_SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_LIKELY_NAME = re.compile(_NAME + r"|(?<!idempotency)_key$|(^|_)auth$", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"[\w+]{1,32}://[^/@:\s]*:[^/@\s]+@")
_SETTINGS_NAMES = ("Settings", "Config", "Configuration", "Credentials")
_PLAIN_NAME = re.compile(r"[a-z_]+")
_LONG_WORD = re.compile(r"\S{7,}\w")
_DATE_OR_TIME = re.compile(r"\d:\d\d|(?<![^\W_])20\d\d-?[01]\d-?[0-3]\d")


def is_secret(name: object, value: object) -> bool:
    """Whether a name and its value look like a key, a password or a URL with one."""
    if type(value) not in (str, bytes) or not value:
        return False
    return bool(_SECRET_NAME.search(str(name)) or _URL_WITH_PASSWORD.match(str(value)))


def may_name_secret(*names: object) -> bool:
    """A looser test of any of these names, which also takes in such names as `stripe_key`."""
    return any(_LIKELY_NAME.search(str(name)) for name in names)


def names_credential(name: str, text: str) -> bool:
    """A stricter test, which leaves out such names as `card_token` and `secret_answer`."""
    return bool(_CREDENTIAL.search(name) or _URL_WITH_PASSWORD.match(text))


def is_named_key(name: str, value: object) -> bool:
    """Whether a variable holds a secret, by its name and its shape. `SORT_KEY` holds none."""
    name = name.rpartition(".")[2]
    if type(value) is not str or not (may_name_secret(name) or is_secret(name, value)):
        return False
    return may_be_key(value) and (names_credential(name, value) or not _PLAIN_NAME.fullmatch(value))


def is_credential(name: str, value: object) -> bool:
    """Whether a setting is a secret, or a dict with one. `key="colour"` is none."""
    if type(value) is dict:
        return any(type(v) is str and is_credential(str(k), v) for k, v in value.items())
    is_text = type(value) is str and value != ""
    return is_text and (names_credential(name, str(value)) or is_named_key(name, value))


def is_settings(cls: type) -> bool:
    """Whether an instance in a global or a dependency may hold the program's keys."""
    return any(base.__name__.endswith(_SETTINGS_NAMES) for base in cls.__mro__)


def loads_secrets(cls: type) -> bool:
    """Whether its instances read the program's keys by themselves, as from a `.env` file."""
    return any(base.__name__ == "BaseSettings" for base in cls.__mro__)


def contains(text: str, secret: str) -> bool:
    """A short secret must be the whole text, or it would be found by chance."""
    return text == secret or (secret in text and may_be_key(secret))


def may_be_key(value: object) -> bool:
    """Whether text has the shape of a key, which a word, a number or a date does not."""
    if type(value) is not str:
        return type(value) is bytes
    words = (each for each in _LONG_WORD.findall(value) if not _DATE_OR_TIME.search(each))
    return any(map(_is_mixed, words))


def _is_mixed(word: str) -> bool:
    return any(map(str.isalpha, word)) and not (word.isalpha() and word[1:].islower())
