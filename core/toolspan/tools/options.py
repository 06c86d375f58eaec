"""A tool's options, and which of them can work."""

import enum
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

from toolspan.context.threads import is_async
from toolspan.types.calls import Need
from toolspan.types.context import RunContext
from toolspan.types.errors import suggest

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NEEDS: dict[str, Need] = {
    "requires_confirmation": "confirmation",
    "requires_user_input": "user_input",
    "external_execution": "external_execution",
}


class ToolFlag(enum.Flag):
    """`IGNORE_ON_ENTER` withholds a tool until the caller has spoken to its agent."""

    NONE = 0
    IGNORE_ON_ENTER = enum.auto()


class ToolOptions(TypedDict, total=False):
    """The options of `function_tool`."""

    name: str | None
    description: str | None
    flags: ToolFlag
    enabled: Callable[[RunContext[Any]], object] | None
    timeout: float | None
    filler: str | None
    requires_confirmation: bool
    requires_user_input: Sequence[str]
    external_execution: bool


def faults(name: str, options: Mapping[str, Any]) -> Iterator[str]:
    """Each thing that is wrong, with its fix."""
    if not _LEGAL_NAME.fullmatch(name):
        yield "its name must be 1 to 64 letters, digits, _ or -. Pass name=..."
    for option in options.keys() - ToolOptions.__annotations__.keys():
        yield f"there is no option {option!r}. {suggest(option, ToolOptions.__annotations__)}"
    enabled, timeout = options.get("enabled"), options.get("timeout")
    if enabled is not None and (not callable(enabled) or is_async(enabled)):
        yield "enabled= takes a sync function of the context."
    if timeout is not None and timeout <= 0:
        yield "timeout= takes a number of seconds above zero."
    if (asked := options.get("requires_user_input")) is True or isinstance(asked, str):
        yield "requires_user_input= takes a list of parameter names."
    if sum(bool(options.get(option)) for option in _NEEDS) > 1:
        yield f"choose one of {', '.join(_NEEDS)}."


def need_of(options: Mapping[str, Any]) -> Need | None:
    """What a resolver must give before the tool has a result."""
    return next((need for option, need in _NEEDS.items() if options.get(option)), None)
