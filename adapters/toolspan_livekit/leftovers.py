"""What is LiveKit's in a function without LiveKit's decorator. This module imports no SDK."""

from toolspan.adapter.helpers import Leftovers

_TOOLS = "livekit.agents.llm.tool_context"

LEFTOVERS = Leftovers(
    "toolspan_livekit.importing",
    classes={
        f"{_TOOLS}.ToolError": "Change the import to `from toolspan import ToolError`.",
        f"{_TOOLS}.StopResponse": "Return None to ask for no reply.",
        f"{_TOOLS}.ToolResult": "Return toolspan's ToolResult(value, reply=False).",
    },
    attributes={
        "session.current_agent": "Use ctx.agent, or self in an agent's method.",
        "session.update_agent": "Return the next agent from a tool.",
        "session.shutdown": "Use ctx.session.end().",
        "session.aclose": "Use ctx.session.end().",
        "with_filler": "Use function_tool(filler=...).",
        "update": "Use function_tool(background=True).",
    },
)
