"""Methods of an agent or toolset that still have a platform's decorator, and so are no tools."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from toolspan.tools.annotations import innermost
from toolspan.tools.holder import ToolHolder
from toolspan.tools.tool import Tool
from toolspan.types.errors import DefinitionError


def refuse_native_methods(
    holder: ToolHolder, tools: Iterable[Tool], import_hook: Callable[[Any], object]
) -> None:
    """Refuse such a method, unless the holder has passed it on as one of its `tools`."""
    for name, member, function in _decorated_methods(type(holder)):
        can_bind = hasattr(type(member), "__get__")
        if can_bind and any(innermost(tool.function) is function for tool in tools):
            continue
        with suppress(DefinitionError):  # A plugin refuses only what is its platform's.
            if import_hook(member) is None:
                continue
        raise DefinitionError(
            f"{type(holder).__name__}.{name} is written for a platform's own agent, so the model "
            "would never get it. Replace its decorator with `from toolspan import function_tool`."
        )


def _decorated_methods(cls: type) -> Iterator[tuple[str, Any, Any]]:
    """Each name, what its decorator gave, and the function that was written."""
    members = {
        name: (base, each) for base in cls.__mro__[::-1] for name, each in vars(base).items()
    }
    for name, (base, member) in members.items():
        if isinstance(member, staticmethod | classmethod):
            member = member.__func__
        attributes = getattr(member, "__dict__", {})
        if isinstance(member, Tool | type) or attributes.keys() <= {"__wrapped__"}:
            continue
        # A decorator marks the function itself, or gives an object that holds it.
        for held in (member, *attributes.values(), getattr(member, "__wrapped__", None)):
            if inspect.isfunction(held) and held.__qualname__ == f"{base.__qualname__}.{name}":
                yield name, member, innermost(held)
                break
