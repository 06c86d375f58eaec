"""The one private name of the MCP SDK that is used. A test fails if it moves."""

from typing import Any

from mcp.server import ServerRequestContext
from mcp.server.connection import Connection


def connection_of(ctx: ServerRequestContext[Any]) -> Connection:
    """An HTTP session. Only its exit stack learns that the session was ended or has expired."""
    return ctx.session._connection
