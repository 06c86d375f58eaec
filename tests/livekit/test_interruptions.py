"""A caller who talks over timed audio."""

import asyncio
import random

import pytest

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing import Step, call

pytest.importorskip("livekit.agents")

MOMENTS = 200
AT_ONCE = 20


def clinic(bookings, *, farewell, options=None):
    desk = Agent("You are the payments desk.", name="desk", options=options)

    @function_tool(filler="One moment.")
    async def book(ctx: RunContext) -> object:
        bookings.append(ctx.session.id)
        await asyncio.sleep(0.05)
        return (desk, "Booked.") if farewell else desk

    return App(Agent("You take bookings.", name="front", tools=[book]), agents=[desk])


def books_unless_it_has(request):
    """A model that books again whenever the history does not show a booking."""
    if not request.results:
        return Step("Let me book that.", [call("book")])
    return "Desk here." if "payments" in request.instructions else "You are booked."


async def test_200_seeded_moments_of_a_booking_turn(dial, scripted_model, eventually):
    scripted_model.otherwise = books_unless_it_has
    chance, few = random.Random(7), asyncio.Semaphore(AT_ONCE)
    stages = set()

    async def interrupted_booking(number, stage, pause):
        bookings = []
        async with few, dial(clinic(bookings, farewell=number % 2)) as line:

            def heard():
                return [m.text_content for m in line.session.history.messages() if m.role == "user"]

            line.speak(f"Book me in, caller {number}.")
            # Counted from a stage of the turn, so that a slow machine reaches the late ones too.
            await eventually(lambda: heard() and line.speaker.started >= stage)
            await asyncio.sleep(pause)
            stages.add((bool(bookings), line.session.current_agent.id))
            if number % 4 < 2:
                await line.session.interrupt()
            else:
                line.speak("Wait a second.")
                await eventually(lambda: heard()[1:] or line.session.current_agent.id == "desk")
            await line.quiet()
            await line.session.run(user_input="Sorry, go on.")
            await line.session.run(user_input=f"Thanks, from {number}.")
            assert len(bookings) == 1
            assert line.session.current_agent.id == "desk"

    await asyncio.gather(
        *(
            interrupted_booking(number, chance.randrange(4), chance.uniform(0, 0.1))
            for number in range(MOMENTS)
        )
    )
    last = [each for each in scripted_model.requests if "Thanks" in each.texts("user")[-1]]
    assert len(last) == MOMENTS
    for request in last:
        assert request.results in (["Booked."], ["Transferred to desk."])
        assert request.instructions == "You are the payments desk."
    assert {(True, "front"), (True, "desk")} <= stages


@pytest.mark.parametrize("over", ["lead-in", "filler", "farewell"])
async def test_the_new_agent_answers_what_was_said_over_a_handoff(
    dial, devices, scripted_model, eventually, over
):
    scripted_model.otherwise = books_unless_it_has
    bookings, voice = [], devices.Voice()
    speeches = ["lead-in", "filler", "farewell"].index(over)
    app = clinic(bookings, farewell=True, options={"livekit": {"tts": voice}})
    async with dial(app) as line:

        def stall(event):
            if line.speaker.started == speeches + 1:
                line.speaker.flowing.clear()

        line.speaker.on("playback_started", stall)
        line.speak("Book me in.")
        await eventually(lambda: bookings and line.speaker.started > speeches)
        line.speak("Can I pay by card?")
        await eventually(lambda: "cut" in line.speaker.endings)
        line.speaker.flowing.set()
        await eventually(lambda: voice.spoken)
        await line.quiet()
    assert (voice.spoken, len(bookings)) == (["Desk here."], 1)
    assert scripted_model.last.texts("user") == ["Book me in.", "Can I pay by card?"]
    assert scripted_model.last.results == ["Booked."]


async def test_a_handoff_that_outlasts_the_interruption_still_happens(
    dial, scripted_model, eventually
):
    started, release = asyncio.Event(), asyncio.Event()
    desk = Agent("You are the payments desk.", name="desk")

    async def look_up() -> tuple[Agent, str]:
        started.set()
        await release.wait()
        return desk, "Found it."

    scripted_model.add(call("look_up"), "Still looking.", "Desk here.")
    async with dial(App(Agent(tools=[look_up]), agents=[desk])) as line:
        line.speak("Find my bill.")
        await started.wait()
        line.speak("Hello?")
        await eventually(lambda: line.speaker.endings)
        assert "still running" in scripted_model.last.results[0]
        release.set()
        await eventually(lambda: line.session.current_agent.id == "desk")
        await line.quiet()
        await line.session.run(user_input="And now?")
    assert scripted_model.last.results == ["Found it."]
    assert scripted_model.last.instructions == "You are the payments desk."


async def test_talking_over_the_greeting_gets_one_answer(dial, scripted_model, eventually):
    class Desk(Agent):
        async def on_enter(self):
            line.speaker.flowing.clear()
            self.session.say("Welcome to the payments desk.")

    def to_desk() -> Desk:
        return Desk()

    scripted_model.add(call("to_desk"), "By card, yes.")
    async with dial(App(Agent(tools=[to_desk]))) as line:
        line.speak("Payments, please.")
        await eventually(lambda: line.speaker.started)
        line.speak("Can I pay by card?")
        await eventually(lambda: line.speaker.endings)
        line.speaker.flowing.set()
        await eventually(lambda: "By card, yes." in line.voice.spoken)
        await line.quiet()
    assert len(scripted_model.requests) == 2
    assert scripted_model.last.texts("user")[-1] == "Can I pay by card?"


async def test_typing_over_a_farewell_gets_one_answer(dial, scripted_model, eventually):
    scripted_model.otherwise = books_unless_it_has
    async with dial(clinic([], farewell=True)) as line:
        line.speaker.on(
            "playback_started", lambda _: line.speaker.started == 3 and line.speaker.flowing.clear()
        )
        line.speak("Book me in.")
        await eventually(lambda: line.speaker.started == 3)
        line.session.interrupt()
        line.session.generate_reply(user_input="Can I pay by card?")
        line.speaker.flowing.set()
        await line.quiet()
        assert line.session.current_agent.id == "desk"
    assert line.voice.spoken.count("Desk here.") == 1


@pytest.mark.parametrize("seconds", [0, 0.2])
async def test_a_turn_that_does_not_wait_for_the_interruption_still_sees_the_call(
    dial, scripted_model, eventually, seconds
):
    bookings = []

    async def book() -> str:
        bookings.append(1)
        await asyncio.sleep(seconds)
        return "Booked."

    scripted_model.otherwise = books_unless_it_has
    async with dial(App(Agent(tools=[book]))) as line:
        line.speaker.flowing.clear()
        line.speak("Book me in.")
        await eventually(lambda: bookings and line.speaker.started)
        await asyncio.sleep(0.05)
        line.session.interrupt()
        line.session.generate_reply(user_input="Did you get that?")
        line.speaker.flowing.set()
        await line.quiet()
    assert (bookings, scripted_model.last.results) == ([1], ["Booked."])


@pytest.mark.parametrize("during", ["on_exit", "LiveKit's drain", "on_enter"])
async def test_what_is_said_while_agents_change_is_answered_once(
    dial, scripted_model, eventually, during
):
    async def speak_if(moment):
        if moment == during and not heard:
            line.session.once("user_input_transcribed", heard.append)
            line.speak("No, cancel that.")
            await eventually(lambda: heard)
            await asyncio.sleep(0.1)  # For LiveKit to end the turn.

    async def last_words():
        await speak_if("LiveKit's drain")
        yield ""

    def update_agent_slowly(agent):
        line.session.say(last_words(), add_to_chat_ctx=False)
        update_agent(agent)

    class Desk(Agent):
        instructions = "Bill."

        async def on_enter(self):
            await speak_if("on_enter")

    class Front(Agent):
        async def on_exit(self):
            await speak_if("on_exit")

        @function_tool
        def to_desk(self) -> Desk:
            return Desk()

    heard = []
    scripted_model.add(call("to_desk"), "Cancelled.")
    async with dial(App(Front)) as line:
        update_agent, line.session.update_agent = line.session.update_agent, update_agent_slowly
        line.speak("Billing, please.")
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
    assert (line.voice.spoken, scripted_model.last.instructions) == (["Cancelled."], "Bill.")
    assert scripted_model.last.texts("user") == ["Billing, please.", "No, cancel that."]


async def test_an_interrupted_result_reaches_a_reply_that_no_line_asked_for(dial, scripted_model):
    bookings = []

    async def book() -> str:
        bookings.append(1)
        line.session.interrupt()
        await asyncio.sleep(0.2)
        return "Booked."

    scripted_model.otherwise = books_unless_it_has
    async with dial(App(Agent(tools=[book]))) as line:
        await line.session.run(user_input="Book me in.")
        await line.session.generate_reply()
    assert (bookings, scripted_model.last.results) == ([1], ["Booked."])


async def test_a_result_that_comes_beside_a_late_handoff_is_answered(
    dial, scripted_model, eventually
):
    desk, release = Agent("Desk.", name="desk"), asyncio.Event()

    async def look_up() -> object:
        line.session.interrupt()
        await release.wait()
        return desk

    async def hours() -> str:
        release.set()
        await asyncio.sleep(0.05)
        return "Nine."

    scripted_model.add(call("look_up"), call("hours"), "At nine.")
    async with dial(App(Agent(tools=[look_up, hours]), agents=[desk])) as line:
        await line.session.run(user_input="Find my bill.")
        await line.session.run(user_input="When do you open?")
    assert (line.voice.spoken, scripted_model.last.instructions) == (["At nine."], "Desk.")


@pytest.mark.parametrize("during", ["farewell", "exit front", "enter desk"])
async def test_a_hang_up_during_a_handoff_runs_each_hook_once(
    dial, scripted_model, eventually, during
):
    events = []

    class Noting(Agent):
        async def note(self, event):
            events.append(event)
            if event == during:
                line.speaker.flowing.clear()
                await self.session.say("A long speech.")

        async def on_enter(self):
            await self.note(f"enter {self.name}")

        async def on_exit(self):
            await self.note(f"exit {self.name}")

    class Desk(Noting):
        pass

    class Front(Noting):
        @function_tool
        async def to_desk(self) -> tuple[Desk, str]:
            if during == "farewell":
                line.speaker.flowing.clear()
            return Desk(), "Say bye."

    scripted_model.add(call("to_desk"), "Bye.")
    async with dial(App(Front, on_end=lambda _: events.append("end"))) as line:
        line.speak("The desk.")
        await eventually(lambda: line.speaker.started == 1 + (during != "farewell"))
        await line.session.runtime.close()
    desk = ["enter desk", "exit desk"] if "enter desk" in events else []
    assert events == ["enter front", "exit front", *desk, "end"]


async def test_no_line_is_lost_in_40_seeded_calls_full_of_talk(dial, scripted_model, eventually):
    scripted_model.otherwise = books_unless_it_has
    few = asyncio.Semaphore(AT_ONCE)

    async def talk_over_everything(chance):
        events, said = [], [f"line{number}" for number in range(chance.randrange(2, 7))]

        async def take_a_while(event):
            events.append(event)
            await asyncio.sleep(chance.choice([0, 0.01, 0.2]))

        class Desk(Agent):
            instructions = "You are the payments desk."

            async def on_enter(self):
                await take_a_while("enter")
                await self.session.say("Welcome.")

        class Front(Agent):
            async def on_exit(self):
                await take_a_while("exit")

            @function_tool(filler="One moment.")
            async def book(self) -> Desk:
                await take_a_while("book")
                return chance.choice([Desk(), (Desk(), "Booked.")])

        async with few, dial(App(Front)) as line:
            messages = line.session.history.messages

            def heard():
                return " ".join(m.text_content for m in messages() if m.role == "user").split()

            for text in said:
                if chance.random() < 0.3:
                    line.speak("A draft...")
                await asyncio.sleep(chance.uniform(0, 0.4))
                line.speak(text)
            await eventually(lambda: said[-1] in heard())
            await line.quiet()
            assert (heard(), events) == (said, ["book", "exit", "enter"])
            assert messages()[-1].text_content == "Desk here."

    await asyncio.gather(*(talk_over_everything(random.Random(seed)) for seed in range(40)))


async def test_a_result_that_outlives_the_next_answer_is_reported(
    dial, scripted_model, eventually, monkeypatch
):
    monkeypatch.setattr("toolspan.runtime.interruptions.CATCH_UP_SECONDS", 0.01)
    monkeypatch.setattr("toolspan.runtime.silence.LULL_SECONDS", 0.01)
    has_started, may_end = asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        has_started.set()
        await may_end.wait()
        return "Paid."

    scripted_model.add(call("pay"), "Not yet.", "Now it has.")
    async with dial(App(Agent(tools=[pay]))) as line:
        line.speak("Pay.")
        await has_started.wait()
        line.speak("Has it gone through?")
        await eventually(lambda: line.voice.spoken)
        may_end.set()
        await eventually(lambda: "Now it has." in line.voice.spoken)
    assert scripted_model.last.texts("tool") == ["Paid."]
