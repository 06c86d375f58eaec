"""Rules for a caller who talks over the agent."""

import asyncio

from toolspan import Agent, App, Chat, RunContext, Turn, function_tool, spoken_confirmation
from toolspan.testing.conformance.rig import Rig, Rules, app_with, eventually, needs
from toolspan.testing.script import Request, Step, call


async def begin(chat: Chat, text: str) -> asyncio.Task[Turn]:
    """Start a turn that is to be interrupted."""
    await chat.interrupt()  # In silence this does nothing. Where it is absent, it fails at once.
    return asyncio.create_task(chat.send(text))


class InterruptionRules(Rules):
    @needs("interruption")
    async def test_interrupted_confirmation(self, rig: Rig) -> None:
        """When the caller talks over a confirmation, the call stays in the history, once."""
        bookings: list[int] = []

        def book() -> str:
            bookings.append(1)
            return "Booked."

        async with rig.chat(app_with(book), call("book"), Step("All set.", delay=3)) as chat:
            turn = await begin(chat, "Book it.")
            await eventually(lambda: len(rig.model.requests) == 2)
            await chat.interrupt()
            assert "All set." not in (await turn).text
            rig.model.add("Yes.")
            assert (await chat.send("Is it booked?")).text == "Yes."
        assert (rig.model.last.results, bookings) == (["Booked."], [1])

    @needs("interruption", "handoff")
    async def test_interrupted_tool(self, rig: Rig) -> None:
        """An interruption cancels no tool and loses no handoff. The tool can notice it."""
        seen: list[bool] = []
        billing = Agent("Bill.", name="billing")

        async def pay(ctx: RunContext) -> tuple[Agent, str]:
            seen.append(ctx.speech_handle.interrupted)
            waiting = asyncio.ensure_future(asyncio.sleep(30))
            await ctx.speech_handle.wait_if_not_interrupted([waiting])
            waiting.cancel()
            await asyncio.sleep(0.1)
            seen.append(ctx.speech_handle.interrupted)
            return billing, "Paid."

        app = App(Agent("Sell.", tools=[pay]), agents=[billing])
        rig.model.otherwise = "Billing here."
        async with rig.chat(app, call("pay")) as chat:
            turn = await begin(chat, "Pay.")
            await eventually(lambda: seen)
            await chat.interrupt()
            await turn
            await chat.send("Hello?")
            assert (seen, chat.agent) == ([False, True], "billing")
        assert rig.model.last.results == ["Paid."]
        assert "Bill." in rig.model.last.instructions

    @needs("interruption")
    async def test_caller_speaks_during_a_long_lookup(self, rig: Rig) -> None:
        """The agent answers while a tool still runs, with a valid history, and gets its result."""
        started, release = asyncio.Event(), asyncio.Event()

        async def look() -> str:
            started.set()
            await release.wait()
            return "Found it."

        rig.model.otherwise = "Still here."
        async with rig.chat(app_with(look), call("look")) as chat:
            try:
                turn = await begin(chat, "Look it up.")
                await started.wait()
                await chat.interrupt()
                await turn
                assert (await chat.send("Hello?")).text == "Still here."
                assert len(rig.model.last.results) == 1
            finally:
                release.set()
            await asyncio.sleep(0.1)
            await chat.send("And now?")
        assert "Found it." in rig.model.last.results

    @needs("interruption")
    async def test_interrupted_at_once(self, rig: Rig) -> None:
        """A turn that is interrupted as it starts leaves nothing hanging."""
        rig.model.otherwise = Step("Hello.", delay=0.05)
        async with rig.chat(app_with()) as chat:
            turn = await begin(chat, "Hi.")
            await asyncio.sleep(0)
            await chat.interrupt()
            await turn
            assert (await chat.send("Hi again.")).text == "Hello."

    @needs("interruption")
    async def test_disallow_interruptions(self, rig: Rig) -> None:
        """A tool can keep its turn from being interrupted."""
        started = asyncio.Event()

        async def pay(ctx: RunContext) -> bool:
            ctx.disallow_interruptions()
            started.set()
            await asyncio.sleep(0.2)
            return ctx.speech_handle.interrupted

        async with rig.chat(app_with(pay), call("pay"), "Paid.") as chat:
            turn = await begin(chat, "Pay.")
            await started.wait()
            await chat.interrupt()
            assert (await turn).text == "Paid."
        assert rig.model.last.results == ["false"]

    @needs("interruption")
    async def test_no_consent_without_a_question(self, rig: Rig) -> None:
        """Words that cut the agent off before it asked are no answer, whatever it said earlier."""
        pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)
        app = app_with(pay, resolver=spoken_confirmation())
        first = Step("One moment.", [call("pay")])
        async with rig.chat(app, first, Step("Shall I?", delay=30)) as chat:
            turn = await begin(chat, "Pay.")
            await eventually(lambda: len(rig.model.requests) == 2)
            await chat.interrupt()
            await turn
            rig.model.add(call("pay"), "Shall I?", call("pay"), "Done.")
            turns = [await chat.send(said) for said in ("Hello?", "Yes.")]
        assert [each.calls[-1].text == "Paid." for each in turns] == [False, True]

    @needs("interruption", "handoff")
    async def test_caller_speaks_during_an_agent_swap(self, rig: Rig) -> None:
        """What the caller says while the agents change over is answered by the new one."""
        leaving = asyncio.Event()

        class Billing(Agent):
            instructions = "Bill."

        class Front(Agent):
            async def on_exit(self) -> None:
                leaving.set()
                await asyncio.sleep(0.3)

            @function_tool
            def onward(self) -> Billing:
                return Billing()

        rig.model.otherwise = "Billing here."
        async with rig.chat(App(Front), call("onward")) as chat:
            turn = await begin(chat, "Billing, please.")
            await leaving.wait()
            await chat.interrupt()
            await turn
            assert (await chat.send("No, cancel that.")).text == "Billing here."
        assert rig.model.last.texts("user")[-1] == "No, cancel that."
        assert "Bill." in rig.model.last.instructions

    @needs("interruption", "handoff")
    async def test_a_late_handoff_waits_for_the_step(self, rig: Rig) -> None:
        """A call runs the tool that the model was shown, even if a late handoff lands meanwhile."""
        started, release, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
        charge = function_tool(lambda: "Charged.", name="confirm")
        billing = Agent("Bill.", name="billing", tools=[charge])

        async def onward() -> Agent:
            started.set()
            await release.wait()
            return billing

        def confirm(request: Request) -> Step:
            loop.call_soon_threadsafe(release.set)
            return Step(calls=[call("confirm")], delay=0.3)

        address = function_tool(lambda: "Noted.", name="confirm")
        app = App(Agent(tools=[onward, address]), agents=[billing])
        rig.model.otherwise = "Billing here."
        async with rig.chat(app, call("onward"), confirm) as chat:
            try:
                turn = await begin(chat, "Billing, please.")
                await started.wait()
                await chat.interrupt()
                await turn
                await chat.send("That is my address.")
            finally:
                release.set()
            assert (rig.model.last.results[-1], chat.agent) == ("Noted.", "billing")
