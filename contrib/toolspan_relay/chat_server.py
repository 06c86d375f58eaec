"""Runs the built server on loopback, for the length of a chat."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn

from toolspan_relay.server import RelayServer


@asynccontextmanager
async def listening(app: RelayServer) -> AsyncIterator[str]:
    """Serve on a free loopback port, and give its address. The dependencies stay open after."""
    config = uvicorn.Config(app, lifespan="off", log_config=None)
    config.load()
    # `serve` would take over the process's signals, and is slow to stop.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:  # Then asyncio sets TCP_NODELAY.
        listener.bind(("127.0.0.1", 0))
        await server.startup([listener])
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            for each in server.servers:
                each.close()
