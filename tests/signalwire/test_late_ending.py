import asyncio

import pytest

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing import call


@pytest.mark.parametrize("number", [None, "+15550199"])
async def test_a_background_tools_ending_goes_with_the_next_reply(scripted_model, number):
    gate, reasons = asyncio.Event(), []

    @function_tool(background=True)
    async def leave(ctx: RunContext) -> None:
        await ctx.dependencies.wait()
        await (ctx.session.transfer(number) if number else ctx.session.end())

    def look() -> str:
        return "Found."

    app = App(
        Agent(tools=[leave, look]),
        dependencies=gate,
        on_end=lambda ctx: reasons.append(ctx.session.end_reason),
    )
    scripted_model.add(call("leave"), "Soon.", call("look"), "Bye.")
    async with app.chat("signalwire", model=scripted_model.model, caller="+15550100") as chat:
        await chat.send("Go.")
        gate.set()
        await chat.wait()
        await chat.send("Look.")
        assert (chat.ended, chat.transferred_to) == (True, number)
    assert reasons == ["transferred" if number else "ended"]
