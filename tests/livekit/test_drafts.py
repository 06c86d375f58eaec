"""Preemptive generation: LiveKit asks the model before the caller has finished the line."""

import pytest

from toolspan import Agent, App, ToolFlag, function_tool, spoken_confirmation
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
