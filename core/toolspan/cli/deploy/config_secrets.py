"""Finds secrets in `toolspan.toml`, which every deploy packs."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from toolspan.config import PREFIX
from toolspan.types.errors import ConfigError

_WORDS = r"((?<!cache_)key|secret|token|password|auth|authorization|credentials?)"
_SECRET_NAME = re.compile(rf"(^|[_-]|api){_WORDS}$", re.IGNORECASE)
_SECRET_IN_URL = re.compile(rf"://[^/]*:[^/]*@|://.*[?&][\w-]*{_WORDS}=", re.IGNORECASE)


def refuse_secrets(file: Path) -> None:
    """Raise an error that names the variable for each secret in the file, but never its value."""
    values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    if places := list(dict.fromkeys(_secrets(values, ()))):
        names = ", ".join(".".join(each) for each in places)
        variables = (PREFIX + "__".join(each).upper().replace("-", "_") for each in places)
        raise ConfigError(
            f"{file} would be packed with its secrets: {names}. Remove them from the file, and "
            f"set {', '.join(variables)} in the environment."
        )


def _secrets(value: Any, place: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets(item, (*place, key))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, place)
    elif isinstance(value, bool) or value == "":
        return
    elif _SECRET_NAME.search(place[-1]) or _SECRET_IN_URL.search(str(value)):
        yield place
