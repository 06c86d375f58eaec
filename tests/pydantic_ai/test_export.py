"""toolspan's tools inside a real Pydantic AI agent."""

import asyncio
from datetime import date
from typing import Annotated

import pytest

pytest.importorskip("pydantic_ai")

import pydantic_ai as pai
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from toolspan import (
    Choices,
    DefinitionError,
    Media,
    RunContext,
    ToolResult,
    export_tools,
    function_tool,
)
from toolspan.backends.discovery import installed_plugins
from toolspan.testing import call
from toolspan.testing.conformance.rig import eventually


def add(ctx: RunContext, item: str) -> str:
    ctx.userdata.append(item)
    return "Added."


@pytest.fixture
def agent_with(scripted_model):
    scripted_model.otherwise = "Done."
    provider = OpenAIProvider(base_url=scripted_model.url, api_key="scripted")
    return lambda *tools: pai.Agent(
        OpenAIChatModel("scripted", provider=provider),
        tools=export_tools(tools, "pydantic-ai"),
        output_type=[str, pai.DeferredToolRequests],
    )


async def test_tools_validate_run_and_mask_without_ending_the_run(agent_with, scripted_model):
    def weekday(day: date, tool: str = "", run: str = "") -> dict:
        return {"weekday": 1 // day.weekday(), "rest": tool + run}

    scripted_model.add(call("weekday", day="2030-01-01", tool="a", run="b"))
    scripted_model.add(call("weekday", day="soon"), call("weekday", day="2029-12-31"))
    scripted_model.add(call("weekday", "[1]"), call("weekday", ""))
    assert (await agent_with(weekday).run("Go.")).output == "Done."
    good, invalid, broken, _, empty = scripted_model.requests[-1].results
    assert good == '{"weekday":1,"rest":"ab"}'
    assert "because of its arguments: day" in invalid and "day" in empty
    assert "internal error" in broken


async def test_the_context_is_the_runs(agent_with, scripted_model):
    def look(ctx: RunContext) -> list:
        return [ctx.session.id, ctx.dependencies, ctx.session.history[0], ctx.native.tool_name]

    scripted_model.add(call("look"), [call("add", item="tea"), call("add", item="jam")])
    await agent_with(add, look).run("Go.", deps=(cart := ["egg"]), conversation_id="one")
    assert sorted(cart) == ["egg", "jam", "tea"]
    assert scripted_model.requests[1].results == ['["one",["egg"],["user","Go."],"look"]']


async def test_replacing_userdata_is_reported(agent_with, scripted_model, caplog):
    def reset(ctx: RunContext):
        ctx.userdata = []

    scripted_model.add(call("reset"))
    await agent_with(reset).run("Go.", deps=["tea"])
    assert "Change it in place" in caplog.text


async def test_approval_pauses_the_run_and_a_replay_keeps_its_key(agent_with, scripted_model):
    paid = []

    @function_tool(requires_confirmation=True)
    def pay(ctx: RunContext, amount: int) -> str:
        paid.append((amount, ctx.idempotency_key))
        return "Paid."

    agent = agent_with(pay)
    scripted_model.add([call("pay", amount=amount) for amount in (1, 1, 2, "x")])
    paused = await agent.run("Go.")
    assert not paid
    ids = [each.tool_call_id for each in paused.output.approvals]
    answers = pai.DeferredToolResults(approvals=dict(zip(ids, [True, True, False], strict=True)))
    stored = pai.ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
    for history in (paused.all_messages(), stored):
        await agent.run(message_history=history, deferred_tool_results=answers)
    assert [amount for amount, _ in paid] == [1] * 4
    assert len(set(paid)) == 2 and set(paid[:2]) == set(paid[2:])


async def test_an_external_tool_is_deferred(agent_with, scripted_model):
    scripted_model.add(call("add", item="tea"))
    paused = await agent_with(function_tool(add, external_execution=True)).run("Go.", deps=[])
    assert [each.tool_name for each in paused.output.calls] == ["add"]


def test_user_input_is_refused():
    with pytest.raises(DefinitionError, match="user input"):
        export_tools([function_tool(add, requires_user_input=["item"])], "pydantic-ai")


async def test_enabled_and_choices_follow_the_deps(agent_with, scripted_model):
    @function_tool(enabled=lambda ctx: ctx.userdata)
    def remove(item: Annotated[str, Choices(lambda ctx: ctx.userdata)]) -> str:
        return "Removed."

    scripted_model.add(call("add", item="tea"), call("remove", item="jam"))
    await agent_with(add, remove).run("Go.", deps=[])
    first, later, last = scripted_model.requests
    assert list(first.tools) == ["add"]
    assert later.tools["remove"]["parameters"]["properties"]["item"]["enum"] == ["tea"]
    assert "must be one of" in last.results[-1]


async def test_media_goes_both_ways(agent_with, scripted_model):
    def flip(ctx: RunContext) -> ToolResult:
        return ToolResult("Here.", [Media("image/png", ctx.media[0].data[::-1])])

    scripted_model.strict = False  # Pydantic AI sends the image as a user's message.
    scripted_model.add(call("flip"))
    await agent_with(flip).run(["Go.", pai.BinaryContent(b"ih", media_type="image/png")])
    assert "data:image/png;base64,aGk=" in str(scripted_model.requests[-1].messages[-1])


def test_tools_go_there_and_back_unchanged():
    tool = function_tool(add, requires_confirmation=True)
    (exported,) = export_tools([tool], "pydantic-ai")
    assert installed_plugins().import_tools(exported) == [tool]
    (prefixed,) = installed_plugins().import_tools(pai.FunctionToolset([exported]).prefixed("a"))
    assert (prefixed.name, prefixed.needs) == ("a_add", "confirmation")
    own = pai.Tool(lambda: "Hello.", name="greet", sequential=False)
    assert export_tools([own], "pydantic-ai") == [own]


async def test_a_write_after_the_timeout_reaches_deps(agent_with, scripted_model):
    go = asyncio.Event()

    @function_tool(timeout=0.01)
    async def slow(ctx: RunContext) -> None:
        await go.wait()
        ctx.userdata["paid"] = True

    scripted_model.add(call("slow"))
    await agent_with(slow).run("Go.", deps=(deps := {}))
    go.set()
    await eventually(lambda: deps)
    assert "outcome is unknown" in scripted_model.last.results[0]
