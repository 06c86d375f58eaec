"""Refuse a wrong value for an option where it is written, and not during a phone call."""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

from toolspan.types.errors import DefinitionError


def wrong_value(option: str, value: object, wanted: str) -> DefinitionError:
    """The error for a wrong option. It never shows a string's value, which may be a secret."""
    kind = type(value)
    given = f"a {kind.__module__}.{kind.__qualname__}".replace("builtins.", "")
    if value is None or kind in (bool, int, float):
        given = repr(value)
    elif inspect.isroutine(value):
        given = "an async function" if inspect.iscoroutinefunction(value) else "a function"
    return DefinitionError(f"{option} takes {wanted}, not {given}.")


def check_type(option: str, value: object, kinds: Any, wanted: str) -> None:
    if not isinstance(value, kinds):
        raise wrong_value(option, value, wanted)


def check_function(option: str, function: Any, *parameters: str, advice: str = "") -> None:
    """Refuse what cannot be called with one value for each of these parameters."""
    wanted = f"a function of ({', '.join(parameters)})"
    if not callable(function):
        raise wrong_value(option, function, wanted)
    try:  # A decorator may supply some of the arguments of the function under it.
        inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except TypeError as error:
        message = f"{option} takes {wanted}. This one does not fit: {error}. {advice}"
        raise DefinitionError(message.rstrip()) from None
    except ValueError:  # Some built-in functions have no signature to read.
        pass


def check_seconds(option: str, value: Any) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and 0 < value < math.inf):
        raise wrong_value(option, value, "a number of seconds above zero")


def check_count(option: str, value: Any, least: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise wrong_value(option, value, f"a whole number, at least {least}")


def as_list(option: str, values: Any, wanted: str) -> list[Any]:
    """Text and mappings can be iterated too, but never mean a list here."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise wrong_value(option, values, f"a list of {wanted}")
    return list(values)


def as_texts(option: str, values: Any, wanted: str) -> tuple[str, ...]:
    texts = tuple(as_list(option, values, wanted))
    for each in texts:
        check_type(option, each, str, f"{wanted} as text")
    return texts
