"""Rules for which tools are on offer, and for how long a turn may go on."""

from collections.abc import Sequence
from typing import Any

from toolspan import Agent, App, RunContext, ToolFlag, Toolset, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import Request, Step, call


@function_tool
def submit() -> str:
    return "Submitted."


class Vault(Toolset):
    def __init__(self) -> None:
        super().__init__()
        self.is_open = False

    @function_tool
    def unlock(self) -> str:
        self.is_open = True
        return "Open."

    @function_tool
    def take(self) -> str:
        return "Gold."

    @property
    def tools(self) -> Sequence[Any]:
        return [self.take] if self.is_open else [self.unlock]


class Form(Agent):
    @function_tool
    def fill(self) -> str:
        self.update_tools([*(each for each in self.tools if each is not self.fill), submit])
        return "Filled."


def stubborn(request: Request) -> Step:
    """A model that calls a tool whenever it has one, until a result tells it to stop."""
    if not request.tools or "not available" in "".join(request.results):
        return Step("I give up.")
    return Step(calls=[call(next(iter(request.tools)))])


class ControlRules(Rules):
    async def test_enabled_and_instructions_follow_state(self, rig: Rig) -> None:
        """`enabled=` and instructions are read after each batch. A disabled tool never runs."""

        def verify(ctx: RunContext) -> str:
            ctx.userdata["name"] = "Ada"
            return "Verified."

        pay = function_tool(lambda: "Paid.", name="pay", enabled=lambda ctx: "name" in ctx.userdata)
        agent = Agent(
            lambda ctx: f"Help {ctx.userdata.get('name', 'someone')}.", tools=[verify, pay]
        )
        async with rig.chat(App(agent), call("pay"), call("verify"), call("pay"), "Done.") as chat:
            await chat.send("Pay.")
        before, after = rig.model.requests[1:3]
        assert (set(before.tools), set(after.tools)) == ({"verify"}, {"verify", "pay"})
        assert "Help someone." in before.instructions
        assert "Help Ada." in after.instructions
        assert rig.model.last.results.count("Paid.") == 1

    async def test_update_tools(self, rig: Rig) -> None:
        """`update_tools` takes effect within the turn, lasts, and erases no history."""
        steps = call("fill"), call("submit"), "A", call("submit"), "B"
        async with rig.chat(App(Form, tools=[submit]), *steps) as chat:
            await chat.send("Fill it in.")
            await chat.send("Again.")
        assert [set(each.tools) for each in rig.model.requests] == [{"fill"}, *[{"submit"}] * 4]
        assert rig.model.last.results == ["Filled.", "Submitted.", "Submitted."]

    @needs("live_state")
    async def test_tool_made_at_run_time(self, rig: Rig) -> None:
        """Where state stays in the process, a tool can be made during a call."""

        async def learn(ctx: RunContext, word: str) -> str:
            await ctx.agent.update_tools([function_tool(lambda: word, name="repeat")])
            return "Learnt."

        async with rig.chat(app_with(learn), call("learn", word="hi"), call("repeat"), "A") as chat:
            await chat.send("Learn.")
        assert rig.model.last.results == ["Learnt.", "hi"]

    async def test_live_toolset(self, rig: Rig) -> None:
        """A toolset's `tools` property is read at each step."""
        async with rig.chat(app_with(Vault()), call("unlock"), call("take"), "Done.") as chat:
            await chat.send("Open it.")
        assert [set(each.tools) for each in rig.model.requests] == [{"unlock"}, {"take"}, {"take"}]
        assert rig.model.last.results == ["Open.", "Gold."]

    @needs("greeting")
    async def test_ignore_on_enter(self, rig: Rig) -> None:
        """An `IGNORE_ON_ENTER` tool does not run until the caller has spoken."""

        class Intake(Agent):
            async def on_enter(self) -> None:
                self.session.generate_reply(instructions="Ask for the address.")

            @function_tool(flags=ToolFlag.IGNORE_ON_ENTER)
            def confirm(self) -> str:
                return "Confirmed."

        async with rig.chat(App(Intake), call("confirm"), "Address?", call("confirm"), "A") as chat:
            await chat.send("1 High Street.")
        assert [each == "Confirmed." for each in rig.model.last.results] == [False, True]
        if rig.has("step_control"):
            assert [bool(each.tools) for each in rig.model.requests] == [False, False, True, True]

    async def test_max_tool_steps(self, rig: Rig) -> None:
        """After `max_tool_steps` batches the model must answer. The next turn starts afresh."""
        app = app_with(submit, max_tool_steps=3)
        rig.model.otherwise = stubborn
        async with rig.chat(app) as chat:
            turn = await chat.send("Loop.")
            assert turn.text == "I give up."
            assert sum(not each.is_error for each in turn.calls) == 3
            rig.model.add(call("submit"), "Done.")
            assert (await chat.send("Once.")).calls[0].text == "Submitted."

    async def test_model_that_never_stops(self, rig: Rig) -> None:
        """A model that ignores the limit runs nothing more, and its turn still ends."""
        rig.model.otherwise = call("submit")
        async with rig.chat(app_with(submit, max_tool_steps=2)) as chat:
            assert sum(not each.is_error for each in (await chat.send("Loop.")).calls) == 2
        assert len(rig.model.requests) <= 5

    @needs("handoff")
    async def test_handoff_ping_pong(self, rig: Rig) -> None:
        """Handoffs count as steps, so two agents cannot pass a caller back and forth for ever."""

        def to_ping(ctx: RunContext) -> Any:
            return ctx.session.agents["ping"]

        def to_pong(ctx: RunContext) -> Any:
            return ctx.session.agents["pong"]

        ping, pong = Agent(name="ping", tools=[to_pong]), Agent(name="pong", tools=[to_ping])
        rig.model.otherwise = stubborn
        async with rig.chat(App(ping, agents=[pong], max_tool_steps=3)) as chat:
            turn = await chat.send("Help.")
            assert (turn.text, chat.agent) == ("I give up.", "pong")
