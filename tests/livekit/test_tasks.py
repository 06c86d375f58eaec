"""A task and a history limit on a call with timed audio."""

import asyncio

import pytest

from toolspan import Agent, App, Task, function_tool
from toolspan.testing import Step, call

pytest.importorskip("livekit.agents")


class GetCode(Task[int]):
    instructions = "Get the code."


class Desk(Agent):
    instructions = "Be the desk."

    @function_tool
    def pay(self) -> GetCode:
        return GetCode(then=self.charge)

    async def charge(self, answer: int | None) -> str:
        self.session.userdata.setdefault("log", []).append("charging")
        await self.session.dependencies.wait()
        self.session.userdata["log"].append(f"charged {answer}")
        return "Charged."


@pytest.fixture
def desk(scripted_model):
    """The app, what lets its `then` finish, and what `on_end` saw."""
    gate, ended = asyncio.Event(), []
    scripted_model.add(call("pay"), "Your code?")
    app = App(Desk, dependencies=gate, on_end=lambda ctx: ended.append(ctx.userdata.get("log")))
    return app, gate, ended


async def test_a_task_outlasts_interruptions(dial, desk, scripted_model, eventually):
    app, gate, ended = desk
    scripted_model.add(Step("Thanks.", [call("submit_get_code", answer=7)]), "All paid.")
    async with dial(app) as line:
        line.speaker.flowing.clear()
        line.speak("Pay.")
        await eventually(lambda: line.speaker.started)
        line.speak("Seven.")
        await eventually(lambda: line.speaker.started == 2 and line.session.userdata)
        line.speak("Did it work?")
        await eventually(lambda: line.speaker.endings == ["cut", "cut"])
        gate.set()
        line.speaker.flowing.set()
        await eventually(lambda: "All paid." in line.voice.spoken)
    last = scripted_model.last
    assert (last.instructions, last.results[-1]) == ("Be the desk.", "Charged.")
    assert (last.texts("user")[-1], ended) == ("Did it work?", [["charging", "charged 7"]])


@pytest.mark.parametrize("has_answered", [False, True])
async def test_a_hang_up_neither_starts_nor_stops_then(
    dial, desk, scripted_model, eventually, has_answered
):
    app, gate, ended = desk
    async with dial(app) as line:
        line.speak("Pay.")
        await eventually(lambda: line.speaker.started)
        if has_answered:
            scripted_model.add(call("submit_get_code", answer=7))
            line.speak("Seven.")
            await eventually(lambda: line.session.userdata)
        await line.session.aclose()
        gate.set()
    assert ended == [["charging", "charged 7"] if has_answered else None]
    assert line.voice.spoken == ["Your code?"]


async def test_a_task_with_a_realtime_model(dial, desk, realtime, scripted_model, eventually):
    (app, gate, ended), model = desk, realtime()
    gate.set()
    scripted_model.add(call("submit_get_code", answer=7), "All paid.")
    async with dial(app, llm=model, stt=None, turn_handling={}) as line:
        for said, answer in [("Pay.", "Your code?"), ("Seven.", "All paid.")]:
            await model.connection.hear(said)
            await eventually(lambda answer=answer: answer in line.voice.spoken)
            await line.quiet()
    prompts = [each.instructions for each in scripted_model.requests]
    assert prompts == ["Be the desk.", "Get the code.", "Get the code.", "Be the desk."]
    assert ended == [["charging", "charged 7"]]


async def test_a_history_limit_reaches_a_realtime_server(realtime, scripted_model):
    till = Agent("Be the till.", name="till", history_limit=0)
    app = App(Agent(tools=[function_tool(lambda: till, name="onward")]), agents=[till])
    scripted_model.add(call("onward"), "Till here.", "Yes.")
    async with app.chat("livekit", model=realtime()) as chat:
        await chat.send("My PIN is 1234.")
        await chat.send("Hello?")
    assert scripted_model.last.texts("user", "assistant", "tool") == ["Till here.", "Hello?"]


async def test_a_handoff_outlasts_a_caller_who_pauses_and_goes_on(dial, scripted_model, eventually):
    transcripts, till = [], Agent("Be the till.", name="till")

    async def onward() -> object:
        line.speak("And also")
        await eventually(lambda: transcripts and line.session.user_state == "listening")
        return till

    turns = {"turn_detection": "stt", "endpointing": {"min_delay": 60, "max_delay": 60}}
    turns["preemptive_generation"] = {"enabled": False}
    scripted_model.add(call("onward"), "Till here.")
    async with dial(App(Agent(tools=[onward]), agents=[till]), turn_handling=turns) as line:
        line.session.on("user_input_transcribed", transcripts.append)
        line.session.generate_reply(user_input="The till.")
        await eventually(lambda: transcripts)
        await asyncio.sleep(0.1)
        line.session.update_options(endpointing_opts={"min_delay": 0, "max_delay": 0})
        line.speak("a naan.")
        await eventually(lambda: line.voice.spoken)
    assert scripted_model.last.instructions == "Be the till."
    assert scripted_model.last.texts("user")[-1] == "And also a naan."
