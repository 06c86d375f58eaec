"""What is LangChain's in a function without its `@tool`. This module imports no SDK."""

from toolspan.adapter.helpers import Leftovers

_RAISE = "Raise toolspan's ToolError. Or keep it as LangChain's tool, with only its @tool on it."

LEFTOVERS = Leftovers(
    "toolspan_langgraph.running", classes={"langchain_core.tools.base.ToolException": _RAISE}
)
