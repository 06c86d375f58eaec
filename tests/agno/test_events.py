"""Events and native actions, as Agno's custom events."""

import asyncio
import json
from dataclasses import dataclass

import pytest

pytest.importorskip("agno")

from agno.agent import Agent as AgnoAgent
from agno.run import RunContext as AgnoContext
from agno.run.agent import CustomEvent
from starlette.testclient import TestClient

from toolspan import (
    Agent,
    App,
    RunContext,
    ToolError,
    ToolResult,
    export_tools,
    function_tool,
)
from toolspan.testing import call
from toolspan_agno.serving import agent_os


@dataclass
class Receipt(CustomEvent):
    cents: int = 0


def pay(ctx: RunContext) -> ToolResult:
    ctx.session.send_event("cart", {"on": ctx.session.backend})
    return ToolResult("Paid.", native=Receipt(cents=5))


def custom(events):
    shown = (each if isinstance(each, dict) else each.to_dict() for each in events)
    return [
        {key: each[key] for key in ("name", "data", "cents") if key in each}
        for each in shown
        if each["event"] == "CustomEvent"
    ]


SENT = [{"name": "cart", "data": {"on": "agno"}}, {"cents": 5}]


@pytest.mark.parametrize("stream", ["true", "false"])
def test_a_client_of_agent_os_gets_them(build, scripted_model, stream):
    scripted_model.add(call("pay"), "Done.")
    agent = build([pay], id="shop")
    with TestClient(agent_os(agent), base_url="http://127.0.0.1") as client:
        reply = client.post("/agents/shop/runs", data={"message": "Pay.", "stream": stream})
    lines = [each[6:] for each in reply.text.splitlines() if each.startswith("data: ")]
    events = map(json.loads, lines) if stream == "true" else reply.json()["events"]
    assert custom(events) == SENT
    assert scripted_model.last.results == ["Paid."]


async def test_a_whole_run_has_them_and_does_not_store_them(build, scripted_model):
    scripted_model.add(call("pay"), "Done.")
    agent = build([pay])
    assert custom((await agent.arun("Pay.", session_id="s")).events) == SENT
    assert not (await agent.aget_session("s")).runs[0].events


async def test_what_is_sent_between_runs_comes_once_with_the_next(build, scripted_model):
    go = asyncio.Event()

    @function_tool(background=True)
    async def later(ctx: RunContext) -> ToolResult:
        await go.wait()
        ctx.session.say("It is paid.")
        return pay(ctx)

    one, other = build([later]), build([later])
    scripted_model.add(call("later"), "Started.", "Anything else?", "Bye.")
    await one.arun("Pay.", session_id="s")
    go.set()
    await one.runtime.drain()
    run = await other.arun("Well?", session_id="s")
    assert (run.content, custom(run.events)) == ("It is paid. Anything else?", SENT)
    run = await other.arun("No.", session_id="s")
    assert (run.content, run.events) == ("Bye.", None)
    assert scripted_model.last.texts("assistant").count("It is paid.") == 1


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize("fails", [True, False])
async def test_an_exported_tool_sends_them(native_model, scripted_model, is_async, fails):
    def show(ctx: RunContext) -> str:
        ctx.session.send_event("cart", {"on": ctx.session.backend})
        if fails:
            raise ToolError("No cart.")
        return "Shown."

    scripted_model.add(call("show"), "Done.")
    agent = AgnoAgent(model=native_model, tools=export_tools([show], "agno"), telemetry=False)
    if is_async:
        events = [each async for each in agent.arun("Show.", stream=True)]
    else:
        events = await asyncio.to_thread(lambda: list(agent.run("Show.", stream=True)))
    assert custom(events) == SENT[:1]
    assert scripted_model.last.results == ["No cart." if fails else "Shown."]


async def test_hooks_get_agnos_context(build, scripted_model):
    seen = []

    def note(ctx, *line):
        seen.append((type(ctx.native), ctx.native.session_id))

    scripted_model.add("Hello.")
    agent = build(App(Agent(), on_start=note, on_message=note, on_end=note))
    await agent.arun("Hi.", session_id="s")
    await agent.aend_conversation("s")
    assert seen == [(AgnoContext, "s")] * 4
