"""Rules for handing a conversation to another agent."""

import asyncio
from typing import Any

import pytest

from toolspan import Agent, App, Model, RunContext, Tool, ToolCall, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, needs
from toolspan.testing.script import Request, Step, call
from toolspan.types.events import HandedOff


def recall(ctx: RunContext) -> Any:
    return ctx.userdata


class Billing(Agent):
    def __init__(self, account: str) -> None:
        super().__init__(f"Bill account {account}.", tools=[recall])
        self.account = account

    @function_tool
    def balance(self) -> str:
        return f"{self.account} owes 5."


class Repairs(Agent):
    instructions = "Fix things."


def to_billing() -> Billing:
    return Billing("A-7")


async def slowly_to_billing() -> Billing:
    await asyncio.sleep(0.2)
    return Billing("A-7")


def to_repairs() -> Repairs:
    return Repairs()


def politely() -> tuple[Billing, str]:
    return Billing("A-7"), "Say that billing is next."


async def save_name(ctx: RunContext, name: str) -> str:
    await asyncio.sleep(0.1)
    ctx.userdata["name"] = name
    return "Saved."


def front(*tools: Any, **options: Any) -> App:
    return App(Agent("Route the call.", name="front", tools=tools), **options)


class HandoffRules(Rules):
    @needs("handoff")
    async def test_handoff(self, rig: Rig) -> None:
        """The new agent answers in the same turn and from then on, with history and userdata."""
        steps = call("save_name", name="Ada"), call("to_billing"), "Billing here."
        async with rig.chat(front(save_name, to_billing), *steps) as chat:
            assert (await chat.send("I am Ada. My bill?")).text == "Billing here."
            assert chat.agent == "billing"
            assert len(rig.model.requests) == 3
            rig.model.add([call("balance"), call("recall")], "Five.")
            await chat.send("How much?")
        for request in rig.model.requests[2:]:
            assert "Bill account A-7." in request.instructions
            assert "Route the call." not in request.instructions
            assert set(request.tools) == {"recall", "balance"}
            assert request.texts("user")[0] == "I am Ada. My bill?"
            assert request.results[0] == "Saved."
        assert rig.model.last.results[2:] == ["A-7 owes 5.", '{"name":"Ada"}']

    @needs("handoff", "turns")
    async def test_farewell(self, rig: Rig) -> None:
        """With `(agent, text)` the outgoing agent speaks once first."""
        async with rig.chat(front(politely), call("politely"), "One moment.", "Billing.") as chat:
            assert (await chat.send("My bill?")).text == "One moment. Billing."
            assert chat.agent == "billing"
        _, farewell, greeting = rig.model.requests
        assert "Route the call." in farewell.instructions
        assert farewell.results == ["Say that billing is next."]
        assert "Bill account" in greeting.instructions

    @needs("handoff", "step_control")
    async def test_farewell_has_no_tools(self, rig: Rig) -> None:
        """The outgoing agent's last line is made with no tools."""
        async with rig.chat(front(politely), call("politely"), "One moment.", "Billing.") as chat:
            await chat.send("My bill?")
        assert not rig.model.requests[1].tools

    @needs("handoff")
    async def test_handoff_beside_a_slower_call(self, rig: Rig) -> None:
        """Other calls in a handoff's batch still take effect."""
        batch = [call("save_name", name="Ada"), call("to_billing")]
        if rig.has("batches"):
            batch.reverse()
        async with rig.chat(front(save_name, to_billing), batch, "Billing.") as chat:
            assert (await chat.send("Go.")).text == "Billing."
            assert (chat.agent, chat.userdata) == ("billing", {"name": "Ada"})
        assert "Saved." in rig.model.last.results

    @needs("handoff")
    async def test_two_handoffs(self, rig: Rig) -> None:
        """Of two handoffs one wins, both get a result, and the line does not go silent."""
        batch = [call("slowly_to_billing"), call("to_repairs")]
        async with rig.chat(front(slowly_to_billing, to_repairs), batch, "Hello.") as chat:
            assert (await chat.send("Both.")).text == "Hello."
            winner = chat.agent
        assert sum(each.startswith("Transferred") for each in rig.model.last.results) == 1
        assert ("Fix things." in rig.model.last.instructions) == (winner == "repairs")
        if rig.has("batches"):
            assert winner == "billing"
            assert "Not transferred" in rig.model.last.results[1]

    @needs("handoff")
    async def test_batch_is_one_step(self, rig: Rig) -> None:
        """However many calls a batch holds, it is one step, and all of it is the old agent's."""
        if not rig.has("batches"):
            pytest.skip("without batches, this depends on which call arrives first")
        batch = [call("to_billing"), *[call("save_name", name="Ada")] * 3]
        app = front(save_name, to_billing, max_tool_steps=2)
        async with rig.chat(app, batch, call("balance"), "Five.") as chat:
            await chat.send("Go.")
        assert rig.model.last.results[1:] == [*["Saved."] * 3, "A-7 owes 5."]

    @needs("handoff")
    async def test_only_the_active_agents_tools_run(self, rig: Rig) -> None:
        """A call to another agent's tool, or to none, is refused and the turn goes on."""
        steps = (
            call("balance"),
            call("to_billing"),
            call("save_name", name="X"),
            call("nope"),
            "No.",
        )
        async with rig.chat(front(save_name, to_billing), *steps) as chat:
            turn = await chat.send("Go.")
            assert (turn.text, chat.userdata) == ("No.", {})
        assert [each.is_error for each in turn.calls] == [True, False, True, True]
        assert "owes" not in str(rig.model.last.body)

    async def test_undeclared_target(self, rig: Rig) -> None:
        """A handoff to an undeclared agent is a clear error, and the active agent stays."""
        tool = function_tool(lambda: Repairs(), name="leave")
        async with rig.chat(front(tool), call("leave"), "Sorry.") as chat:
            assert (await chat.send("Go.")).calls[0].is_error
            assert chat.agent == "front"
        assert "App(agents=" in rig.model.last.results[0]

    @needs("handoff")
    async def test_tools_of_one_name(self, rig: Rig) -> None:
        """Two agents may each have their own tool of one name, and can be reached by name."""

        def onward(ctx: RunContext) -> Any:
            return ctx.session.agents["second"]

        def status(request: Request) -> Step:
            (name,) = [each for each in request.tools if "status" in each]
            return Step(calls=[call(name)])

        second = Agent("B", name="second", tools=[function_tool(lambda: "two", name="status")])
        app = front(onward, function_tool(lambda: "one", name="status"), agents=[second])
        async with rig.chat(app, status, call("onward"), status, "Done.") as chat:
            turn = await chat.send("Go.")
        assert rig.model.last.results[::2] == ["one", "two"]
        assert [each.name for each in turn.calls] == ["status", "onward", "status"]

    @needs("handoff", "agent_model")
    async def test_agent_model(self, rig: Rig) -> None:
        """An agent's own model takes effect at the handoff."""
        expert = Agent("Think.", name="expert", model=Model("large", temperature=0.5))
        app = front(function_tool(lambda: expert, name="escalate"), agents=[expert])
        async with rig.chat(app, call("escalate"), "A", "B") as chat:
            await chat.send("Hard one.")
            await chat.send("And another.")
        assert [each.body["model"] for each in rig.model.requests] == ["scripted", "large", "large"]
        assert rig.model.last.body["temperature"] == 0.5

    @needs("handoff")
    async def test_middleware_that_rewords_keeps_the_handoff(self, rig: Rig) -> None:
        """Middleware that returns other text for a result does not cancel its handoff."""
        billing = Agent("Bill.", name="billing")

        async def redact(ctx: RunContext, request: ToolCall, next: Any) -> str:
            return str((await next(ctx, request)).text.replace("4242", "****"))

        tool = function_tool(lambda: (billing, "Card 4242."), name="onward")
        app = App(Agent(tools=[tool]), agents=[billing], middleware=[redact])
        async with rig.chat(app, call("onward"), "Bye.", "Hello.") as chat:
            await chat.send("Go.")
            assert (chat.agent, rig.model.last.results) == ("billing", ["Card ****."])

    @needs("handoff")
    @pytest.mark.parametrize("handoff", [to_billing, to_repairs])
    async def test_two_handoffs_to_one_agent(self, rig: Rig, handoff: Any) -> None:
        """Two calls that hand off to the same agent both succeed, and it takes over once."""
        events: list[Any] = []

        async def after_a_moment() -> Any:
            await asyncio.sleep(0.05)
            return handoff()

        tools = [function_tool(after_a_moment, name=name) for name in ("one", "other")]
        app = front(*tools, agents=[Repairs, lambda: Billing("sample")])
        async with rig.chat(
            app, [call("one"), call("other")], "Hi.", on_event=events.append
        ) as chat:
            assert (await chat.send("Help.")).text == "Hi."
        assert rig.model.last.results == [f"Transferred to {handoff().name}."] * 2
        assert sum(isinstance(each, HandedOff) for each in events) == 1

    async def test_handoff_to_the_active_agent(self, rig: Rig) -> None:
        """A handoff to the active agent changes nothing: no hook runs, and its data stays."""
        hooks: list[str] = []

        class Desk(Agent):
            stays = 0

            def on_enter(self) -> None:
                hooks.append("enter")

            def on_exit(self) -> None:
                hooks.append("exit")

            @function_tool
            def stay(self, ctx: RunContext) -> tuple[Agent, str]:
                self.stays += 1
                return [self, ctx.session.agents["desk"], Desk()][self.stays % 3], str(self.stays)

        async with rig.chat(App(Desk), *[call("stay")] * 4, "Done.") as chat:
            assert (await chat.send("Stay.")).text == "Done."
            assert (rig.model.last.results, hooks) == (["1", "2", "3", "4"], ["enter"])

    @needs("handoff")
    async def test_one_tool_of_two_agents_keeps_its_name(self, rig: Rig) -> None:
        """Tools of one name and schema keep that name, so that prompts can use it."""

        class Second(Agent):
            @function_tool
            def next_stage(self, answer: str) -> str:
                return f"Second got {answer}."

        class First(Agent):
            @function_tool
            def next_stage(self, answer: str) -> Second:
                return Second()

        steps = call("next_stage", answer="a"), call("next_stage", answer="b"), "Done."
        async with rig.chat(App(First), *steps) as chat:
            await chat.send("Begin.")
        assert [list(each.tools) for each in rig.model.requests] == [["next_stage"]] * 3
        assert rig.model.last.results[-1] == "Second got b."

    @needs("handoff")
    async def test_the_schema_shown_is_the_one_that_validates(self, rig: Rig) -> None:
        """A model that keeps to the schema that it was shown is not refused."""

        class Menu(Agent):
            def __init__(self, dishes: tuple[str, ...] = ("sample",)) -> None:
                dish = {"type": "string", "enum": list(dishes)}
                schema = {"type": "object", "properties": {"dish": dish}, "required": ["dish"]}
                order = Tool.from_schema(lambda _, given: given["dish"], schema, name="order")
                super().__init__("Take the order.", tools=[order])

        def to_menu() -> Menu:
            return Menu(("soup",))

        def first_choice(request: Request) -> Any:
            shown = request.tools["order"]["parameters"]["properties"]["dish"]
            is_told = "soup" in f"{shown}{request.instructions}"
            return call("order", dish=shown.get("enum", ["soup" if is_told else "a guess"])[0])

        async with rig.chat(front(to_menu), call("to_menu"), first_choice, "Done.") as chat:
            await chat.send("Soup, please.")
        assert rig.model.last.results[-1] == "soup"
