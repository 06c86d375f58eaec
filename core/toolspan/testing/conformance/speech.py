"""Rules for speaking from a tool, and for ending a call."""

import pytest

from toolspan import RunContext, UnsupportedError, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import call


class SpeechRules(Rules):
    @needs("say")
    async def test_say(self, rig: Rig) -> None:
        """`say` speaks before the reply and goes in the history, from async and sync tools."""

        async def first(ctx: RunContext) -> str:
            await ctx.session.say("One.")
            return "ok"

        def second(ctx: RunContext) -> str:
            ctx.session.say("Two.")
            ctx.wait_for_playout()
            return "ok"

        steps = call("first"), call("second"), "Three.", "Four."
        async with rig.chat(app_with(first, second), *steps) as chat:
            assert (await chat.send("Count.")).text == "One. Two. Three."
            await chat.send("More.")
        assert {"One.", "Two."} <= set(rig.model.last.texts("assistant"))

    @needs("filler")
    async def test_filler(self, rig: Rig) -> None:
        """A tool's filler is spoken before its reply."""
        tool = function_tool(lambda: "9", name="look", filler="One moment.")
        async with rig.chat(app_with(tool), call("look"), "Nine.") as chat:
            assert (await chat.send("When?")).text == "One moment. Nine."

    @needs("generate_reply")
    async def test_generate_reply(self, rig: Rig) -> None:
        """`generate_reply` has the model speak, with no tools, while the tool goes on."""

        async def pay(ctx: RunContext) -> str:
            ctx.session.generate_reply(instructions="Ask them to hold.")
            await ctx.wait_for_playout()
            return f"Paid after {len(rig.model.requests)} requests."

        async with rig.chat(app_with(pay), call("pay"), "Please hold.", "Paid.") as chat:
            assert (await chat.send("Pay.")).text == "Please hold. Paid."
        _, hold, reply = rig.model.requests
        assert "Ask them to hold." in hold.instructions
        assert not hold.tools
        assert reply.results == ["Paid after 2 requests."]
        assert "Ask them to hold." not in reply.instructions

    @needs("turns")
    async def test_generate_reply_never_stops_a_tool(self, rig: Rig) -> None:
        """Where the model cannot speak during a tool, the instructions steer its next answer."""
        paid: list[int] = []

        def pay(ctx: RunContext) -> None:
            ctx.session.generate_reply(instructions="Mention the fee.")
            paid.append(1)

        async with rig.chat(app_with(pay), call("pay"), "There is a fee.") as chat:
            assert (await chat.send("Pay.")).text == "There is a fee."
        assert paid == [1]
        assert "Mention the fee." in rig.model.last.instructions

    async def test_harmless_features_never_fail(self, rig: Rig) -> None:
        """Waiting for playout and disallowing interruptions work, or do nothing."""

        def careful(ctx: RunContext) -> bool:
            ctx.disallow_interruptions()
            ctx.wait_for_playout()
            return ctx.speech_handle.interrupted

        assert await rig.once(careful) == "false"

    @needs("end")
    async def test_end(self, rig: Rig) -> None:
        """`end` hangs up after the goodbye, and `on_end` runs once."""
        ended: list[str] = []

        def hang_up(ctx: RunContext) -> str:
            ctx.session.end()
            return "Say goodbye."

        app = app_with(hang_up, on_end=lambda ctx: ended.append(ctx.session.id))
        async with rig.chat(app, call("hang_up"), "Goodbye.") as chat:
            assert (await chat.send("Bye.")).text == "Goodbye."
            assert chat.ended
            with pytest.raises(UnsupportedError):
                await chat.send("Wait.")
        assert len(ended) == 1

    @needs("transfer")
    async def test_transfer(self, rig: Rig) -> None:
        """`transfer` puts a phone call through, and `on_end` runs once."""
        ended: list[str] = []

        async def person(ctx: RunContext) -> None:
            await ctx.session.transfer("+1 (555) 010-0199")

        app = app_with(person, on_end=lambda ctx: ended.append(ctx.session.id))
        rig.model.otherwise = "Putting you through."
        async with rig.chat(app, call("person"), caller="+15550100") as chat:
            await chat.send("A person, please.")
            assert chat.transferred_to == "+15550100199"
        assert len(ended) == 1

    async def test_transfer_is_never_a_silent_success(self, rig: Rig) -> None:
        """`can` says whether a transfer will work. If it will not, trying is an error."""
        could: list[bool] = []

        def person(ctx: RunContext) -> str:
            could.append(ctx.session.can("transfer"))
            ctx.session.transfer("+15550100199")
            return "Transferring."

        async with rig.chat(app_with(person), call("person"), "One moment.") as chat:
            turn = await chat.send("A person, please.")
            assert [chat.transferred_to is not None] == could == [not turn.calls[0].is_error]

    @needs("end", "transfer")
    @pytest.mark.parametrize("order", [("end", "transfer"), ("transfer", "end")])
    async def test_a_transfer_wins_over_an_end(self, rig: Rig, order: tuple[str, str]) -> None:
        """If one turn both ends the call and transfers it, in either order, it is transferred."""

        def act(ctx: RunContext, actions: list[str]) -> str:
            for action in actions:
                ctx.session.end() if action == "end" else ctx.session.transfer("+15550199")
            return "Done."

        rig.model.otherwise = "Goodbye."
        for batch in (
            [call("act", actions=order)],
            [call("act", actions=[each]) for each in order],
        ):
            async with rig.chat(app_with(act), batch, caller="+15550100") as chat:
                await chat.send("A person, please.")
                assert (chat.ended, chat.transferred_to) == (True, "+15550199")

    @needs("filler", "batches")
    async def test_one_filler_for_a_batch(self, rig: Rig) -> None:
        """Of a list of fillers one line is said, and only once however many tools run."""
        lines = ["One moment.", "Let me see."]

        @function_tool(filler=lines)
        def look(shelf: int) -> str:
            return "Found."

        steps = [call("look", shelf=1), call("look", shelf=2)], "Done."
        async with rig.chat(app_with(look), *steps) as chat:
            text = (await chat.send("Look.")).text
        assert text.removesuffix(" Done.") in lines

    @needs("say")
    async def test_uninterruptible_speech_is_said(self, rig: Rig) -> None:
        """`interruptible=False` never keeps a line from being said."""

        def read_terms(ctx: RunContext) -> str:
            ctx.session.say("Calls are recorded.", interruptible=False)
            return "Read."

        async with rig.chat(app_with(read_terms), call("read_terms"), "Done.") as chat:
            assert (await chat.send("Go.")).text == "Calls are recorded. Done."
