"""The functions under the SDK's `function_tool`, as toolspan's tools."""

import inspect
import re

import agents

from toolspan import DefinitionError, Tool

_MIDDLEWARE = "Move that to App(middleware=[...])."
# Each option that only the SDK's Runner reads, and what to do instead.
_RUNNER_OPTIONS = {
    "tool_input_guardrails": _MIDDLEWARE,
    "tool_output_guardrails": _MIDDLEWARE,
    "custom_data_extractor": _MIDDLEWARE,
    "timeout_error_function": _MIDDLEWARE,
    "_failure_error_function": "Raise toolspan's ToolError with the text for the model.",
    "defer_loading": "Use toolspan's function_tool(enabled=...).",
    "allowed_callers": "Use toolspan's function_tool(enabled=...).",
}


def imported(source: agents.FunctionTool) -> Tool:
    """The function with its name, description, approval and timeout."""
    function = getattr(source, "__wrapped__", None)
    if function is None:
        raise _refusal(source, "was not made from a function", "Use Tool.from_schema(...).")
    for option, fix in _RUNNER_OPTIONS.items():
        if getattr(source, option, None):
            raise _refusal(source, f"has {option.lstrip('_')}", fix)
    if source.is_enabled is not True or callable(source.needs_approval):
        fix = "Use toolspan's function_tool, with enabled= or requires_confirmation=."
        raise _refusal(source, "has is_enabled, or a function as needs_approval", fix)
    for name, parameter in inspect.signature(function).parameters.items():
        if re.search(r"\b(RunContextWrapper|ToolContext)\b", str(parameter.annotation)):
            fix = f"Use toolspan's function_tool, and write `{name}: toolspan.RunContext`."
            raise _refusal(source, "takes the Runner's context", fix)
    return Tool(
        function,
        name=source.name,
        description=source.description,
        requires_confirmation=bool(source.needs_approval),
        timeout=source.timeout_seconds,
    )


def _refusal(source: agents.FunctionTool, fault: str, fix: str) -> DefinitionError:
    return DefinitionError(f"The OpenAI Agents tool {source.name!r} {fault}. {fix}")
