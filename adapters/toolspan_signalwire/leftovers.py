"""Refuses tools that still use SignalWire's decorator or classes. This module imports no SDK."""

from toolspan import DefinitionError
from toolspan.adapter.helpers import Leftovers

_FIXES = {
    "livewire.ToolError": "Change the import to `from toolspan import ToolError`.",
    "livewire.StopResponse": "Return None to ask for no reply.",
    "livewire.AgentHandoff": "Return the next Agent itself.",
}

_LEFTOVERS = Leftovers(
    "toolspan_signalwire.importing",
    classes={
        f"{sdk}.{name}": fix
        for sdk in ("signalwire", "signalwire_agents")
        for name, fix in _FIXES.items()
    },
)


def refuse(source: object) -> None:
    """Refuse a handler that is marked for an `AgentBase`, or that uses livewire's classes."""
    if getattr(source, "_is_tool", None) is True and hasattr(source, "_tool_params"):
        raise DefinitionError(
            f"{getattr(source, '__name__', source)} has the decorator of SignalWire's AgentBase. "
            "Use toolspan's function_tool, with a typed parameter for each argument."
        )
    _LEFTOVERS.refuse(source)
