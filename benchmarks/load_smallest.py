"""200 calls at once against one `toolspan serve` process, over real WebSockets on loopback.

Each call stores its own words in its userdata and on its agent, hands off, and reads them back.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from websockets.asyncio.client import connect

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing import ScriptedModel, call

CALLS = 200
DEADLINE_SECONDS = 80


class Second(Agent):
    @function_tool
    def recall(self, ctx: RunContext) -> list:
        return [ctx.session.id, *ctx.userdata["words"], *ctx.session.agents["first"].words]


class First(Agent):
    def __init__(self):
        super().__init__()
        self.words = []

    @function_tool
    def keep(self, ctx: RunContext, word: str) -> Second:
        time.sleep(0.1)
        ctx.userdata.setdefault("words", []).append(word)
        self.words.append(word)
        return Second()


app = App(First)


def reply(request):
    if request.messages[-1]["role"] == "tool":
        return request.results[-1]
    return (
        call("keep", word=request.texts("user")[0]) if "keep" in request.tools else call("recall")
    )


async def converse(port, name, everyone):
    async with connect(f"ws://127.0.0.1:{port}/ws", open_timeout=None) as line:

        async def exchange(answer, **event):
            await line.send(json.dumps(event).encode())
            heard = ""
            while (event := json.loads(await line.recv()))["type"] != answer:
                heard += event.get("text", "")
            return heard

        context = {
            "initial_variables": {},
            "conversation_type": "chat",
            "caller": {"call_id": name},
        }
        await exchange("agent.ready", type="system.init", version="1", session_context=context)
        messages, request = [], "system.llm.request"
        for text in (name, "What did I say?"):
            await everyone.wait()
            messages.append({"role": "user", "content": text})
            heard = await exchange(request, type=request, messages=messages)
            messages.append({"role": "assistant", "content": heard})
        return heard == json.dumps([name] * 3, separators=(",", ":"))


async def load(port):
    async with asyncio.timeout(DEADLINE_SECONDS):
        while True:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            await asyncio.sleep(0.1)
        everyone, began = asyncio.Barrier(CALLS), time.perf_counter()
        own = await asyncio.gather(*(converse(port, f"call-{n}", everyone) for n in range(CALLS)))
    print(
        f"| Smallest, {CALLS} concurrent conversations | {sum(own)} saw only their own state "
        f"| {time.perf_counter() - began:.1f} s |"
    )
    return all(own)


def main():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with ScriptedModel(otherwise=reply) as model:
        config = {
            "TOOLSPAN_APP": "load_smallest:app",
            "TOOLSPAN_BACKEND": "smallest",
            "TOOLSPAN_MODEL__NAME": "scripted",
            "TOOLSPAN_MODEL__BASE_URL": model.url,
            "TOOLSPAN_MODEL__API_KEY": "scripted",
        }
        with subprocess.Popen(
            [sys.executable, "-m", "toolspan", "serve", "--port", str(port)],
            cwd=Path(__file__).parent,
            env=os.environ | config,
            stderr=subprocess.DEVNULL,
        ) as server:
            try:
                return asyncio.run(load(port))
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(not main())
