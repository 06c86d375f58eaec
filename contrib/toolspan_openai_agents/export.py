"""toolspan's tools inside an agent that was built with the SDK's own API."""

from typing import Any

import agents
from agents.tool_context import ToolContext

from toolspan import Tool
from toolspan.adapter import (
    Caller,
    FunctionCall,
    Host,
    LiveSession,
    call_exported,
)
from toolspan.adapter.helpers import new_id, offers_exported, start_to_finish
from toolspan.adapter.schema import Dialect
from toolspan_openai_agents.run import native_tool


class _RunHost(Host):
    backend = "openai-agents"


def exported(tool: Tool, dialect: Dialect) -> agents.FunctionTool:
    """One tool for the SDK's `Agent(tools=...)`."""

    def session(context: agents.RunContextWrapper[Any]) -> LiveSession:
        # The SDK shows a tool neither its `session` nor its `conversation_id`.
        config = context.run_config if isinstance(context, ToolContext) else None
        group_id = config.group_id if config else None
        return LiveSession(Caller(group_id or new_id()), _RunHost(), context.context)

    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        call = FunctionCall(context.tool_call_id, tool.name, arguments)
        running = call_exported(
            tool,
            call,
            session(context),
            agent=context.agent,
            native=context,
            is_userdata_fixed=True,
        )
        return (await start_to_finish(running)).text

    native = native_tool(tool, dialect, invoke)
    if tool.enabled:
        native.is_enabled = lambda run, agent: offers_exported(tool, session(run), agent=agent)
    return native
