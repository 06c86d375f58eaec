import asyncio
import random
from types import SimpleNamespace

import pytest

from toolspan import Agent, App, RunContext, function_tool, spoken_confirmation
from toolspan.adapter.helpers import as_correction
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import app_with, eventually

pytest.importorskip("smallestai")

STAGES = ["sent", "asked", "booking", "booked", "handed off", "confirming"]


async def test_200_interrupted_bookings(scripted_model):
    """Each call is cut at a seeded distance from a seeded stage, however busy the machine is."""
    reached = {(str(seed), stage): asyncio.Event() for seed in range(200) for stage in STAGES}
    bookings, histories = [], {}
    loop, at_a_time = asyncio.get_running_loop(), asyncio.Semaphore(25)

    class Aftercare(Agent):
        instructions = "Confirm."

        async def on_enter(self):
            reached[self.session.user_id, "handed off"].set()

    async def book(ctx: RunContext) -> tuple[Aftercare, str]:
        reached[ctx.session.user_id, "booking"].set()
        await asyncio.sleep(0.02)
        bookings.append(ctx.session.user_id)
        reached[ctx.session.user_id, "booked"].set()
        return Aftercare(), "Booked."

    def model(request):
        """It books whenever the history shows no booking, as a real one would."""
        seed = request.texts("user")[0]
        if "Thanks." in request.texts("user"):
            histories[seed] = request.results
        stage = "confirming" if request.instructions == "Confirm." else "asked"
        loop.call_soon_threadsafe(reached[seed, stage].set)
        if request.results:
            return Step("That is all set.", delay=0.01)
        return Step("One moment.", [call("book")], delay=0.01)

    async def converse(seed):
        chance = random.Random(seed)
        async with at_a_time, app.chat("smallest", user_id=seed) as chat:
            turn = asyncio.create_task(chat.send(seed))
            reached[seed, "sent"].set()
            await reached[seed, chance.choice(STAGES)].wait()
            for _ in range(chance.randrange(1, 12)):
                await asyncio.sleep(0)
            await asyncio.sleep(chance.choice([0, chance.uniform(0, 0.03)]))
            await chat.interrupt()
            first = await turn
            assert (await chat.send("Is it booked?")).text.endswith("That is all set.")
            await reached[seed, "handed off"].wait()
            await chat.send("Thanks.")
            assert (chat.agent, histories[seed]) == ("aftercare", ["Booked."])
            return first.text

    app = App(Agent("Book.", tools=[book]), model=scripted_model.model)
    scripted_model.otherwise = model
    seeds = [str(seed) for seed in range(200)]
    heard = await asyncio.gather(*map(converse, seeds))
    assert sorted(bookings) == sorted(seeds)
    assert not scripted_model.faults
    assert {"", "One moment.", "One moment. That is all set."} <= set(heard)


async def test_words_queued_before_an_interruption_are_kept(host, dial, scripted_model):
    port = await host(app_with(), Step("Slow.", delay=30), "All three.")
    async with dial(port) as platform:
        await platform.begin("One.")
        await eventually(lambda: scripted_model.requests)
        await platform.begin("Two.")
        await platform.post("system.control.interrupt")
        await platform.begin("Three.")
        answers = [platform.speech(await platform.until("system.llm.request")) for _ in range(3)]
    assert answers == ["", "", "All three."]
    assert scripted_model.last.texts("user") == ["One.", "Two.", "Three."]


async def test_a_tool_can_speak_after_its_turn_was_interrupted(host, dial):
    started, release = asyncio.Event(), asyncio.Event()

    async def look(ctx: RunContext) -> None:
        started.set()
        await release.wait()
        await ctx.session.generate_reply(instructions="Say that it was found.")

    async with dial(await host(app_with(look), call("look"), "I found it.")) as platform:
        await platform.begin("Look.")
        await started.wait()
        await platform.post("system.control.interrupt")
        await platform.until("system.llm.request")
        release.set()
        assert platform.speech(await platform.until("agent.speak")) == "I found it."


async def test_a_cough_with_no_words_does_not_book_twice(host, dial, scripted_model):
    started, bookings = asyncio.Event(), []

    async def book() -> str:
        started.set()
        await asyncio.sleep(0.2)
        bookings.append(1)
        return "Booked."

    scripted_model.otherwise = lambda request: "All set." if request.results else call("book")
    async with dial(await host(app_with(book))) as platform:
        await platform.begin("Book it.")
        await started.wait()
        await platform.post("system.control.interrupt")
        await platform.until("system.llm.request")
        assert platform.speech(await platform.exchange("system.llm.request")) == "All set."
    assert (scripted_model.last.results, bookings) == (["Booked."], [1])


@pytest.fixture
def clock(monkeypatch):
    """The time by which the agent's audio plays. It stands still until `now` is set."""
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("toolspan_smallest.unheard.time", clock)
    return clock


REPLY = "Right you are. Shall I charge 500 dollars?"


@pytest.mark.parametrize(
    ("seconds", "shown", "kept"),
    [
        (9, "Right you are.", "Right you are."),
        (0.6, REPLY, "Right you are."),
        (0.6, "", "Right you are."),
        (2, REPLY, REPLY),
        (2, "", REPLY),
    ],
)
async def test_the_history_keeps_only_what_can_have_played(
    host, dial, scripted_model, clock, seconds, shown, kept
):
    async with dial(await host(app_with(), REPLY, "Yes.")) as platform:
        await platform.request(("user", "Pay."))
        clock.now += seconds
        await platform.exchange("system.control.interrupt")
        await platform.request(("user", "Pay."), ("assistant", shown), ("user", "Hello?"))
    assert scripted_model.last.texts("assistant") == [kept]


async def test_a_question_that_cannot_have_played_gives_no_consent(host, dial, clock):
    paid = []
    pay = function_tool(lambda: paid.append(1) or "Paid.", name="pay", requires_confirmation=True)
    app = app_with(pay, resolver=spoken_confirmation())
    async with dial(
        await host(app, *[call("pay"), "Shall I?"] * 2, call("pay"), "OK.")
    ) as platform:
        await platform.say("Pay.")
        await platform.exchange("system.control.interrupt")
        await platform.say("Yes, hello?")
        assert not paid
        clock.now += 2
        await platform.exchange("system.control.interrupt")
        await platform.say("Yes.")
    assert paid == [1]


async def test_a_corrected_line_is_no_second_order(host, dial, scripted_model):
    greeting = ("assistant", "Hello.")
    async with dial(await host(app_with(), "Paying.", "Paid.")) as platform:
        await platform.request(greeting, ("user", "Pay forty."))
        await platform.request(greeting, ("user", "Pay 40."))
    assert scripted_model.last.texts("user")[-2:] == ["Pay forty.", as_correction("Pay 40.")]


@pytest.mark.parametrize("shown", [["Sure.", "Shall I pay?"], ["Sure. Shall I pay?"]])
async def test_a_transcript_that_lacks_a_tools_line_cuts_nothing(
    host, dial, scripted_model, clock, shown
):
    def look(ctx: RunContext) -> str:
        ctx.session.say("Let me look up your balance.")
        return "40"

    replies = Step("Sure.", [call("look")]), "Shall I pay?", "Done."
    async with dial(await host(app_with(look), *replies)) as platform:
        await platform.request(("user", "Pay."))
        clock.now += 60
        await platform.exchange("system.control.interrupt")
        lines = [("assistant", each) for each in shown]
        await platform.request(("user", "Pay."), *lines, ("user", "Yes."))
    said = " ".join(filter(None, scripted_model.last.texts("assistant")))
    assert said == "Sure. Let me look up your balance. Shall I pay?"
