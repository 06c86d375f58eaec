"""Preemptive generation: LiveKit asks the model before the caller has finished the line."""

import asyncio

import pytest

from toolspan import Agent, App, Model, RunContext, ToolFlag, function_tool, spoken_confirmation
from toolspan.testing import Step, call

pytest.importorskip("livekit.agents")


async def test_a_draft_that_holds_is_the_only_request(either, scripted_model, eventually):
    scripted_model.add("At nine.")
    async with either() as line:
        line.speak("When do you open?...")
        await eventually(lambda: scripted_model.requests)
        assert line.voice.spoken == []
        line.speak("When do you open?")
        await eventually(lambda: line.voice.spoken)
    assert (line.voice.spoken, len(scripted_model.requests)) == (["At nine."], 1)


@pytest.mark.parametrize(("finished", "payments"), [("Yes", 1), ("Yes, wait, no.", 0)])
async def test_a_draft_approves_nothing(dial, scripted_model, eventually, finished, payments):
    paid = []
    pay = function_tool(lambda: paid.append(1) or "Paid.", name="pay", requires_confirmation=True)
    scripted_model.add(call("pay"), "Shall I?", call("pay"), "Right.")
    async with dial(App(Agent(tools=[pay]), resolver=spoken_confirmation())) as line:
        await line.session.run(user_input="Pay.")
        await line.quiet()
        line.speak("Yes...")
        await eventually(lambda: len(scripted_model.requests) == 3)
        assert (paid, line.session.runtime.live.turn) == ([], 1)
        line.speak(finished)
        await eventually(lambda: "Right." in line.voice.spoken)
        assert (len(paid), line.session.runtime.live.turn) == (payments, 2)


async def test_a_draft_runs_no_hook_and_changes_no_state(dial, scripted_model, eventually):
    hooks = []

    class Front(Agent):
        def on_exit(self):
            hooks.append("exit")

        @function_tool
        def onward(self) -> object:
            self.session.userdata["left"] = True
            return self.session.agents["desk"]

    scripted_model.add(call("onward"), "Fine.")
    async with dial(App(Front, agents=[Agent(name="desk")])) as line:
        line.speak("The desk...")
        await eventually(lambda: scripted_model.requests)
        line.speak("The desk can wait.")
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
        assert (hooks, line.session.userdata, line.session.current_agent.id) == ([], {}, "front")
    assert scripted_model.last.texts("user") == ["The desk can wait."]


async def test_a_draft_is_offered_the_tools_of_the_coming_turn(dial, scripted_model, eventually):
    confirm = function_tool(lambda: "Done.", name="confirm", flags=ToolFlag.IGNORE_ON_ENTER)
    scripted_model.add(call("confirm"), "Right.")
    async with dial(App(Agent(tools=[confirm]))) as line:
        line.speak("Yes...")
        await eventually(lambda: scripted_model.requests)
        line.speak("Yes")
        await eventually(lambda: line.voice.spoken)
    assert list(scripted_model.requests[0].tools) == ["confirm"]
    assert scripted_model.last.results == ["Done."]


async def test_a_draft_that_fails_gets_no_apology(dial, scripted_model, eventually):
    scripted_model.add(Step(status=400), "At nine.")
    async with dial(App(Agent())) as line:
        errors = []
        line.session.on("error", errors.append)
        line.speak("When...")
        await eventually(lambda: errors)
        line.speak("When do you open?")
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
    assert line.voice.spoken == ["At nine."]


@pytest.mark.parametrize("holds", [True, False])
async def test_a_draft_starts_its_filler_and_read_only_once_it_holds(
    dial, paced_endpoint, eventually, holds
):
    looked, named, may_end = [], asyncio.Event(), asyncio.Event()

    @function_tool(read_only=True, filler="Let me look.")
    async def look(ctx: RunContext) -> str:
        looked.append((ctx.session.turn, ctx.native.function_call.name))
        await ctx.wait_for_playout()
        return "Found."

    async def calls(reader):
        yield {"tool_calls": [{"index": 0, "function": {"name": "look", "arguments": "{}"}}]}
        named.set()
        await may_end.wait()

    async def answers(reader):
        yield {"content": "Right."}

    paced_endpoint.replies += [calls, answers]
    async with dial(App(Agent(tools=[look])), model=Model("a", paced_endpoint.url)) as line:
        line.speak("Look...")
        await named.wait()
        await asyncio.sleep(0.1)
        assert (looked, line.voice.spoken) == ([], [])
        line.speak("Look" if holds else "Look, never mind.")
        await eventually(lambda: line.speaker.started and (looked or not holds))
        may_end.set()
        await eventually(lambda: "Right." in line.voice.spoken)
    assert looked == [(1, "look")] * holds
    assert line.voice.spoken == ["Let me look."] * holds + ["Right."]


async def test_a_draft_follows_a_handoff_and_its_greeting(dial, scripted_model, eventually):
    class Desk(Agent):
        def on_enter(self):
            self.session.generate_reply(instructions="Greet.")

    def onward() -> Desk:
        return Desk()

    scripted_model.add(call("onward"), "Desk here.", "At nine.")
    async with dial(App(Agent(tools=[onward]))) as line:
        line.speak("The desk.")
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
        line.speak("When?...")
        await eventually(lambda: len(scripted_model.requests) == 3)
        line.speak("When?")
        await eventually(lambda: "At nine." in line.voice.spoken)
    assert "Greet." not in str(scripted_model.last.messages)


async def test_talking_over_a_drafts_filler_stops_the_turn(dial, scripted_model, eventually):
    may_end = asyncio.Event()

    @function_tool(filler="One moment.")
    async def pay() -> str:
        await may_end.wait()
        return "Paid."

    scripted_model.add(call("pay"), "It did.")
    async with dial(App(Agent(tools=[pay]))) as line:
        answered = []
        line.session.on("metrics_collected", answered.append)
        line.speaker.flowing.clear()
        line.speak("Pay...")
        await eventually(lambda: answered)
        line.speak("Pay")
        await eventually(lambda: line.speaker.started)
        line.session.current_speech.interrupt()
        line.speaker.flowing.set()
        may_end.set()
        await line.quiet()
        assert len(scripted_model.requests) == 1
        line.speak("Did it go through?")
        await eventually(lambda: "It did." in line.voice.spoken)
    assert scripted_model.last.texts("tool") == ["Paid."]
