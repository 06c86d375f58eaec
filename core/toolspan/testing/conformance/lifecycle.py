"""Rules for the start and end of a conversation, and of each agent's part in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import call


class LifecycleRules(Rules):
    @needs("greeting")
    async def test_generated_greeting(self, rig: Rig) -> None:
        """`generate_reply` in the first `on_enter` is the greeting, and steers only that."""

        class Host(Agent):
            async def on_enter(self) -> None:
                await self.session.generate_reply(instructions="Greet warmly.")

        async with rig.chat(App(Host), "Welcome!", "Sure.") as chat:
            assert chat.greeting == "Welcome!"
            assert (await chat.send("Help me.")).text == "Sure."
        assert "Greet warmly." in rig.model.requests[0].instructions
        assert rig.model.last.texts("assistant") == ["Welcome!"]
        if rig.has("step_control"):
            assert "Greet warmly." not in rig.model.last.instructions

    @needs("say")
    async def test_fixed_greeting(self, rig: Rig) -> None:
        """`say` in the first `on_enter` is heard once, before the first answer."""

        class Host(Agent):
            def on_enter(self) -> None:
                self.session.say("Welcome!")

        async with rig.chat(App(Host), "Sure.") as chat:
            heard = [chat.greeting, (await chat.send("Help me.")).text]
        assert heard == (["Welcome!", "Sure."] if rig.has("greeting") else ["", "Welcome! Sure."])

    @needs("handoff")
    async def test_hooks_run_in_order(self, rig: Rig) -> None:
        """Each hook runs once and in order, and a new agent that asks to speak answers once."""
        events: list[str] = []

        class Noting(Agent):
            async def on_enter(self) -> None:
                events.append(f"enter {self.name}")

            async def on_exit(self) -> None:
                events.append(f"exit {self.name}")

        class Second(Noting):
            async def on_enter(self) -> None:
                await super().on_enter()
                self.session.userdata["entered"] = True
                self.session.generate_reply(instructions="Introduce yourself.")

        class First(Noting):
            @function_tool
            def onward(self) -> Second:
                return Second()

        app = App(
            First,
            on_start=lambda ctx: events.append("start"),
            on_end=lambda ctx: events.append(f"end {ctx.userdata}"),
        )
        async with rig.chat(app, call("onward"), "Second here.", "Bye.") as chat:
            assert (await chat.send("Next.")).text == "Second here."
            assert "Introduce yourself." in rig.model.last.instructions
            await chat.send("Bye.")
        assert events == [
            *("start", "enter first", "exit first", "enter second", "exit second"),
            "end {'entered': True}",
        ]

    async def test_on_start_precedes_the_first_prompt(self, rig: Rig) -> None:
        """`on_start` can load the caller's record into the first prompt, within its deadline."""

        async def load(ctx: RunContext) -> None:
            ctx.userdata["known"] = ctx.session.caller
            await asyncio.sleep(30)

        agent = Agent(lambda ctx: f"The caller is {ctx.userdata['known']}.")
        app = App(agent, on_start=load, start_timeout=0.1)
        async with rig.chat(app, "Hello.", caller="+15550100") as chat:
            await chat.send("Hi.")
        assert "The caller is +15550100." in rig.model.requests[0].instructions

    async def test_dependencies_open_once(self, rig: Rig) -> None:
        """An async context manager is entered once for all conversations, and closed at the end."""
        events: list[str] = []

        @asynccontextmanager
        async def pool() -> AsyncIterator[str]:
            events.append("open")
            yield "pool"
            events.append("close")

        def use(ctx: RunContext) -> str:
            return str(ctx.dependencies)

        app = app_with(use, dependencies=pool())
        for _ in range(2):
            async with rig.chat(app, call("use"), "Done.") as chat:
                await chat.send("Go.")
            assert (rig.model.last.results, events) == (["pool"], ["open"])
        await app.aclose()
        assert events == ["open", "close"]

    @needs("end")
    async def test_on_start_can_turn_a_caller_away(self, rig: Rig) -> None:
        """After `end()` in `on_start`, the model is asked nothing."""
        async with rig.chat(App(Agent(), on_start=lambda ctx: ctx.session.end())) as chat:
            if not chat.ended:  # Where nothing starts before the first message.
                await chat.send("Hello.")
            assert (chat.ended, rig.model.requests) == (True, [])
