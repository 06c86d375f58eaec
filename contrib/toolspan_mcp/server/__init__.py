"""The `mcp` backend. The modules beside this package are for `MCPToolset`."""
