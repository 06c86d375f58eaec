"""What is Pydantic AI's in a function that is not one of its tools. This module imports no SDK."""

from toolspan.adapter.helpers import Leftovers

_OR_KEEP = "Or keep it as Pydantic AI's tool, by passing pydantic_ai.Tool(function)."
_RAISE = f"Raise toolspan's ToolError. {_OR_KEEP}"

LEFTOVERS = Leftovers(
    "toolspan_pydantic_ai.running",
    classes={
        "pydantic_ai.exceptions.ModelRetry": _RAISE,
        "pydantic_ai.exceptions.ToolFailed": _RAISE,
        "pydantic_ai.exceptions.ApprovalRequired": "Pass requires_confirmation=True instead.",
        "pydantic_ai.exceptions.CallDeferred": "Pass external_execution=True instead.",
        "pydantic_ai.messages.ToolReturn": f"Return toolspan's ToolResult(text, media). {_OR_KEEP}",
    },
    attributes={"deps": "Use ctx.userdata."},
)
