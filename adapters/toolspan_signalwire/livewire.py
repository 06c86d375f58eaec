"""Tools out to livewire's `Agent`, which takes marked sync functions and passes only arguments."""

import keyword
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

from toolspan import DefinitionError, Tool
from toolspan.adapter import (
    Caller,
    Exporter,
    FunctionCall,
    Host,
    LiveSession,
    Settings,
    call_exported,
)
from toolspan.adapter.helpers import new_id, run_sync
from toolspan_signalwire.functions import Function, aliases
from toolspan_signalwire.templates import literal


class LivewireExporter(Exporter[Settings]):
    def export(self, tools: Sequence[Tool]) -> list[Callable[..., str]]:
        names = aliases(tools)
        return [_marked(tool, names[tool.origin]) for tool in tools]


def _marked(tool: Tool, name: str) -> Callable[..., str]:
    shown = Function(name, [tool]).shown()
    parameters = list(tool.parameters.get("properties", ()))
    if lacking := _unsupported(tool, parameters):
        raise DefinitionError(
            f"Tool {tool.name!r} has {lacking}, which livewire cannot pass on. Use "
            'export_tools(tools, "signalwire") with an AgentBase, or run it in an App.'
        )
    if not tool.read_only:
        raise DefinitionError(
            f"Tool {tool.name!r} would run twice if SignalWire resent its webhook, because "
            "livewire does not say which request a tool call came from. If it has no side effects, "
            'set read_only=True. Otherwise use export_tools(tools, "signalwire") with an '
            "AgentBase, or run it in an App."
        )

    def run(**arguments: Any) -> str:
        session = LiveSession(Caller(new_id()), Host(), {})
        call = FunctionCall("", tool.name, arguments)
        return literal(run_sync(call_exported(tool, call, session)).text)

    # livewire's own decorator sets these, but it would flatten the schema.
    vars(run).update(
        __signature__=Signature([Parameter(each, Parameter.KEYWORD_ONLY) for each in parameters]),
        _livewire_tool=True,
        _tool_name=name,
        _tool_description=shown["description"],
        _tool_parameters=shown["parameters"],
    )
    return run


def _unsupported(tool: Tool, parameters: Sequence[str]) -> str | None:
    """livewire tells a tool nothing of the call, and sends only the text of its result."""
    for name in parameters:
        if not name.isidentifier() or keyword.iskeyword(name) or name == "self":
            return f"a parameter named {name!r}"
    features = {
        "a context": tool.signature.contexts or tool.injected,
        "enabled=": tool.enabled,
        "Choices": tool.has_choices,
        "filler=": tool.fillers,
    }
    return next((name for name, is_used in features.items() if is_used), None)
