"""Tools in: livewire's `function_tool`. It only marks a function, so no SDK is imported."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from toolspan import Tool, ToolError

_MODULES = ("signalwire.livewire", "signalwire_agents.livewire")


def imported(marked: Any) -> Tool:
    """The function as a tool, with its real types, which livewire itself flattens to strings."""
    is_docstring = marked._tool_description == (inspect.getdoc(marked) or "")
    tool: Tool = Tool(
        _with_our_errors(marked),
        name=marked._tool_name,
        description=None if is_docstring else marked._tool_description,
    )
    scope = getattr(inspect.unwrap(marked), "__globals__", {})
    parameters = inspect.signature(marked).parameters.values()
    if contexts := [each.name for each in parameters if _is_context(each.annotation, scope)]:
        # toolspan's context has all that livewire's has, and its userdata is kept.
        tool.injected = dict.fromkeys(contexts, lambda ctx: ctx)
        tool.platform = ("signalwire", "Change its import to `from toolspan import RunContext`.")
    return tool


def _is_context(annotation: Any, scope: dict[str, Any]) -> bool:
    if isinstance(annotation, str):
        first, *others = re.split(r"[^\w.]", annotation)[0].split(".")
        found = scope.get(first)
        annotation = functools.reduce(lambda at, name: getattr(at, name, None), others, found)
    return any(
        _is_livewire(each, "RunContext")
        for each in (annotation, *getattr(annotation, "__args__", ()))
    )


def _is_livewire(cls: Any, name: str) -> bool:
    return isinstance(cls, type) and any(
        each.__name__ == name and each.__module__ in _MODULES for each in cls.__mro__
    )


def _with_our_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        with _translating():
            return await function(*args, **kwargs)

    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(awaiting)
    return _translating()(function)


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if _is_livewire(type(error), "ToolError"):
            raise ToolError(str(error)) from error
        raise
