"""A `ToolLoop` that declares `pause`, with its conversation in one process."""

import pytest

from toolspan import Agent, App, RunContext, ToolError, UnsupportedError, function_tool
from toolspan.adapter import Caller, Ended, ModelSettings, Paused, TextLoop
from toolspan.backends import Backend
from toolspan.testing import call
from toolspan_local import CAPABILITIES


class PausingLoop(TextLoop):
    capabilities = CAPABILITIES._replace(pause="emulated")

    def ask_user(self, question):
        self._emit(Paused(question))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def events():
    return []


@pytest.fixture
async def loop(scripted_model, paid, events):
    @function_tool(requires_confirmation=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    def leave(ctx: RunContext) -> str:
        ctx.session.end()
        return "Bye."

    backend = Backend("pausing", "toolspan_local.adapter:LocalAdapter", PausingLoop.capabilities)
    plan = App(Agent(tools=[pay, leave]), model=scripted_model.model).prepare(backend).plan
    async with PausingLoop(plan, ModelSettings(), events.append).connected(Caller("c")) as loop:
        yield loop


async def test_talk_goes_on_and_an_answer_counts_once(loop, scripted_model, paid):
    scripted_model.add([call("pay", amount=n) for n in (1, 2, 3)], "Still waiting.", "Done.")
    await loop.send("Pay.")
    await loop.send("Well?")
    assert ["has not run" in each for each in scripted_model.last.results] == [True] * 3
    first, second, _ = loop.waiting
    await loop.resume({first.id: True, second.id: ToolError("Too much.")})
    refused = "The tool did not run: it was not approved."
    assert scripted_model.last.results == ["Paid.", "Too much.", refused]
    with pytest.raises(UnsupportedError, match="No call is waiting"):
        await loop.resume({first.id: True})
    assert paid == [1]


async def test_an_ending_waits_for_the_answer(loop, scripted_model, paid, events):
    scripted_model.add([call("leave"), call("pay", amount=1)], "Done.")
    await loop.send("Pay and go.")
    (paused,) = events
    await loop.resume({paused.call.id: True})
    assert (paid, events[-1], loop.conversation.is_closed) == ([1], Ended(), True)
