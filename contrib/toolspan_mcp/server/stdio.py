"""Serving one client over stdin and stdout."""

import asyncio
import signal

from mcp.server.stdio import stdio_server

from toolspan.adapter.serving import exit_after
from toolspan_mcp.server.tool_server import ToolServer

_FLUSH_SECONDS = 0.25  # For the last results to be written.


async def serve_stdio(server: ToolServer) -> None:
    """Serve one client until it closes stdin, or a signal comes. Running tools finish first."""
    loop = asyncio.get_running_loop()

    def on_signal(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        exit_after(server.settings.drain_timeout)
        asyncio.run_coroutine_threadsafe(_stop(server, number), loop)

    async with stdio_server() as (read, write):  # From here on, `print` goes to stderr.
        await server.plan.warm_up()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        await server.run(read, write, server.create_initialization_options())
        await server.plan.drain()


async def _stop(server: ToolServer, number: int) -> None:
    """The SDK reads stdin in a thread that cannot be cancelled, so the signal ends the process."""
    try:
        await asyncio.gather(*(each.close() for each in server.conversations.values()))
        await server.plan.drain()
        await asyncio.sleep(_FLUSH_SECONDS)
    finally:
        signal.raise_signal(number)
