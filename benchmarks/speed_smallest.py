"""One Smallest turn (a tool call, then an answer) against a hand-written node and registry.

Each contender runs in a real `CrewSession` on an in-memory socket, with the SDK's log off. The
model is instant. With no HTTP only the frameworks are left, which is the harder comparison.
"""

import asyncio
import itertools
import json
import multiprocessing
import time

from harness import race, report
from loguru import logger
from smallestai.atoms import crew
from smallestai.atoms.crew.clients.base import BaseLLMClient
from smallestai.atoms.crew.clients.types import ChatChunk, ToolCall
from starlette.websockets import WebSocket, WebSocketDisconnect

from toolspan import Agent, App, export_tools
from toolspan.testing import ScriptedModel, call

ARGUMENTS = '{"city": "Oslo", "days": 3, "metric": true}'
RESULT = "Oslo stays dry for 3 days."


def functions(count):
    for number in range(count):

        async def forecast(city: str, days: int, metric: bool = True) -> str:
            """Look up the weather.

            Args:
                city: Where.
                days: How far ahead.
            """
            return f"{city} stays dry for {days} days."

        forecast.__name__ = f"forecast_{number}"
        yield forecast


class InProcessModel(BaseLLMClient):
    async def chat(self, messages, stream=False, tools=None):
        json.dumps({"messages": messages, "tools": tools})  # Any real client has to.
        return self.chunks(messages[-1])

    async def chunks(self, last):
        if last["role"] == "tool":
            for word in last["content"].split():
                yield ChatChunk(f"{word} ")
        else:
            yield ChatChunk(None, [ToolCall("c", "forecast_0", ARGUMENTS)])

    async def aclose(self):
        pass


def serve_model(urls):
    """In another process, so that its CPU time is not counted."""

    def reply(request):
        model.requests.clear()
        return request.results[-1] if request.results else call("forecast_0", ARGUMENTS)

    with ScriptedModel(otherwise=reply) as model:
        urls.put(model.url)
        time.sleep(300)


class HandWritten(crew.OutputCrewNode):
    def __init__(self, llm, registry):
        super().__init__("by-hand")
        self.llm, self.registry = llm, registry
        self.context.add_message({"role": "system", "content": "Help."})

    async def generate_response(self):
        while True:
            calls, tools = [], self.registry.get_schemas()
            async for chunk in await self.llm.chat(self.context.messages, True, tools):
                calls += chunk.tool_calls or ()
                if chunk.content:
                    yield chunk.content
            if not calls:
                return
            results = await self.registry.execute(calls)
            asked = {"role": "assistant", "tool_calls": [each.to_dict() for each in calls]}
            self.context.add_messages([asked, *(each.to_message() for each in results)])


def by_hand(llm, registry):
    async def setup(session):
        session.add_node(HandWritten(llm, registry))
        await session.start()
        await session.wait_until_complete()

    return setup


class Call(WebSocket):
    """The platform's end of one session."""

    def __init__(self, setup, forget=lambda: None):
        self.inbox, self.outbox, self.forget = asyncio.Queue(), asyncio.Queue(), forget
        self.numbers = itertools.count()
        context = {"initial_variables": {}, "conversation_type": "chat"}
        self.inbox.put_nowait({"type": "system.init", "version": "1", "session_context": context})
        self.running = asyncio.create_task(crew.CrewSession(self, "s", setup).initialize())

    async def turn(self):
        messages = [{"role": "user", "content": f"Question {next(self.numbers)}"}]
        self.inbox.put_nowait({"type": "system.llm.request", "messages": messages})
        heard = ""
        while (event := json.loads(await self.outbox.get()))["type"] != "system.llm.request":
            heard += event.get("text", "")
        self.forget()  # Every turn starts from an empty history.
        return heard

    async def accept(self):
        pass

    async def receive_json(self, mode):
        if (event := await self.inbox.get()) is None:
            raise WebSocketDisconnect
        return event

    async def send_bytes(self, data):
        self.outbox.put_nowait(data)

    async def close(self):
        self.inbox.put_nowait(None)


async def compare(label, llm, count):
    native = crew.ToolRegistry()
    for function in functions(count):
        native.register(crew.function_tool(function))
    built = App(Agent("Help.", tools=functions(count))).build("smallest", model=llm)
    calls = {
        "hand-written": Call(by_hand(llm, native)),
        "export_tools": Call(by_hand(llm, export_tools(functions(count), "smallest"))),
        "App": Call(built.setup_handler, lambda: next(iter(built.nodes)).loop.messages.clear()),
    }
    times = await race({name: each.turn for name, each in calls.items()}, lambda t: RESULT in t)
    for ours in ("export_tools", "App"):
        report(f"Smallest turn, {label}, tools: {count}", times, ours, "hand-written")
    for each in calls.values():
        await each.close()
        await each.running


async def main(url):
    logger.disable("smallestai")
    client = crew.OpenAIClient("scripted", "key", url)
    for count in (1, 20, 100):
        await compare("OpenAIClient", client, count)
    await client.aclose()
    for count in (1, 20, 100):
        await compare("no HTTP", InProcessModel(), count)


if __name__ == "__main__":
    urls = multiprocessing.Queue()
    multiprocessing.Process(target=serve_model, args=[urls], daemon=True).start()
    asyncio.run(main(urls.get(timeout=60)))
