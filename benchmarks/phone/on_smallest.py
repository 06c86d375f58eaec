"""The desk on Smallest, from the platform's request to the first text."""

import asyncio
import contextlib
import json

from smallestai.atoms import crew
from starlette.websockets import WebSocket, WebSocketDisconnect

from phone import desk


def registry_of(*functions):
    registry = crew.ToolRegistry()
    for function in functions:
        registry.register(crew.function_tool(function))
    return registry


class Desk(crew.OutputCrewNode):
    def __init__(self, llm):
        super().__init__("desk")
        self.llm, self.prompt = llm, desk.FRONT

        async def track_parcel(order: str, postcode: str, surname: str) -> str:
            """Ask the carrier where a parcel is."""
            await self.speak(desk.FILLER)
            return await desk.track_parcel(order, postcode, surname)

        async def to_billing() -> str:
            """Pass the caller to billing."""
            self.prompt, self.registry = desk.BILLING, registry_of(desk.find_order)
            return desk.GREETING

        self.registry = registry_of(*desk.SHARED_TOOLS, track_parcel, to_billing)

    async def generate_response(self):
        while True:
            messages = [{"role": "system", "content": self.prompt}, *self.context.messages]
            calls, tools = [], self.registry.get_schemas()
            async for chunk in await self.llm.chat(messages, stream=True, tools=tools):
                calls += chunk.tool_calls or ()
                if chunk.content:
                    yield chunk.content
            if not calls:
                return
            results = await self.registry.execute(calls, parallel=True)
            asked = {"role": "assistant", "tool_calls": [each.to_dict() for each in calls]}
            self.context.add_messages([asked, *(each.to_message() for each in results)])


class Socket(WebSocket):
    """The platform's end of one session."""

    def __init__(self, heard):
        self.heard, self.inbox = heard, asyncio.Queue()

    async def accept(self):
        pass

    async def receive_json(self, mode):
        if (event := await self.inbox.get()) is None:
            raise WebSocketDisconnect
        return event

    async def send_bytes(self, data):
        if text := json.loads(data).get("text"):
            self.heard.add(text)

    async def close(self):
        self.inbox.put_nowait(None)

    async def say(self, line):
        self.inbox.put_nowait({"type": "agent.transcript.update", "role": "user", "content": line})
        self.inbox.put_nowait({"type": "system.llm.request"})


@contextlib.asynccontextmanager
async def call(setup, heard):
    socket, context = Socket(heard), {"initial_variables": {}, "conversation_type": "chat"}
    socket.inbox.put_nowait({"type": "system.init", "version": "1", "session_context": context})
    session = asyncio.create_task(crew.CrewSession(socket, "s", setup).initialize())
    try:
        yield socket.say
    finally:
        await socket.close()
        await session


@contextlib.asynccontextmanager
async def plain(model, heard):
    llm = crew.OpenAIClient(model.name, model.key, model.url)

    async def setup(session):
        session.add_node(Desk(llm))
        await session.start()
        await session.wait_until_complete()

    async with contextlib.aclosing(llm), call(setup, heard) as say:
        yield say


def toolspan(model, heard):
    return call(desk.built("smallest", model).setup_handler, heard)
