"""200 conversations at once through AgentOS, on SQLite. None may see another's state.

Each one stores its name, hands off, and in a second run reads the name back. The model is a
scripted HTTP server on loopback.
"""

import asyncio
import json
import tempfile
import time

import harness
import httpx

from toolspan import Agent, App, RunContext
from toolspan.testing import ScriptedModel, call
from toolspan_agno.serving import agent_os

CONVERSATIONS = 200


async def recall(ctx: RunContext) -> list[str]:
    return ctx.userdata["names"]


class Second(Agent):
    tools = (recall,)


def remember(ctx: RunContext, name: str) -> Second:
    ctx.userdata.setdefault("names", []).append(name)
    time.sleep(0.05)
    return Second()


def reply(request):
    last = request.messages[-1]
    if last["role"] == "tool":
        return json.dumps([last["content"], request.texts("user")])
    return call("recall") if "recall" in request.tools else call("remember", name=last["content"])


async def converse(client, name):
    for message in (name, "Who am I?"):
        form = {"message": message, "session_id": name, "stream": "false"}
        run = (await client.post("/agents/agent/runs", data=form)).json()
    return run["content"] == json.dumps([f'["{name}"]', [name, "Who am I?"]])


async def main(model, folder):
    app = App(Agent(tools=[remember]), model=model.model)
    transport = httpx.ASGITransport(agent_os(app.build("agno", db=f"sqlite:///{folder}/load.db")))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        began = time.perf_counter()
        async with asyncio.timeout(85):
            own = await asyncio.gather(*(converse(client, f"c{n}") for n in range(CONVERSATIONS)))
    work = f"AgentOS, {CONVERSATIONS} conversations at once, {sum(own)} saw only their own state"
    harness.show(work, {"wall time": time.perf_counter() - began})
    assert all(own)


if __name__ == "__main__":
    with ScriptedModel(otherwise=reply) as model, tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(model, folder))
