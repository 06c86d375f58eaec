"""A function of the context that gives an agent's or a toolset's tools."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from inspect import Parameter
from typing import Any

from toolspan.context.threads import is_async
from toolspan.tools.annotations import Scope, innermost, looks_like_context
from toolspan.tools.tool import Tool, wrapped_tool
from toolspan.types.checks import wrong_value


def is_chooser(given: Any) -> bool:
    """Whether `tools=` was given such a function, as opposed to one tool without its list."""
    if not inspect.isroutine(innermost(given) if callable(given) else None) or wrapped_tool(given):
        return False
    signature = inspect.signature(given)
    required = [each for each in signature.parameters.values() if each.default is each.empty]
    if len(required) != 1:
        return False
    annotation = required[0].annotation
    if not (annotation is Parameter.empty or looks_like_context(annotation)):
        return False
    if signature.return_annotation is Parameter.empty:
        return True
    returned = list(Scope(given).classes_in(signature.return_annotation))
    is_list = bool(returned) and issubclass(returned[0], Iterable)
    return is_list and not any(issubclass(each, str | dict) for each in returned)


def check_chooser(function: Any) -> None:
    if is_async(function):
        raise wrong_value("tools", function, "a list, or a sync function of the context")


def as_sources(chosen: Any) -> list[Any]:
    """What a chooser gave, as a list."""
    if isinstance(chosen, str | Tool) or not isinstance(chosen, Iterable):
        raise wrong_value("A function that chooses tools", chosen, "a list as its result")
    return list(chosen)


def named_in(function: Any) -> Iterator[Any]:
    """The globals and closure values that a function mentions, with lists opened."""
    function = innermost(function)
    if not inspect.isfunction(function):
        return
    found = [function.__globals__[n] for n in names_in(function) if n in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is not assigned yet.
            found.append(cell.cell_contents)
    for value in found:
        yield from value if isinstance(value, list | tuple) else [value]


def names_in(function: Any) -> list[str]:
    """The global and attribute names in a function's code, comprehensions included."""
    codes = [function.__code__] if inspect.isfunction(function) else []
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return list(dict.fromkeys(name for code in codes for name in code.co_names))
