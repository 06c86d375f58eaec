"""The last agent may go on after the call that hands off. None of that is the next one's to see."""

import asyncio

import pytest

from toolspan import Agent, App, Media, RunContext, ToolResult, function_tool
from toolspan.runtime import interruptions
from toolspan.testing import call

pytestmark = pytest.mark.toolspan_needs("history_limit")


class Private(Agent):
    history_limit = 0

    def on_enter(self):
        self.session.say("Welcome.")


async def test_what_on_exit_says_is_hidden(scripted_model, toolspan_backend):
    class Desk(Agent):
        @function_tool
        def onward(self) -> tuple[Private, str]:
            return Private(), "Say goodbye."

        def on_exit(self):
            self.session.say("Your PIN is 1234.")

    scripted_model.add(call("onward"), "Goodbye.", "Hello.", "Yes.")
    async with App(Desk).chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Next.")
        await chat.send("Are you there?")
    seen = " ".join(scripted_model.last.texts("user", "assistant", "tool")).split()
    assert seen == ["Welcome.", "Hello.", "Are", "you", "there?"]


@pytest.mark.toolspan_needs("media")
async def test_media_from_the_batch_that_hands_off_is_hidden(scripted_model, toolspan_backend):
    passport = Media("image/png", b"passport")
    scan = function_tool(lambda: ToolResult("Scanned.", media=[passport]), name="scan")

    def onward() -> Private:
        return Private()

    scripted_model.add([call("scan"), call("onward")], "Hello.", "Yes.")
    app = App(Agent(tools=[scan, onward]), model=scripted_model.model)
    async with app.chat(toolspan_backend) as chat:
        await chat.send("Next.")
        await chat.send("Are you there?")
    assert not any(passport.as_url() in str(each.body) for each in scripted_model.requests)


@pytest.mark.toolspan_needs("interruption")
async def test_turns_during_a_slow_handoff_are_hidden(
    scripted_model, toolspan_backend, monkeypatch
):
    monkeypatch.setattr(interruptions, "CATCH_UP_SECONDS", 0.01)
    began, may_end, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def onward(ctx: RunContext) -> Private:
        began.set()
        await may_end.wait()
        ended.set()
        return Private()

    scripted_model.add(call("onward"), "I have 1234.", "Hello.")
    app = App(Agent(tools=[onward]), model=scripted_model.model)
    async with app.chat(toolspan_backend) as chat:
        turn = asyncio.create_task(chat.send("Next."))
        await began.wait()
        await chat.interrupt()
        await turn
        await chat.send("My PIN is 1234.")
        may_end.set()
        await ended.wait()
        await chat.send("Are you there?")
        assert chat.agent == "private"
    assert "1234" not in str(scripted_model.last.messages)
    assert "Are you there?" in scripted_model.last.texts("user")


@pytest.mark.toolspan_needs("interruption")
@pytest.mark.parametrize("ends", ["during the handoff", "after it"])
@pytest.mark.parametrize("limit", [0, 20])
async def test_a_late_result_reaches_the_next_agent(
    scripted_model, toolspan_backend, monkeypatch, ends, limit
):
    monkeypatch.setattr(Private, "history_limit", limit)
    monkeypatch.setattr(interruptions, "CATCH_UP_SECONDS", 0.01)
    began, may_end, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        began.set()
        await may_end.wait()
        ended.set()
        return "Receipt 7."

    async def finish_payment():
        may_end.set()
        await ended.wait()
        await asyncio.sleep(0.01)

    async def onward() -> Private:
        if ends == "during the handoff":
            await finish_payment()
        return Private()

    scripted_model.add(call("pay"), call("onward"))
    scripted_model.otherwise = "Hello."
    app = App(Agent(tools=[pay, onward]), model=scripted_model.model)
    async with app.chat(toolspan_backend) as chat:
        turn = asyncio.create_task(chat.send("Pay."))
        await began.wait()
        await chat.interrupt()
        await turn
        await chat.send("Get me help.")
        await finish_payment()
        await chat.send("Did it work?")
    first, *again = (each for each in scripted_model.last.results if "Receipt 7." in each)
    assert ("it ran once" in first) == (limit == 0)
    # LiveKit keeps the history, so core cannot see that the first is still in view.
    assert ["it ran once" in each for each in again] == [True] * (
        limit and toolspan_backend == "livekit"
    )
