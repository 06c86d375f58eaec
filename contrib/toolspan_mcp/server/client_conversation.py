"""One MCP client's conversation, and what that client has been told about it."""

import asyncio
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ToolsListChanged

from toolspan import Tool
from toolspan.adapter import Conversation, FunctionCall, Host, View
from toolspan.adapter.helpers import new_id
from toolspan.adapter.schema import Dialect
from toolspan_mcp import CAPABILITIES
from toolspan_mcp.content import media_block

INSTRUCTIONS_KEY = "toolspan/instructions"


class MCPHost(Host):
    capabilities = CAPABILITIES

    def __init__(self, server: Server[Any]) -> None:
        self._server = server

    @property
    def native_context(self) -> Server[Any]:
        return self._server

    def can(self, feature: str) -> bool:
        # Half of `media` works: a result can carry it, though a caller's attachments never arrive.
        return feature == "media" or super().can(feature)


class ClientConversation:
    """The server's side of one client. The conversation must have started."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.changes = InMemorySubscriptionBus()
        self.last_view = conversation.view()
        self._known_tools = _listing(self.last_view)
        self._settling = asyncio.Lock()

    async def list_tools(self) -> types.ListToolsResult:
        await self._settle()
        self._known_tools = _listing(self._view())
        return types.ListToolsResult(tools=self._known_tools)

    async def call_tool(
        self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        await self._settle()  # A call that the client cancelled may have handed off since.
        call = FunctionCall(new_id(), params.name, params.arguments or {})
        outcome = await self.conversation.call(call, native=ctx)
        await self._settle()
        content = [types.TextContent(text=outcome.text), *map(media_block, outcome.media)]
        before, now = self.last_view, self._view()
        self.last_view = now
        if (now.agent, now.instructions) != (before.agent, before.instructions):
            content.append(_new_instructions(now))
        if (tools := _listing(now)) != self._known_tools:
            self._known_tools = tools
            # Notify in both ways. A client gets only the one for its protocol version.
            await ctx.session.send_tool_list_changed()
            await self.changes.publish(ToolsListChanged())
        return types.CallToolResult(content=content, is_error=outcome.is_error)

    def _view(self) -> View:
        """The current view, or the last one if the user's instructions or toolset raises.

        An error would hide the result of a tool that has run, and the client might run it again.
        That holds for a listing too, since the official client lists tools to check a result.
        """
        try:
            return self.conversation.view()
        except Exception as error:
            self.conversation.report(error)
            return self.last_view

    async def _settle(self) -> None:
        async with self._settling:
            await self.conversation.settle()


def _listing(view: View) -> list[types.Tool]:
    return view.tools.translated(_listed, "canonical")


def _listed(tool: Tool, dialect: Dialect) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.parameters,
        annotations=types.ToolAnnotations(read_only_hint=True) if tool.read_only else None,
    )


def _new_instructions(view: View) -> types.TextContent:
    text = f"These instructions now replace this server's earlier ones:\n{view.instructions}"
    return types.TextContent(text=text, _meta={INSTRUCTIONS_KEY: view.instructions})
