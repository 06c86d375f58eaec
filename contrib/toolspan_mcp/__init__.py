"""MCP, both ways: the `mcp` backend serves an app's tools, and `MCPToolset` uses a server's."""

from typing import TYPE_CHECKING

from toolspan.backends import Backend, Capabilities, hookimpl

CAPABILITIES = Capabilities(handoff="emulated", live_state="native", turns="absent")


@hookimpl
def toolspan_backends() -> list[Backend]:
    adapter = "toolspan_mcp.server.adapter:MCPAdapter"
    return [Backend("mcp", adapter, CAPABILITIES, sdk=["mcp"], extra="mcp")]


if TYPE_CHECKING:
    from toolspan_mcp.toolset import MCPToolset as MCPToolset
else:

    def __getattr__(name):
        if name != "MCPToolset":
            raise AttributeError(f"module 'toolspan_mcp' has no attribute {name!r}")
        (backend,) = toolspan_backends()
        return backend._replace(adapter="toolspan_mcp.toolset:MCPToolset").load()
