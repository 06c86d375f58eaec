"""Rules for what an app learns of a conversation, and what it sends beside speech."""

from datetime import date
from typing import Any

from pydantic import BaseModel

from toolspan import Agent, App, Message, RunContext, ToolResult
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import call


class Summary(BaseModel):
    topic: str
    is_solved: bool


class Greeter(Agent):
    def __init__(self, name: str) -> None:
        super().__init__(f"The caller is {name}.")


def leave(ctx: RunContext, number: str = "", briefing: str = "") -> str:
    if number:
        ctx.session.transfer(number, briefing=briefing)
    else:
        ctx.session.end()
    return "Leaving."


class RecordRules(Rules):
    async def test_events(self, rig: Rig) -> None:
        """Events arrive in order, as the JSON of their data when they were sent."""

        def add(ctx: RunContext) -> str:
            cart: list[Any] = ["${tea}"]
            ctx.session.send_event("cart", {"items": cart})
            cart.append(date(2030, 1, 2))
            ctx.session.send_event("cart", cart)
            return "Added."

        async with rig.chat(app_with(add), call("add"), "Done.") as chat:
            turn = await chat.send("Tea.")
        assert turn.text == "Done."
        assert turn.events == [("cart", {"items": ["${tea}"]}), ("cart", ["${tea}", "2030-01-02"])]

    async def test_another_platforms_action(self, rig: Rig) -> None:
        """A native action that this backend does not know is an error that names the backend."""

        def text_me(ctx: RunContext) -> ToolResult:
            assert ctx.session.backend == rig.backend.name
            return ToolResult("Sent.", native=object())

        result = await rig.once(text_me)
        assert "not carried out" in result and rig.backend.name in result and "Sent." not in result

    async def test_on_start_chooses_the_first_agent(self, rig: Rig) -> None:
        """The agent that `on_start` returns answers first. Hooks have the platform's context."""
        natives = []

        def load(ctx: RunContext) -> Greeter:
            natives.append(ctx.native)
            return Greeter("Ada")

        async with rig.chat(App(lambda: Greeter("unknown"), on_start=load), "Hello.") as chat:
            assert (await chat.send("Hi.")).text == "Hello."
        assert "The caller is Ada." in rig.model.requests[0].instructions
        assert natives[0] is not None

    @needs("turns")
    async def test_on_message(self, rig: Rig) -> None:
        """The hook gets each line once and in order, and what it writes is kept."""
        seen: list[Any] = []

        def note(ctx: RunContext, line: Message) -> None:
            ctx.userdata.setdefault("lines", []).append(f"{line.role}: {line.content}")

        def look() -> str:
            return "A result."

        app = app_with(look, on_message=note, on_end=lambda c: seen.extend(c.userdata["lines"]))
        async with rig.chat(app, call("look"), "Yes.", "Yes.") as chat:
            await chat.send("Sure?")
            await chat.send("Sure?")
        assert seen == ["user: Sure?", "assistant: Yes."] * 2

    async def test_summary(self, rig: Rig) -> None:
        """`on_end` can have the app's model sum up. A summary that is not valid is asked again."""
        seen: list[Any] = []

        async def sum_up(ctx: RunContext) -> None:
            seen.extend([ctx.session.end_reason, await ctx.session.summarize(Summary, "Be brief.")])

        good = {"topic": "tea", "is_solved": True}
        steps = [call("submit_summary", summary=each) for each in ({"topic": "tea"}, good)]
        async with rig.chat(App(Agent(), on_end=sum_up), "Brewing.", *steps) as chat:
            await chat.send("Tea, please.")
        assert seen == ["hung_up", Summary(topic="tea", is_solved=True)]
        assert "Be brief." in rig.model.last.instructions
        assert ("Tea, please." in str(rig.model.last.messages)) == rig.has("turns")

    @needs("end")
    async def test_ended(self, rig: Rig) -> None:
        """After `end()`, the reason is `ended`."""
        assert (await _leaving(rig))[0] == "ended"

    @needs("transfer")
    async def test_transferred(self, rig: Rig) -> None:
        """After a transfer, the reason is `transferred`."""
        assert await _leaving(rig, number="+15550199") == ("transferred", "+15550199", "")

    @needs("transfer", "warm_transfer")
    async def test_warm_transfer(self, rig: Rig) -> None:
        """The person who answers hears the briefing, and the caller does not."""
        found = await _leaving(rig, number="+15550199", briefing="Ada wants a refund.")
        assert found == ("transferred", "+15550199", "Ada wants a refund.")


async def _leaving(rig: Rig, **arguments: str) -> tuple[Any, ...]:
    reasons: list[Any] = []
    app = app_with(leave, on_end=lambda ctx: reasons.append(ctx.session.end_reason))
    async with rig.chat(app, call("leave", **arguments), "Bye.", caller="+15550100") as chat:
        assert (await chat.send("Go.")).text == "Bye."
    return *reasons, chat.transferred_to, chat.briefing
