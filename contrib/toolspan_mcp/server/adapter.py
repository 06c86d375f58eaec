"""The `mcp` backend: an app's tools, for any MCP host."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from toolspan import ToolFlag
from toolspan.adapter import Adapter, Caller, Deployment, Emit, Finding, Plan, serve_asgi
from toolspan.adapter.serving import Endpoint, server_deployment
from toolspan_mcp.server.driver import MCPDriver
from toolspan_mcp.server.settings import MCPSettings
from toolspan_mcp.server.stdio import serve_stdio
from toolspan_mcp.server.tool_server import ToolServer


class MCPAdapter(Adapter[MCPSettings]):
    Settings = MCPSettings

    def build(self, plan: Plan) -> ToolServer:
        self.settings.require_authentication(self.settings.token, "token")
        plan.checked_options(known=[])
        return ToolServer(plan, self.settings)

    def serve(self, built: ToolServer) -> None:
        if self.settings.transport == "stdio":
            asyncio.run(serve_stdio(built))
        else:
            factory = built.streamable_http_app
            serve_asgi(factory(), self.settings, factory, Endpoint("/mcp"))

    def deployment(self) -> Deployment:
        over_http = {"TOOLSPAN_BACKENDS__MCP__TRANSPORT": "streamable-http"}
        return server_deployment("mcp", self.settings)._replace(environment=over_http)

    @asynccontextmanager
    async def connect(
        self, built: ToolServer, caller: Caller, emit: Emit
    ) -> AsyncIterator[MCPDriver]:
        driver = MCPDriver(built, caller, emit)
        try:
            await driver.open()
            yield driver
        finally:
            await driver.close()

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        if len(plan.agents) > 1:
            yield Finding(
                "A handoff changes the tool list and gives the new instructions as text. The host "
                "must list the tools again when it is told to, and its model may ignore the text."
            )
        for tool in plan.tools:
            if ToolFlag.IGNORE_ON_ENTER in tool.flags:
                yield Finding(f"Tool {tool.name!r} has IGNORE_ON_ENTER, which is ignored here.")
