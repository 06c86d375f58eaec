"""A function of the context that gives an agent's or a toolset's tools."""

import inspect
from collections.abc import Iterable, Iterator
from inspect import Parameter
from typing import Any

from toolspan.context.threads import is_async
from toolspan.tools.annotations import Scope, innermost, is_context
from toolspan.tools.mentions import imported_by, mentioned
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
    if not (required[0].annotation is Parameter.empty or is_context(given, required[0])):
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
    """What a function mentions or imports. A list, tuple or dict stands for its values."""
    function = innermost(function)
    if not inspect.isfunction(function):
        return
    found = {id(each): each for each in (*mentioned(function), *imported_by(function))}
    for value in found.values():
        if issubclass(type(value), dict):
            yield from list(dict.values(value))
        else:
            yield from value if issubclass(type(value), list | tuple) else [value]
