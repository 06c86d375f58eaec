"""Rules for tools that run in the background, and for a caller who says nothing."""

from typing import Any

from toolspan import Agent, App, Idle, RunContext, ToolError, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, eventually, needs
from toolspan.testing.script import ScriptStep, call


@function_tool(background=True)
async def check_stock(ctx: RunContext, item: str) -> str:
    await eventually(lambda: ctx.dependencies)
    if item == "caviar":
        raise ToolError("We stock no caviar.")
    ctx.userdata["checked"] = item
    return "Nine are left."


def look(ctx: RunContext) -> str:
    return f"Checked: {ctx.userdata.get('checked')}."


class Till(Agent):
    def __init__(self) -> None:
        super().__init__("Be the till.", tools=[look])


def to_till() -> Till:
    return Till()


def times_told(rig: Rig, text: str) -> int:
    return "".join(rig.model.last.results).count(text)


class SilenceRules(Rules):
    @needs("turns")
    async def test_background_tool(self, rig: Rig) -> None:
        """The talk goes on. The result is told once, also after a handoff, and writes are kept."""
        gate: list[Any] = []
        app = app_with(check_stock, to_till, dependencies=gate)
        steps: list[ScriptStep] = [
            call("check_stock", item="tea"),
            "Checking.",
            call("to_till"),
            "Till here.",
        ]
        async with rig.chat(app, *steps) as chat:
            await chat.send("Any tea?")
            assert "background" in rig.model.last.results[-1]
            assert (await chat.send("I will pay.")).text == "Till here."
            rig.model.add(*["Nine left."] * rig.has("speak_up"))
            gate.append("open")
            assert (await chat.wait()).text == "Nine left." * rig.has("speak_up")
            for _ in range(2):
                rig.model.add(call("look"), "Fine.")
                await chat.send("And?")
                assert (
                    times_told(rig, "Nine are left."),
                    times_told(rig, "Checked: tea.") > 0,
                ) == (1, True)

    @needs("speak_up")
    async def test_a_background_result_is_reported_unasked(self, rig: Rig) -> None:
        """The agent reports a result, or a failure, at the next lull."""
        gate: list[Any] = []
        steps: list[ScriptStep] = [call("check_stock", item="caviar"), "Checking.", "None, sorry."]
        async with rig.chat(app_with(check_stock, dependencies=gate), *steps) as chat:
            await chat.send("Any caviar?")
            gate.append("open")
            turn = await chat.wait()
        assert (turn.text, [each.is_error for each in turn.calls]) == ("None, sorry.", [True])
        assert times_told(rig, "We stock no caviar.") == 1

    async def test_a_background_call_is_refused_at_once(self, rig: Rig) -> None:
        """A call that cannot run is not said to have started."""
        assert "item" in await rig.once(check_stock, kind="tea")

    @needs("turns")
    async def test_on_end_follows_a_background_tool(self, rig: Rig) -> None:
        """A hang-up does not cancel a background tool, and `on_end` sees what it wrote."""
        gate: list[Any] = []
        seen: list[Any] = []
        app = app_with(check_stock, dependencies=gate, on_end=lambda c: seen.append(c.userdata))
        async with rig.chat(app, call("check_stock", item="tea"), "Checking.") as chat:
            await chat.send("Any tea?")
            gate.append("open")
        assert seen == [{"checked": "tea"}]

    @needs("idle")
    async def test_idle(self, rig: Rig) -> None:
        """A silent caller is nudged once in each silence, and then the call ends as `idle`."""
        reasons: list[Any] = []
        idle = Idle(after=30, instructions="Ask if they are there.", hang_up_after=30)
        app = App(Agent(), idle=idle, on_end=lambda ctx: reasons.append(ctx.session.end_reason))
        async with rig.chat(app, "Hello.", "Still there?", "Good.", "Hello?") as chat:
            await chat.send("Hi.")
            assert (await chat.wait()).text == "Still there?"
            assert "Ask if they are there." in str(rig.model.last.messages)
            await chat.send("Yes.")
            assert "Ask if they are there." not in rig.model.last.instructions
            assert ((await chat.wait()).text, chat.ended) == ("Hello?", False)
            assert ((await chat.wait()).text, chat.ended) == ("", True)
        assert reasons == ["idle"]
