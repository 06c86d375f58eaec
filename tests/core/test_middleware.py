"""What is left of an outcome once middleware has had its say."""

import asyncio
from typing import Annotated

import pytest

from toolspan import Agent, App, Choices, ToolResult, function_tool
from toolspan.adapter import Caller, FunctionCall, Host
from toolspan.backends import Capabilities
from toolspan.testing import call


class Quiet(Host):
    capabilities = Capabilities(live_state="native")


async def outcome_of(tool, *middleware, arguments="{}", **options):
    plan = App(Agent(tools=[tool]), middleware=middleware, **options).prepare("local").plan
    conversation = await plan.open(Caller("c"), Quiet())
    return await conversation.call(FunctionCall("1", "pay", arguments))


async def reword(ctx, call, next):
    return (await next(ctx, call)).text.upper()


async def replace(ctx, call, next):
    await next(ctx, call)
    return ToolResult("Sorry.")


async def give_up(ctx, call, next):
    try:
        return await asyncio.wait_for(next(ctx, call), 0.001)
    except TimeoutError:
        return "Too slow."


async def forget_to_return(ctx, call, next):
    await next(ctx, call)


@pytest.mark.parametrize("middleware", [reword, replace, give_up, forget_to_return])
async def test_an_unknown_outcome_stays_unknown(middleware):
    @function_tool(timeout=0.02)
    async def pay() -> None:
        await asyncio.sleep(0.05)

    assert (await outcome_of(pay, middleware)).is_unknown
    await asyncio.sleep(0.05)


async def test_none_passes_the_result_on():
    outcome = await outcome_of(function_tool(lambda: "Paid.", name="pay"), forget_to_return)
    assert (outcome.text, outcome.reply, outcome.is_unknown) == ("Paid.", True, False)


@pytest.mark.parametrize("value", [None, ToolResult("Paid.", reply=False)])
async def test_rewording_asks_for_no_reply_that_the_tool_did_not(value):
    assert not (await outcome_of(function_tool(lambda: value, name="pay"), reword)).reply


async def test_a_choice_that_has_gone_during_approval_is_refused():
    free = ["9:00"]

    @function_tool(requires_confirmation=True)
    def pay(slot: Annotated[str, Choices(lambda ctx: free)]) -> str:
        return "Booked."

    def approve_slowly(ctx, call):
        free[:] = ["10:00"]
        return True

    outcome = await outcome_of(pay, arguments='{"slot": "9:00"}', resolver=approve_slowly)
    assert outcome.is_error and "10:00" in outcome.text


async def test_wrong_media_spoils_only_its_own_result(scripted_model):
    pay = function_tool(lambda: ToolResult("Paid.", media=["a.png"]), name="pay")
    scripted_model.add(call("pay"), "Done.", "Bye.")
    async with App(Agent(tools=[pay])).chat("local", model=scripted_model.model) as chat:
        assert "did run" in (await chat.send("Pay.")).calls[0].text
        assert (await chat.send("Bye.")).text == "Bye."
