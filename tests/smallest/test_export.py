"""Exported tools, in a node written with Smallest's own API."""

import asyncio
import threading
from datetime import date
from typing import Annotated

import pytest

from toolspan import Agent, Choices, RunContext, ToolError, ToolResult, export_tools, function_tool
from toolspan.testing import call
from toolspan.testing.conformance.rig import eventually

pytest.importorskip("smallestai")

from smallestai.atoms import crew
from smallestai.atoms.crew.clients.types import ToolCall

from toolspan_smallest.private import logging_left_alone


class Node(crew.OutputCrewNode):
    def __init__(self, tools, url):
        super().__init__("by-hand")
        self.llm = crew.OpenAIClient("m", "key", url)
        self.registry = export_tools(tools, "smallest")
        self.registry.discover(self)

    @crew.function_tool
    def hours(self):
        """Opening hours."""
        return "9 to 5"

    async def generate_response(self):
        while True:
            reply = await self.llm.chat(self.context.messages, tools=self.registry.get_schemas())
            if not reply.tool_calls:
                yield reply.content
                return
            results = await self.registry.execute(reply.tool_calls)
            asked = {"role": "assistant", "tool_calls": [c.to_dict() for c in reply.tool_calls]}
            self.context.add_messages([asked, *(each.to_message() for each in results)])


@pytest.fixture
def by_hand(serve, scripted_model):
    def by_hand(*tools):
        async def setup(session):
            session.add_node(node := Node(tools, scripted_model.url))
            await session.start()
            await session.wait_until_complete()
            await node.llm.aclose()

        with logging_left_alone():
            return serve(crew.AtomsCrewApp(setup))

    return by_hand


@function_tool(filler="Checking.")
def reserve(ctx: RunContext, day: date, seats: int = 2) -> dict:
    """Reserve a table."""
    assert threading.current_thread() is not threading.main_thread()
    ctx.userdata.setdefault("days", []).append(day)
    return {"days": ctx.userdata["days"], "seats": seats, "for": ctx.session.history[0].content}


async def test_a_turn_with_both_kinds_of_tool(by_hand, dial, scripted_model):
    port = await by_hand(reserve)
    for name in ("Ann", "Bo"):
        scripted_model.add([call("reserve", day="2030-01-02", seats=None), call("hours")], "Done.")
        async with dial(port) as platform:
            assert await platform.say(name) == "Checking.Done."
        assert scripted_model.last.results == [
            f'{{"days":["2030-01-02"],"seats":2,"for":"{name}"}}',
            '"9 to 5"',
        ]
    assert scripted_model.last.tools["reserve"] == reserve.definition()
    logged = [each["payload"] for each in platform.received if each["type"] == "agent.log"]
    assert "reserve" in str(logged)
    assert "2030" not in str(logged)


async def test_an_interruption_cancels_no_tool(by_hand, dial, scripted_model):
    steps = []

    async def pay(ctx: RunContext) -> None:
        steps.append("began")
        await ctx.speech_handle.wait_if_not_interrupted([asyncio.Future()])
        steps.append(ctx.speech_handle.interrupted)

    scripted_model.add(call("pay"), "Yes?")
    async with dial(await by_hand(pay)) as platform:
        await platform.begin("Pay.")
        await eventually(lambda: steps)
        await platform.exchange("system.control.interrupt")
        assert await platform.say("Wait.") == "Yes?"
    assert steps == ["began", True]


def refund(amount: int = 100) -> str:
    if amount < 0:
        raise ToolError("Too low.")
    if amount == 0:
        raise RuntimeError("password")
    return f'Refunded "€{amount}".'


def onward() -> Agent:
    return Agent()


@pytest.mark.parametrize("parallel", [True, False])
async def test_arguments_results_and_errors_are_ours(parallel):
    registry = export_tools([refund, onward], "smallest")
    texts = ["", '{"amuont": 5}', '{"amount": -1}', '{"amount": 0}', '{"amount": 5']
    calls = [*(ToolCall(text, "refund", text) for text in texts), ToolCall("h", "onward", "{}")]
    results = await registry.execute([*calls, ToolCall("u", "unknown", "{}")], parallel=parallel)
    assert isinstance(registry, crew.ToolRegistry)
    assert [each.tool_call_id for each in results] == [*texts, "h", "u"]
    assert [each.is_error for each in results] == [False, *[True] * 6]
    default, misspelt, refused, crashed, _, handoff, _ = (each.content for each in results)
    assert (default, refused) == ('Refunded "€100".', "Too low.")
    assert "amuont" in misspelt
    assert "password" not in crashed
    assert "cannot hand off" in handoff


def test_userdata_belongs_to_the_registry():
    def count(ctx: RunContext) -> list:
        ctx.userdata.append(ctx.native)
        return ctx.userdata

    registry = export_tools([count], "smallest")
    registry.userdata = []
    for context in "ab":
        asyncio.run(registry.execute([ToolCall("c", "count", "{}")], context))
    assert (registry.userdata, export_tools([count], "smallest").userdata) == (["a", "b"], {})


async def test_a_native_tool_can_replace_an_exported_one():
    registry = export_tools([refund], "smallest")
    registry.register(crew.function_tool("refund")(lambda amount: amount))
    (result,) = await registry.execute([ToolCall("c", "refund", '{"amount": 5}')])
    assert result.content == "5"


def test_only_enabled_tools_are_shown():
    gated = function_tool(refund, enabled=lambda ctx: ctx.userdata.get("verified"))
    registry = export_tools([gated], "smallest")
    assert registry.get_schemas() == []
    registry.userdata["verified"] = True
    assert len(registry.get_schemas()) == 1


async def test_choices_and_native_actions(by_hand, dial, scripted_model):
    def book(
        ctx: RunContext, slot: Annotated[str, Choices(lambda ctx: {"am", "pm"} - {*ctx.userdata})]
    ) -> ToolResult:
        ctx.userdata[slot] = True
        return ToolResult(ctx.session.backend, native=crew.events.SDKAgentLogEvent(name="booked"))

    scripted_model.add(call("book", slot="am"), "Done.")
    async with dial(await by_hand(book)) as platform:
        await platform.say("Book.")
    shown = [each.tools["book"]["parameters"]["properties"] for each in scripted_model.requests]
    assert [each["slot"]["enum"] for each in shown] == [["am", "pm"], ["pm"]]
    assert scripted_model.last.results == ["smallest"]
    assert "booked" in [each.get("name") for each in platform.received]
