"""Silence on the real clock, which a chat skips."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from toolspan import Agent, App, Idle, Media, RunContext, ToolResult, function_tool
from toolspan.adapter import Caller, Ended, Spoke
from toolspan.runtime import background, silence
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import eventually


@pytest.fixture
def line(scripted_model, monkeypatch):
    monkeypatch.setattr(silence, "LULL_SECONDS", 0.01)

    @asynccontextmanager
    async def open_line(app):
        heard = []
        _, adapter, plan = app.prepare("local", model=scripted_model.model)
        async with adapter.connect(plan, Caller("c"), heard.append) as loop:
            yield loop, heard

    return open_line


def said(heard):
    return "".join(each.text for each in heard if isinstance(each, Spoke))


@function_tool(background=True)
async def check(ctx: RunContext) -> str:
    await ctx.dependencies.wait()
    return "Ready."


async def test_a_report_waits_for_the_caller_and_holds_off_the_nudge(line, scripted_model):
    done = asyncio.Event()
    app = App(Agent(tools=[check]), dependencies=done, idle=Idle(0.05, hang_up_after=0.01))
    scripted_model.add(call("check"), "Checking.", "It is ready.", "Hello?")
    async with line(app) as (loop, heard):
        await loop.send("Check.")
        await asyncio.sleep(0.15)
        loop.conversation.silence.set_busy("caller", True)
        done.set()
        await asyncio.sleep(0.15)
        assert said(heard) == "Checking."
        loop.conversation.silence.set_busy("caller", False)
        await eventually(lambda: Ended() in heard)
    assert said(heard) == "Checking.It is ready.Hello?"
    assert loop.conversation.session.turn == 1


async def test_a_report_gives_way_to_the_caller_and_is_made_later(line, scripted_model):
    done = asyncio.Event()
    scripted_model.add(call("check"), "Checking.", Step("Too late.", delay=30), "It is ready.")
    async with line(App(Agent(tools=[check]), dependencies=done)) as (loop, heard):
        await loop.send("Check.")
        done.set()
        await eventually(lambda: len(scripted_model.requests) == 3)
        loop.set_caller_speaking(True)
        await eventually(lambda: loop.speech is None)
        loop.set_caller_speaking(False)  # It was a cough, so no line follows.
        await eventually(lambda: said(heard) == "Checking.It is ready.")
        await asyncio.sleep(0.05)
    assert len(scripted_model.requests) == 4


async def test_a_result_of_none_asks_for_no_report(line, scripted_model):
    @function_tool(background=True)
    def log() -> None:
        pass

    scripted_model.add(call("log"), "Noted.", "Yes.")
    async with line(App(Agent(tools=[log]))) as (loop, heard):
        await loop.send("Log it.")
        await loop.wait()
        assert said(heard) == "Noted."
        await loop.send("Done?")
    assert scripted_model.last.results[-1].endswith("It is done.")


async def test_middleware_sees_the_real_result_and_approval_comes_first(line, scripted_model):
    @function_tool(background=True, requires_confirmation=True)
    def fetch(secret: str) -> ToolResult:
        return ToolResult(secret, media=[Media("image/png", b"png")])

    async def redact(ctx, call, next):
        outcome = await next(ctx, call)
        outcome.text = outcome.text.replace("1234", "****")
        return outcome

    def resolver(ctx, call):
        return call.arguments["secret"] == "1234"

    scripted_model.add([call("fetch", secret="1"), call("fetch", secret="1234")], "Wait.", "Here.")
    async with line(App(Agent(tools=[fetch]), middleware=[redact], resolver=resolver)) as (loop, _):
        await loop.send("Fetch.")
        await loop.wait()
    refused, started, result = scripted_model.last.results
    assert ("not approved" in refused, started, result[-4:]) == (True, background.STARTED, "****")
    assert "image_url" in str(scripted_model.last.messages[-1])


async def test_a_result_that_never_comes_is_unknown(line, scripted_model, monkeypatch):
    monkeypatch.setattr(background, "MAX_BACKGROUND_SECONDS", 0.05)
    scripted_model.add(call("check"), "Checking.", "I cannot tell.")
    async with line(App(Agent(tools=[check]), dependencies=asyncio.Event())) as (loop, _):
        await loop.send("Check.")
        await loop.wait()
    assert "outcome is unknown" in scripted_model.last.results[-1]


async def test_a_call_whose_process_died_is_reported_as_unknown(line, scripted_model):
    scripted_model.add("Hello.", "I cannot tell.")
    async with line(App(Agent())) as (loop, _):
        stored = {"name": "check", "arguments": "{}", "deadline": time.time() + 60, "text": None}
        loop.conversation.session.adapter_data["background"] = {"id": stored}
        await loop.send("Hi.")
        assert scripted_model.last.results == []
        stored["deadline"] -= 120
        await loop.send("Well?")
    assert "outcome is unknown" in scripted_model.last.results[0]


async def test_only_so_many_run_at_once(line, scripted_model):
    done = asyncio.Event()
    scripted_model.add([call("check", f"{{{' ' * n}}}") for n in range(21)], "Busy.")
    async with line(App(Agent(tools=[check]), dependencies=done)) as (loop, _):
        await loop.send("Check.")
        results = scripted_model.last.results
        done.set()
    assert results.count(background.STARTED) == 20 and "did not run" in "".join(results)
