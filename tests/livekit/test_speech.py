"""Speech that takes time to play, and a caller who is heard through an STT."""

import asyncio

import pytest

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing import Step, call

pytest.importorskip("livekit.agents")

from livekit.agents import APIError
from livekit.agents.beta.workflows import GetEmailTask
from livekit.agents.llm import ChatContext
from livekit.agents.testing import fake_job_context


@pytest.mark.parametrize("hold", ["say", "generate_reply"])
async def test_wait_for_playout_covers_the_lead_in_and_the_hold_message(dial, scripted_model, hold):
    async def pay(ctx: RunContext) -> list[str]:
        if hold == "say":
            ctx.session.say("Please hold.")
        else:
            ctx.session.generate_reply(instructions="Ask them to hold.")
        await ctx.wait_for_playout()
        return line.speaker.endings

    holding = ["Please hold."] * (hold == "generate_reply")
    scripted_model.add(Step("Certainly.", [call("pay")]), *holding, "Paid.")
    async with dial(App(Agent(tools=[pay]))) as line:
        await line.session.run(user_input="Pay.")
    assert scripted_model.last.results == ['["played","played"]']
    assert line.voice.spoken == ["Certainly.", "Please hold.", "Paid."]


async def test_filler_plays_while_the_tool_runs(dial, scripted_model, eventually):
    @function_tool(filler="One moment.")
    async def look() -> str:
        await eventually(lambda: line.speaker.endings)
        return "Nine."

    scripted_model.add(call("look"), "At nine.")
    async with dial(App(Agent(tools=[look]))) as line:
        await line.session.run(user_input="When?")
    assert line.voice.spoken == ["One moment.", "At nine."]
    assert scripted_model.last.messages[-1]["role"] == "tool"


async def test_protection_covers_the_filler_and_the_reply(dial, scripted_model, eventually):
    @function_tool(filler="Charging the card.")
    def pay(ctx: RunContext) -> bool:
        ctx.disallow_interruptions()
        protected.append(True)
        ctx.wait_for_playout()
        return ctx.speech_handle.interrupted

    protected = []
    scripted_model.add(call("pay"), "Paid.")
    async with dial(App(Agent(tools=[pay]))) as line:
        line.speaker.flowing.clear()
        line.speak("Pay.")
        await eventually(lambda: protected and line.speaker.started)
        with pytest.raises(RuntimeError, match="does not allow interruptions"):
            line.session.interrupt()
        line.speaker.flowing.set()
        await line.quiet()
    assert line.speaker.endings == ["played", "played"]
    assert scripted_model.last.results == ["false"]


async def test_disallowing_too_late_does_not_stop_the_tool(dial, scripted_model):
    async def pay(ctx: RunContext) -> str:
        line.session.interrupt()
        ctx.disallow_interruptions()
        return "Paid."

    scripted_model.add(call("pay"), "Yes.")
    async with dial(App(Agent(tools=[pay]))) as line:
        await line.session.run(user_input="Pay.")
        await line.session.run(user_input="Did it work?")
    assert scripted_model.last.results == ["Paid."]


async def test_a_protected_call_is_answered_after_the_caller_spoke_meanwhile(
    dial, scripted_model, eventually
):
    async def pay(ctx: RunContext) -> str:
        ctx.disallow_interruptions()
        line.speak("Hello?")
        await eventually(lambda: line.speaker.endings)
        return "Paid."

    scripted_model.add(call("pay"), "Still here.", "It went through.")
    async with dial(App(Agent(tools=[pay]))) as line:
        await line.session.run(user_input="Pay.")
    assert "in progress" in scripted_model.requests[1].results[0]
    assert line.voice.spoken == ["Still here.", "It went through."]


async def test_end_waits_for_the_goodbye(dial, scripted_model, eventually):
    def hang_up(ctx: RunContext) -> str:
        ctx.session.end()
        return "Say goodbye."

    ended = []
    app = App(Agent(tools=[hang_up]), on_end=lambda ctx: ended.append(list(line.speaker.endings)))
    scripted_model.add(call("hang_up"), "Goodbye, and thank you for calling.")
    async with dial(app) as line:
        line.speak("Bye.")
        await eventually(lambda: ended)
    assert ended == [["played"]]


async def test_a_tool_outlives_the_caller_and_may_still_speak(dial, scripted_model, eventually):
    events = []

    async def pay(ctx: RunContext) -> str:
        events.append("charging")
        await eventually(lambda: "closed" in events)
        await ctx.session.say("Charged.")
        events.append("charged")
        return "Paid."

    scripted_model.add(call("pay"))
    async with dial(App(Agent(tools=[pay]), on_end=lambda ctx: events.append("end"))) as line:
        line.session.on("close", lambda event: events.append("closed"))
        line.speak("Pay.")
        await eventually(lambda: events)
    assert events == ["charging", "closed", "charged", "end"]


async def test_each_agent_speaks_in_its_own_voice(dial, devices, scripted_model):
    voice = devices.Voice()

    class Billing(Agent):
        options = {"livekit": {"tts": lambda: voice}}

        async def on_enter(self):
            await self.session.say("Billing.")

    class Front(Agent):
        @function_tool
        def to_billing(self) -> tuple[Billing, str]:
            return Billing(), "Say that billing is next."

        async def on_exit(self):
            await self.session.say("Bye for now.")

    scripted_model.add(call("to_billing"), "Putting you through.", "How can I help?")
    async with dial(App(Front)) as line:
        result = await line.session.run(user_input="My bill.")
        result.expect.contains_agent_handoff()
        assert line.session.current_agent.id == "billing"
    assert line.voice.spoken == ["Putting you through.", "Bye for now."]
    assert voice.spoken == ["Billing.", "How can I help?"]


@pytest.mark.parametrize("ticks", [0, 1, 2, 3, 20])
async def test_the_first_answer_waits_for_on_start_even_if_that_speaks(scripted_model, ticks):
    asked = asyncio.Event()

    async def load(ctx: RunContext) -> None:
        await asked.wait()
        for _ in range(ticks):
            await asyncio.sleep(0)
        await ctx.session.say("Found you.")
        ctx.userdata["name"] = "Ada"

    app = App(Agent(lambda ctx: f"Help {ctx.userdata['name']}."), on_start=load)
    scripted_model.add("Hello.")
    with fake_job_context() as job:
        await app.build("livekit", model=scripted_model.model).jobs.run(job)
        asked.set()
        await job.primary_session.run(user_input="Hi.")
        await job.primary_session.runtime.close()
    assert scripted_model.last.instructions == "Help Ada."


async def test_the_call_survives_an_outage_with_an_apology(dial, scripted_model):
    scripted_model.add(*[Step(status=401)] * 5, "Back again.")
    async with dial(App(Agent()), apology="Sorry.") as line:
        for _ in range(6):
            await line.session.run(user_input="Hello?")
    assert line.voice.spoken == [*["Sorry."] * 5, "Back again."]


async def test_a_caller_who_is_turned_away_gets_no_answer(scripted_model, eventually):
    ended = []

    async def refuse(ctx: RunContext) -> None:
        await eventually(lambda: ctx.session.history)
        ctx.session.say("We are closed.")
        ctx.session.end()

    app = App(Agent(), on_start=refuse, on_end=ended.append)
    with fake_job_context() as job:
        await app.build("livekit", model=scripted_model.model).jobs.run(job)
        job.primary_session.generate_reply(user_input="Pay.")
        await eventually(lambda: ended)
    said = [each.text_content for each in job.primary_session.history.messages()]
    assert (said, scripted_model.requests) == (["Pay.", "We are closed."], [])


async def test_a_hung_tool_that_forbids_interruptions_does_not_keep_the_call(dial, scripted_model):
    started, release, ended = asyncio.Event(), asyncio.Event(), []

    async def hang(ctx: RunContext) -> None:
        ctx.disallow_interruptions()
        started.set()
        await release.wait()

    scripted_model.add(call("hang"))
    async with dial(App(Agent(tools=[hang]), on_end=ended.append, end_timeout=0.1)) as line:
        line.speak("Go.")
        await started.wait()
    assert len(ended) == 1
    release.set()


async def test_drafts_that_fail_do_not_end_the_call(dial, scripted_model):
    scripted_model.otherwise = Step(status=429, retry_after=60)
    async with dial(App(Agent()), apology="Sorry.") as line:
        closed = []
        line.session.on("close", closed.append)
        for _ in range(5):
            with pytest.raises(APIError):
                await line.session.llm.chat(chat_ctx=ChatContext()).collect()
        scripted_model.otherwise = "Back again."
        await line.session.run(user_input="Hello?")
        assert (line.voice.spoken, closed) == (["Back again."], [])


async def test_a_failure_inside_a_workflow_gets_an_apology(dial, scripted_model, eventually):
    async def sign_up() -> str:
        return (await GetEmailTask()).email_address

    scripted_model.add(call("sign_up"), "Your address?", Step(status=401))
    async with dial(App(Agent(tools=[sign_up]), end_timeout=1), apology="Sorry.") as line:
        await line.session.run(user_input="Sign me up.")
        line.session.generate_reply(user_input="It is ada at example.")
        await eventually(lambda: "Sorry." in line.voice.spoken)
        assert line.voice.spoken == ["Your address?", "Sorry."]
