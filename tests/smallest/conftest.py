"""A stand-in for Smallest's platform: a real WebSocket client that knows only the wire format."""

import asyncio
import contextlib
import json
import socket

import pytest


class Platform:
    def __init__(self, connection):
        self.connection = connection
        self.received = []

    async def post(self, kind, **fields):
        await self.connection.send(json.dumps({"type": kind, **fields}).encode())

    async def until(self, kind):
        """The events up to and including the next one of this type."""
        start = len(self.received)
        while len(self.received) == start or self.received[-1]["type"] != kind:
            self.received.append(json.loads(await asyncio.wait_for(self.connection.recv(), 60)))
        return self.received[start:]

    async def exchange(self, kind, **fields):
        await self.post(kind, **fields)
        return await self.until(kind)

    async def begin(self, text):
        await self.post("agent.transcript.update", role="user", content=text)
        await self.post("system.llm.request")

    async def say(self, text):
        await self.begin(text)
        return self.speech(await self.until("system.llm.request"))

    async def request(self, *lines):
        """Ask for a response to a whole transcript of (role, text) pairs."""
        messages = [{"role": role, "content": text} for role, text in lines]
        return self.speech(await self.exchange("system.llm.request", messages=messages))

    @staticmethod
    def speech(events):
        return "".join(each.get("text", "") for each in events)


@pytest.fixture
def dial():
    """`async with dial(port) as platform` is a call, just after its handshake."""
    from websockets.asyncio.client import connect

    @contextlib.asynccontextmanager
    async def dial(port, kind="telephonyInbound", caller=None, variables=None, **options):
        async with connect(f"ws://127.0.0.1:{port}/ws", **options) as connection:
            platform = Platform(connection)
            context = {"initial_variables": variables or {}, "conversation_type": kind}
            await platform.post(
                "system.init", version="1.0.0", session_context=context | {"caller": caller}
            )
            await platform.until("agent.ready")
            yield platform

    return dial


@pytest.fixture
async def serve():
    """`await serve(built)` runs a crew app under uvicorn on the test's loop, and gives its port."""
    import uvicorn

    class Server(uvicorn.Server):
        capture_signals = contextlib.nullcontext  # Ctrl-C is for pytest.

    running = {}

    async def serve(built):
        listener = socket.create_server(("127.0.0.1", 0))
        server = Server(uvicorn.Config(built.app, log_config=None, timeout_graceful_shutdown=5))
        running[server] = asyncio.create_task(server.serve([listener]))
        while not (server.started or running[server].done()):
            await asyncio.sleep(0.01)
        return listener.getsockname()[1]

    yield serve
    for server, task in running.items():
        server.should_exit = True
        await task


@pytest.fixture
def host(serve, scripted_model):
    """`await host(app, *steps)` serves a toolspan app with a scripted model."""

    def host(app, *steps, **settings):
        scripted_model.add(*steps)
        return serve(app.build("smallest", model=scripted_model.model, **settings))

    yield host
    assert not scripted_model.faults
