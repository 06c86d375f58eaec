"""What counts as the question, between a call's refusal and the caller's yes."""

import pytest

from toolspan import (
    Agent,
    App,
    ModelError,
    RunContext,
    ToolResult,
    function_tool,
    spoken_confirmation,
)
from toolspan.testing import Step, call

pytestmark = pytest.mark.toolspan_needs("interruption")

PAY = call("pay")


@function_tool(requires_confirmation=True)
def pay() -> str:
    return "Paid."


async def read_back(ctx: RunContext) -> ToolResult:
    await ctx.session.say("Shall I charge you?")
    return ToolResult("The terms were read.", reply=False)


def show() -> ToolResult:
    return ToolResult("Shown.", reply=False)


@function_tool(filler="One moment.")
def look() -> None:
    pass


async def reword(ctx, call, next):
    outcome = await next(ctx, call)
    outcome.text = outcome.text.upper() if outcome.is_error else outcome.text
    return outcome


@pytest.mark.parametrize("middleware", [[], [reword]], ids=["plain", "reworded"])
@pytest.mark.parametrize(
    ("steps", "is_paid"),
    [
        pytest.param([PAY, call("read_back")], True, id="a tool asks"),
        pytest.param([PAY, Step("Shall I?", [call("show")])], True, id="asked with a call"),
        pytest.param([PAY, call("look")], False, id="a filler"),
        pytest.param([Step("One second.", [PAY]), call("show")], False, id="earlier words"),
    ],
)
async def test_the_question(scripted_model, toolspan_backend, steps, is_paid, middleware):
    agent = Agent(tools=[pay, read_back, show, look])
    app = App(agent, resolver=spoken_confirmation(), middleware=middleware)
    scripted_model.add(*steps, PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        assert ((await chat.send("Yes.")).calls[0].text == "Paid.") == is_paid


async def test_an_apology_is_no_question(scripted_model, toolspan_backend):
    app = App(Agent(tools=[pay]), resolver=spoken_confirmation())
    scripted_model.add(PAY, Step(status=401), PAY, "Shall I?")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        with pytest.raises(ModelError):
            await chat.send("Pay.")
        assert (await chat.send("Hello?")).calls[0].text != "Paid."
