"""Background results and a silent caller, with timed audio."""

import asyncio

import pytest

from toolspan import Agent, App, Idle, RunContext, function_tool
from toolspan.runtime import silence
from toolspan.testing import call

pytest.importorskip("livekit.agents")

LULL = 0.05
BY_THE_SERVER = {"stt": None, "turn_handling": {}}
PATIENT = {"turn_detection": "stt", "endpointing": {"min_delay": 60, "max_delay": 60}}


@pytest.fixture(autouse=True)
def short_lull(monkeypatch):
    monkeypatch.setattr(silence, "LULL_SECONDS", LULL)


async def several_lulls():
    await asyncio.sleep(LULL * 5)


class Kitchen:
    """A background tool that ends when the test says."""

    def __init__(self):
        ready = self._ready = asyncio.Event()

        @function_tool(background=True)
        async def check() -> str:
            await ready.wait()
            return "Ten minutes."

        self.check = check

    async def finish(self, line):
        self._ready.set()
        await line.session.runtime.conversation.background.until_finished()


@pytest.fixture
def kitchen(scripted_model):
    scripted_model.add(call("check"), "Checking.")
    return Kitchen()


@pytest.fixture
def hears(eventually):
    """Waits until the agent has said this and stopped."""

    async def wait(line, text):
        await eventually(lambda: text in line.voice.spoken)
        await line.quiet()

    return wait


def times_told(model):
    return [sum("Ten minutes." in each for each in request.results) for request in model.requests]


async def test_a_result_waits_until_the_agent_has_finished(
    dial, kitchen, scripted_model, eventually, hears
):
    scripted_model.add("It takes ten.")
    async with dial(App(Agent(tools=[kitchen.check]))) as line:
        line.speaker.flowing.clear()
        line.speak("How long?")
        await eventually(lambda: line.speaker.started)
        await kitchen.finish(line)
        await several_lulls()
        assert times_told(scripted_model) == [0, 0]
        line.speaker.flowing.set()
        await hears(line, "It takes ten.")
        await several_lulls()
    assert (times_told(scripted_model), line.speaker.endings) == ([0, 0, 1], ["played"] * 2)


@pytest.mark.parametrize("is_drafted", [True, False])
async def test_a_result_that_comes_while_the_caller_speaks_is_in_the_answer(
    dial, kitchen, scripted_model, eventually, hears, is_drafted
):
    scripted_model.add(*["A stale draft."] * is_drafted, "Yes, and it takes ten.")
    async with dial(App(Agent(tools=[kitchen.check]))) as line:
        line.speak("How long?")
        await hears(line, "Checking.")
        line.speak("Is it hot?..." if is_drafted else "...")
        await eventually(lambda: line.session.user_state == "speaking")
        await eventually(lambda: len(scripted_model.requests) == 2 + is_drafted)
        await kitchen.finish(line)
        await several_lulls()
        assert line.voice.spoken == ["Checking."]
        line.speak("Is it hot?")
        await hears(line, "Yes, and it takes ten.")
        await several_lulls()
    assert line.voice.spoken == ["Checking.", "Yes, and it takes ten."]
    assert times_told(scripted_model) == [0, 0, *[0] * is_drafted, 1]


async def test_a_pause_in_mid_sentence_is_no_lull(dial, kitchen, scripted_model, eventually, hears):
    scripted_model.add("It takes ten.")
    turns = PATIENT | {"preemptive_generation": {"enabled": False}}
    async with dial(App(Agent(tools=[kitchen.check])), turn_handling=turns) as line:
        await line.session.run(user_input="How long?")
        transcripts = []
        line.session.on("user_input_transcribed", transcripts.append)
        line.speak("And also")
        await eventually(lambda: transcripts and line.session.user_state == "listening")
        await kitchen.finish(line)
        await several_lulls()
        line.session.update_options(endpointing_opts={"min_delay": 0, "max_delay": 0})
        assert line.voice.spoken == ["Checking."]
        line.speak("a naan.")
        await hears(line, "It takes ten.")
    assert scripted_model.last.texts("user")[-1] == "And also a naan."
    assert times_told(scripted_model) == [0, 0, 1]


@pytest.mark.parametrize("hook", ["on_exit", "on_enter"])
async def test_a_result_that_comes_during_a_handoff_reaches_the_next_agent(
    dial, kitchen, scripted_model, hears, hook
):
    async def take_a_while(name):
        if name == hook and not line.session.runtime.hung_up.done():
            await kitchen.finish(line)
            await several_lulls()

    class Till(Agent):
        history_limit = 0

        async def on_enter(self):
            await take_a_while("on_enter")

    class Front(Agent):
        async def on_exit(self):
            await take_a_while("on_exit")

    tools = [kitchen.check, function_tool(lambda: Till(), name="pay")]
    app = App(lambda: Front(tools=tools), agents=[Till])
    scripted_model.add(call("pay"), "Till here, it takes ten.")
    async with dial(app) as line:
        line.speak("How long?")
        await hears(line, "Checking.")
        line.speak("I will pay.")
        await hears(line, "Till here, it takes ten.")
        await several_lulls()
    assert times_told(scripted_model) == [0, 0, 0, 1]
    assert scripted_model.last.texts("user") == []


async def test_a_realtime_model_reports_a_result(dial, realtime, kitchen, scripted_model, hears):
    model = realtime()
    scripted_model.add("It takes ten.")
    async with dial(App(Agent(tools=[kitchen.check])), llm=model, **BY_THE_SERVER) as line:
        await model.connection.hear("How long?")
        await hears(line, "Checking.")
        await kitchen.finish(line)
        await hears(line, "It takes ten.")
        await several_lulls()
    assert times_told(scripted_model) == [0, 0, 1]


async def test_a_result_too_late_for_a_realtime_answer_follows_it(
    dial, realtime, kitchen, scripted_model, hears
):
    from livekit.agents import llm

    model = realtime()
    scripted_model.add("It is hot.", "It takes ten.")
    async with dial(App(Agent(tools=[kitchen.check])), llm=model, **BY_THE_SERVER) as line:
        await model.connection.hear("How long?")
        await hears(line, "Checking.")
        model.connection.emit("input_speech_started", llm.InputSpeechStartedEvent())
        await kitchen.finish(line)
        await several_lulls()
        await model.connection.hear("Is it hot?")
        await hears(line, "It takes ten.")
        await several_lulls()
    assert line.voice.spoken == ["Checking.", "It is hot.", "It takes ten."]
    assert times_told(scripted_model) == [0, 0, 0, 1]


async def test_a_model_whose_history_is_fixed_waits_for_the_result(realtime, scripted_model):
    @function_tool(background=True)
    def check(ctx: RunContext) -> str:
        return f"Can speak up: {ctx.session.can('speak_up')}."

    scripted_model.add(call("check"), "Right.")
    model = realtime(mutable_chat_context=False)
    async with App(Agent(tools=[check])).chat("livekit", model=model) as chat:
        await chat.send("How long?")
    assert scripted_model.last.results == ["Can speak up: False."]


def idle_app(reasons, *tools):
    idle = Idle(after=LULL * 2, instructions="Ask if they are there.", hang_up_after=LULL * 2)
    return App(Agent(tools=tools), idle=idle, on_end=lambda c: reasons.append(c.session.end_reason))


@pytest.mark.parametrize("is_realtime", [False, True])
async def test_a_silent_caller_hears_the_whole_nudge_and_is_then_hung_up_on(
    dial, realtime, scripted_model, eventually, is_realtime
):
    reasons, settings = [], {"llm": realtime(), **BY_THE_SERVER} if is_realtime else {}
    scripted_model.add("Still there?")
    async with dial(idle_app(reasons), **settings) as line:
        line.speaker.flowing.clear()
        await eventually(lambda: line.speaker.started)
        await several_lulls()
        assert reasons == []
        line.speaker.flowing.set()
        await eventually(lambda: reasons)
    assert (reasons, line.speaker.endings) == (["idle"], ["played"])
    assert "Ask if they are there." in str(scripted_model.last.messages)


async def test_a_caller_who_speaks_or_waits_for_a_tool_is_not_idle(
    dial, scripted_model, eventually, hears
):
    reasons, paying, paid = [], asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        paying.set()
        await paid.wait()
        return "Paid."

    scripted_model.add(call("pay"), "Still there?")
    async with dial(idle_app(reasons, pay)) as line:
        clock = line.session.runtime.conversation.silence
        clock.set_busy("test", True)  # Or a slow machine would nudge before the caller begins.
        line.speak("...")
        await eventually(lambda: line.session.user_state == "speaking")
        clock.set_busy("test", False)
        await several_lulls()
        line.speak("Pay.")
        await paying.wait()
        await line.session.interrupt()
        await several_lulls()
        assert (line.voice.spoken, reasons) == ([], [])
        paid.set()
        await hears(line, "Still there?")
    assert scripted_model.last.results == ["Paid."]
