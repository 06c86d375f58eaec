"""Rules for what the model is shown, where that depends on the conversation."""

import json
from typing import Annotated, Any

from toolspan import Agent, App, Choices, RunContext, ToolResult, Toolset, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import ScriptStep, call


@function_tool
def refund() -> str:
    return "Refunded."


def sign_in(ctx: RunContext) -> str:
    ctx.userdata["known"] = True
    return "Signed in."


class Specialist(Agent):
    def __init__(self, limit: int) -> None:
        super().__init__("Be the specialist.", history_limit=limit)


def onward(limit: int) -> tuple[Specialist, str] | Specialist:
    return Specialist(limit) if limit else (Specialist(0), "Say goodbye.")


class OfferRules(Rules):
    async def test_choices(self, rig: Rig) -> None:
        """The model is shown the values allowed now, and any other is refused with the list."""

        def book(ctx: RunContext, slot: Annotated[str, Choices(lambda ctx: ctx.userdata)]) -> str:
            ctx.userdata.remove(slot)
            return "Booked."

        def shown(index: int) -> list[str]:
            request = rig.model.requests[index]
            text = json.dumps(request.tools) + request.instructions
            return [each for each in ("dawn", "dusk") if each in text]

        app = app_with(book, userdata=lambda: ["dawn", "dusk"])
        steps: list[ScriptStep] = [call("book", slot="dawn"), call("book", slot="dawn"), "Done."]
        async with rig.chat(app, *steps) as chat:
            assert [each.is_error for each in (await chat.send("Go.")).calls] == [False, True]
        assert (shown(0), shown(1)) == (["dawn", "dusk"], ["dusk"])
        assert 'must be one of "dusk"' in rig.model.last.results[-1]

    async def test_tools_from_the_context(self, rig: Rig) -> None:
        """An agent's or a toolset's `tools` may be a function, which is asked at each step."""

        def choose(ctx: RunContext) -> list[Any]:
            return [refund] if ctx.userdata else [sign_in]

        for agent in (Agent(tools=choose), Agent(tools=[Toolset("account", choose)])):
            steps: list[ScriptStep] = [call("refund"), call("sign_in"), call("refund"), "Done."]
            async with rig.chat(App(agent, tools=[sign_in]), *steps) as chat:
                turn = await chat.send("Refund me.")
            assert [each.is_error for each in turn.calls] == [True, False, False]
            assert [[*each.tools] for each in rig.model.requests[-3:-1]] == [
                ["sign_in"],
                ["refund"],
            ]

    @needs("handoff")
    async def test_shared_instructions(self, rig: Rig) -> None:
        """The app's instructions come first, and a `ToolResult` hands off in silence."""

        def move_on(ctx: RunContext) -> ToolResult:
            ctx.userdata["step"] = 2
            return ToolResult("Noted.", handoff=ctx.session.agents["second"])

        app = App(
            Agent("Be first.", tools=[move_on]),
            agents=[Agent("Be second.", name="second")],
            instructions=lambda ctx: f"Step {ctx.userdata.get('step', 1)}.",
        )
        async with rig.chat(app, call("move_on"), "Second here.") as chat:
            assert (await chat.send("Next.")).text == "Second here."
        assert "Step 1.\n\nBe first." in rig.model.requests[0].instructions
        if rig.has("turns"):
            assert "Step 2.\n\nBe second." in rig.model.last.instructions

    @needs("handoff", "history_limit")
    async def test_no_earlier_messages(self, rig: Rig) -> None:
        """With a limit of 0 an agent sees only what follows, and `session.history` stays whole."""
        whole: list[str] = []
        app = app_with(onward, on_end=lambda ctx: whole.extend(e[1] for e in ctx.session.history))
        steps: list[ScriptStep] = ["Noted.", call("onward", limit=0), "Goodbye.", "Hello.", "Yes."]
        async with rig.chat(app, *steps) as chat:
            for line in ("My PIN is 1234.", "Next.", "Are you there?"):
                await chat.send(line)
        assert rig.model.requests[-2].texts("user", "assistant", "tool") == []
        assert rig.model.last.texts("user", "assistant", "tool") == ["Hello.", "Are you there?"]
        assert whole[0] == "My PIN is 1234."

    @needs("handoff", "history_limit")
    async def test_some_earlier_messages(self, rig: Rig) -> None:
        """A limit counts each line and each result, and never parts a result from its batch."""
        for limit, lines in [(1, []), (3, ["Next."])]:
            steps: list[ScriptStep] = [
                "Noted.",
                [call("refund"), call("onward", limit=limit)],
                "Hello.",
            ]
            async with rig.chat(app_with(refund, onward), *steps) as chat:
                await chat.send("My PIN is 1234.")
                await chat.send("Next.")
            last, results = rig.model.last, ["Refunded.", "Transferred to specialist."]
            if last.results:
                assert list(filter(None, last.texts("user", "assistant"))) == lines
                assert last.results == results
            else:  # A platform that can only wipe its history has them quoted in the prompt.
                said = ["My PIN is 1234.", "Noted.", "Next.", *results]
                assert [each for each in said if each in str(last.messages)] == lines + results
