"""Exported tools in an agent that is built with LiveKit's own API."""

import asyncio
import contextlib
from datetime import date

import pytest

from toolspan import Agent, RunContext, ToolError, ToolFlag, ToolResult, export_tools, function_tool
from toolspan.testing import call

pytest.importorskip("livekit.agents")

from livekit import agents
from livekit.agents import llm
from livekit.plugins import openai


@pytest.fixture
def host(scripted_model):
    scripted_model.strict = False  # LiveKit's own client writes these requests.

    @contextlib.asynccontextmanager
    async def start(*tools, kind=agents.Agent, **options):
        async with openai.LLM(base_url=scripted_model.url, api_key="key") as model:
            turns = {"turn_detection": "manual"}
            session = agents.AgentSession(llm=model, vad=None, turn_handling=turns, **options)
            agent = kind(instructions="Help.", tools=export_tools(tools, "livekit"))
            await session.start(agent, record=False, capture_run=kind is not agents.Agent)
            yield session
            await session.aclose()
        assert not scripted_model.faults

    return start


def book(day: date, seats: int = 2) -> dict:
    """Book a table."""
    if seats > 8:
        raise ToolError("Eight at most.")
    return {"day": day, "each": 80 // seats}


async def test_schema_validation_results_and_masking_are_toolspans(host, scripted_model):
    batches = [{"seats": None}, {"seats": 9}, {"seats": 0}, {"table": 4}]
    scripted_model.add(*(call("book", day="2030-01-02", **each) for each in batches), "Done.")
    async with host(book, max_tool_steps=5) as session:
        result = await session.run(user_input="Book.")
    assert scripted_model.last.tools["book"] == function_tool(book).definition()
    booked, refused, masked, invented = scripted_model.last.results
    assert (booked, refused) == ('{"day":"2030-01-02","each":40}', "Eight at most.")
    assert "error id" in masked and "division" not in masked
    assert "table" in invented
    flags = [each.item.is_error for each in result.events if each.type == "function_call_output"]
    assert flags == [False, True, True, True]


async def test_the_context_is_the_hosts(host, scripted_model):
    seen = []

    def note(ctx: RunContext) -> str:
        seen.append((ctx.session.id, ctx.agent, ctx.native.session, ctx.session.history[0].content))
        ctx.userdata = [*ctx.userdata, ctx.function_call.name]
        return "Noted."

    scripted_model.add(call("note"), call("note"), "Done.")
    async with host(note, userdata=["mine"]) as session:
        await session.run(user_input="Note this.")
        assert session.userdata == ["mine", "note", "note"]
        assert seen == [(seen[0][0], session.current_agent, session, "Note this.")] * 2


async def test_sessions_with_no_userdata_each_get_a_dict(host, scripted_model):
    def count(ctx: RunContext) -> int:
        ctx.userdata["calls"] = ctx.userdata.get("calls", 0) + 1
        return ctx.userdata["calls"]

    for _ in range(2):
        scripted_model.add(call("count"), call("count"), "Done.")
        async with host(count) as session:
            await session.run(user_input="Count.")
        assert scripted_model.last.results == ["1", "2"]


@pytest.mark.parametrize(
    ("value", "text"), [(None, ""), (ToolResult("Kept.", reply=False), "Kept.")]
)
async def test_a_silent_result_asks_for_no_reply(host, scripted_model, value, text):
    scripted_model.add(call("note"), "Hello.")
    async with host(function_tool(lambda: value, name="note")) as session:
        await session.run(user_input="Note this.")
        assert len(scripted_model.requests) == 1
        await session.run(user_input="Hello?")
    assert scripted_model.last.results == [text]


async def test_a_handoff_is_an_error(host, scripted_model):
    scripted_model.add(call("leave"), "Sorry.")
    async with host(function_tool(lambda: Agent(), name="leave")) as session:
        await session.run(user_input="Go.")
    assert "cannot hand off" in scripted_model.last.results[0]


async def test_ignore_on_enter_becomes_livekits_flag(host, scripted_model):
    class Greeter(agents.Agent):
        async def on_enter(self):
            self.session.generate_reply()

    scripted_model.add("Hello.", "Yes.")
    async with host(function_tool(book, flags=ToolFlag.IGNORE_ON_ENTER), kind=Greeter) as session:
        await session.run(user_input="Hi.")
    assert [list(each.tools) for each in scripted_model.requests] == [[], ["book"]]


async def test_speech_and_hanging_up(host, scripted_model):
    @function_tool(filler="One moment.")
    def leave(ctx: RunContext) -> str:
        ctx.session.say("Saved.")
        ctx.wait_for_playout()
        ctx.session.end()
        return "Say goodbye."

    scripted_model.add(call("leave"), "Goodbye.")
    async with host(leave) as session:
        closed = asyncio.Event()
        session.on("close", lambda event: closed.set())
        session.generate_reply(user_input="Bye.")
        await closed.wait()
    said = [each.text_content for each in session.history.messages()]
    assert said == ["Bye.", "One moment.", "Saved.", "Goodbye."]


async def test_a_tool_runs_outside_a_session():
    request = llm.FunctionToolCall(name="book", arguments='{"day": "2030-01-02"}', call_id="1")
    tools = llm.ToolContext(export_tools([book], "livekit"))
    result = await llm.utils.execute_function_call(request, tools)
    assert result.fnc_call_out.output == '{"day":"2030-01-02","each":40}'


async def test_an_interruption_loses_no_result(host, scripted_model):
    started, release = asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        started.set()
        await release.wait()
        return "receipt-77"

    scripted_model.add(call("pay"))
    scripted_model.otherwise = "Yes?"
    async with host(pay) as session:
        speech = session.generate_reply(user_input="Pay.")
        await started.wait()
        session.interrupt()
        await asyncio.sleep(0.05)
        release.set()
        await speech
        await session.run(user_input="Did it work?")
    assert "receipt-77" in str(scripted_model.last.messages)
