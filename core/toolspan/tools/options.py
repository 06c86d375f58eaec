"""A tool's options, and the checks on their values."""

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from toolspan.context.threads import is_async
from toolspan.types.calls import Need
from toolspan.types.checks import as_texts, check_function, check_seconds, check_type, wrong_value
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError, suggest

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
    filler: str | Sequence[str] | None
    background: bool
    read_only: bool
    requires_confirmation: bool
    requires_user_input: Sequence[str]
    external_execution: bool


_SWITCHES = ("background", "read_only", "requires_confirmation", "external_execution")


def checked(name: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set. Raises a `DefinitionError` with the fix if one is wrong."""
    if not (isinstance(name, str) and _LEGAL_NAME.fullmatch(name)):
        raise DefinitionError("its name must be 1 to 64 letters, digits, _ or -. Pass name=...")
    known = ToolOptions.__annotations__
    if unknown := next((option for option in options if option not in known), None):
        raise DefinitionError(f"there is no option {unknown!r}. {suggest(unknown, known)}")
    given = {option: value for option, value in options.items() if value is not None}
    for option, value in given.items():
        if option in _SWITCHES:
            check_type(f"{option}=", value, bool, "True or False")
        elif option == "description":
            check_type("description=", value, str, "text")
        elif option == "flags":
            check_type("flags=", value, ToolFlag, "the ToolFlag of `from toolspan import ToolFlag`")
        elif option == "enabled":
            check_context_function("enabled=", value, "a sync function of the context")
        elif option == "timeout":
            check_seconds("timeout=", value)
        elif option == "filler" and not isinstance(value, str):
            given[option] = as_texts("filler=", value, "lines")
        elif option == "requires_user_input":
            given[option] = as_texts("requires_user_input=", value or (), "parameter names")
    if sum(bool(given.get(option)) for option in _NEEDS) > 1:
        raise DefinitionError(f"choose one of {', '.join(_NEEDS)}.")
    if given.get("background") and given.get("external_execution"):
        raise DefinitionError("its body never runs here, so it cannot run in the background.")
    return given


def check_context_function(option: str, function: Any, wanted: str) -> None:
    """Refuse anything but a sync function that takes the context."""
    if not callable(function) or is_async(function):
        raise wrong_value(option, function, wanted)
    check_function(option, function, "ctx")


def need_of(options: Mapping[str, Any]) -> Need | None:
    """What a resolver must give before the tool has a result."""
    return next((need for option, need in _NEEDS.items() if options.get(option)), None)
