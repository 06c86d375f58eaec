"""A background result is reported only when the line is quiet."""

import asyncio

import pytest

from toolspan import RunContext, function_tool
from toolspan.runtime import silence
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import app_with, eventually

pytest.importorskip("smallestai")

from toolspan.runtime import playout


@function_tool(background=True)
async def check(ctx: RunContext) -> str:
    await ctx.dependencies.wait()
    return "Nine are left."


@pytest.fixture
async def checking(host, dial, monkeypatch):
    """A call on which the agent has begun to check, and whose audio plays until it is cut off."""
    monkeypatch.setattr(silence, "LULL_SECONDS", 0.01)
    monkeypatch.setattr(playout, "CHARACTERS_PER_SECOND", 0.01)
    done = asyncio.Event()
    port = await host(app_with(check, dependencies=done), call("check"), "Checking.")
    async with dial(port) as platform:
        assert await platform.say("Any tea?") == "Checking."
        done.set()
        yield platform


async def test_a_report_waits_for_the_audio_and_the_caller(checking, scripted_model):
    scripted_model.add("Nine left.")
    await asyncio.sleep(0.1)
    await checking.exchange("system.user.started_speaking")
    await checking.exchange("system.control.interrupt")
    await asyncio.sleep(0.1)
    assert len(scripted_model.requests) == 2
    await checking.post("system.user.stopped_speaking")
    assert checking.speech(await checking.until("agent.speak")) == "Nine left."


@pytest.mark.parametrize("is_announced", [True, False])
async def test_a_report_gives_way_to_the_caller(checking, scripted_model, is_announced):
    scripted_model.add(Step("Too late.", delay=30), "Yes, nine.")
    await checking.exchange("system.control.interrupt")
    await eventually(lambda: len(scripted_model.requests) == 3)
    if is_announced:
        await checking.exchange("system.user.started_speaking")
    assert await checking.say("Well?") == "Yes, nine."
    assert "agent.speak" not in [each["type"] for each in checking.received]
    assert "".join(scripted_model.last.results).count("Nine are left.") == 1


async def test_the_guess_starts_afresh_with_each_turn(checking, scripted_model, monkeypatch):
    monkeypatch.setattr(playout, "CHARACTERS_PER_SECOND", 1000)
    scripted_model.add(call("check"), "Checking again.", "Still nine.")
    await checking.say("Sure?")
    assert checking.speech(await checking.until("agent.speak")) == "Still nine."


async def test_audio_is_taken_to_end_by_itself(monkeypatch):
    monkeypatch.setattr(playout, "CHARACTERS_PER_SECOND", 1000)
    playing = []
    audio = playout.Playout(playing.append)
    audio.add("One. ")
    audio.add("Two.")
    await eventually(lambda: playing == [True, False])
