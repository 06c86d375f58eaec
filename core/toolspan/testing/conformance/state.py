"""Rules for state and history."""

import asyncio
import threading
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

import pytest

from toolspan import Agent, App, RunContext, StateError, Toolset, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import call


@dataclass
class Basket:
    items: list[str] = field(default_factory=list)


async def add(ctx: RunContext[Basket], item: str) -> list[str]:
    await asyncio.sleep(0.01)
    ctx.userdata.items.append(item)
    return ctx.userdata.items


class Tally(Toolset):
    def __init__(self) -> None:
        super().__init__()
        self.count = 0

    @function_tool
    def tick(self) -> int:
        self.count += 1
        return self.count


class Desk(Agent):
    def __init__(self) -> None:
        super().__init__("Count.")
        self.seen: list[str] = []
        self.connection = threading.Lock()

    @function_tool
    def see(self, word: str) -> list[str]:
        with self.connection:
            self.seen.append(word)
        return self.seen


class Bill:
    def __init__(self) -> None:
        self.paid = False


class Account:
    def __init__(self) -> None:
        self.bills, self.lock = [Bill()], threading.Lock()


class Payment(Agent):
    baskets = [Basket()]  # noqa: RUF012

    def __init__(self, bill: Bill) -> None:
        self.bill = bill

    @function_tool
    def settle(self, ctx: RunContext[Account]) -> list[Any]:
        self.baskets[0].items.append("receipt")
        with ctx.userdata.lock:
            was_paid, self.bill.paid = ctx.userdata.bills[0].paid, True
        return [was_paid, len(self.baskets[0].items)]


def to_payment(ctx: RunContext[Account]) -> Payment:
    return Payment(ctx.userdata.bills[0])


class Checkout(Agent):
    paid = False

    @function_tool
    def pay(self) -> str:
        was_paid, self.paid = self.paid, True
        return "Already paid." if was_paid else "Charged."

    @function_tool
    def to_help(self, ctx: RunContext) -> Any:
        return ctx.session.agents["help"]


class Help(Agent):
    @function_tool
    def hours(self) -> str:
        return "Nine to five."

    @function_tool
    def back(self, ctx: RunContext) -> Any:
        return ctx.session.agents["checkout"]


def keep_lock(ctx: RunContext) -> str:
    ctx.userdata["box"] = threading.Lock()
    ctx.userdata["kept"] = ctx.userdata.get("kept", 0) + 1
    return "Kept."


class StateRules(Rules):
    async def test_userdata_is_per_conversation(self, rig: Rig) -> None:
        """Userdata keeps its type across calls and turns, and no other conversation sees it."""
        app = app_with(add, userdata=Basket)
        async with rig.chat(app) as one, rig.chat(app) as other:
            for chat, item in [(one, "tea"), (other, "jam"), (one, "milk")]:
                rig.model.add(call("add", item=item), "Added.")
                await chat.send(f"Add {item}.")
            assert (one.userdata, other.userdata) == (Basket(["tea", "milk"]), Basket(["jam"]))
        assert rig.model.last.results == ['["tea"]', '["tea","milk"]']
        assert "jam" not in str(rig.model.last.body)

    async def test_batch_keeps_every_write(self, rig: Rig) -> None:
        """Overlapping calls all keep their changes."""
        batch = [call("add", item=item) for item in "abcdef"]
        async with rig.chat(app_with(add, userdata=Basket), batch, "Added.") as chat:
            await chat.send("Add them all.")
            assert sorted(chat.userdata.items) == list("abcdef")

    async def test_rich_values_in_a_dict(self, rig: Rig) -> None:
        """Dates, decimals, UUIDs, sets and tuples come back as they were. Deletions last."""
        rich = {"on": date(2030, 1, 2), "fee": Decimal("1.10"), "id": UUID(int=7), 1: {(2, 3)}}

        def keep(ctx: RunContext) -> str:
            ctx.userdata.update(rich=dict(rich), gone=1)
            return "Kept."

        def drop(ctx: RunContext) -> bool:
            del ctx.userdata["gone"]
            return repr(ctx.userdata["rich"]) == repr(rich)

        async with rig.chat(app_with(keep, drop), call("keep"), "A", call("drop"), "B") as chat:
            await chat.send("Keep.")
            await chat.send("Drop.")
            assert chat.userdata == {"rich": rich}
        assert rig.model.last.results[-1] == "true"

    async def test_agents_and_toolsets_are_per_conversation(self, rig: Rig) -> None:
        """Data on an agent or a toolset lasts the conversation, and is that conversation's own."""
        plain = App(Agent("Count.", tools=[Tally()]))
        for app, step, expected in [
            (App(Desk), call("see", word="a"), ['["a"]', '["a","a"]']),
            (plain, call("tick"), ["1", "2"]),
        ]:
            for _ in range(2):
                async with rig.chat(app, step, "A", step, "B") as chat:
                    await chat.send("Once.")
                    await chat.send("Twice.")
                assert rig.model.last.results == expected

    @needs("handoff")
    async def test_inactive_agent_keeps_its_data(self, rig: Rig) -> None:
        """An agent that has handed off still holds its data when the conversation comes back."""
        async with rig.chat(App(Checkout, agents=[Help])) as chat:
            for name in ("pay", "to_help", "hours", "back", "pay"):
                rig.model.add(call(name), "Done.")
                await chat.send("Go on.")
        assert rig.model.last.results[-1] == "Already paid."

    @needs("handoff")
    async def test_objects_keep_their_identity(self, rig: Rig) -> None:
        """Ordinary objects are data, references keep their identity, class bodies are copied."""
        app = app_with(to_payment, userdata=Account)
        for _ in range(2):
            async with rig.chat(app) as chat:
                for name in ("to_payment", "settle", "settle"):
                    rig.model.add(call(name), "Done.")
                    await chat.send("Go on.")
            assert rig.model.last.results[-2:] == ["[false,1]", "[true,2]"]

    async def test_history_is_whole(self, rig: Rig) -> None:
        """The model gets every earlier message, unchanged and in order."""
        lines = [f"Line {n} {{items}} ${{global_data}}" for n in range(6)]

        def recall(ctx: RunContext) -> list[str]:
            return [each.content for each in ctx.session.history if each.role == "user"][:1]

        replies = [f"Reply {n}" for n in range(5)]
        async with rig.chat(app_with(recall), *replies, call("recall"), "Done.") as chat:
            for line in lines:
                await chat.send(line)
        assert rig.model.last.texts("user") == lines
        assert list(filter(None, rig.model.last.texts("assistant"))) == replies
        assert ("Line 0" in rig.model.last.results[0]) == rig.has("turns")

    async def test_claims_and_dependencies(self, rig: Rig) -> None:
        """Tools get the caller's claims, and the very dependencies that the app was given."""
        database = threading.Lock()

        def who(ctx: RunContext) -> list[Any]:
            session = ctx.session
            same = ctx.dependencies["db"] is database
            return [
                session.user_id,
                session.caller,
                session.metadata["plan"],
                bool(session.id),
                same,
            ]

        app = app_with(who, dependencies={"db": database})
        claims: dict[str, Any] = {"user_id": "u1", "caller": "+15550100", "metadata": {"plan": "a"}}
        async with rig.chat(app, call("who"), "Done.", **claims) as chat:
            await chat.send("Who am I?")
        assert rig.model.last.results == ['["u1","+15550100","a",true,true]']

    @needs("live_state")
    async def test_live_objects_in_userdata(self, rig: Rig) -> None:
        """Where state stays in the process, it may hold anything."""
        async with rig.chat(app_with(keep_lock), call("keep_lock"), "Kept.") as chat:
            await chat.send("Keep it.")
            assert "box" in chat.userdata

    async def test_unstorable_value(self, rig: Rig) -> None:
        """Where state is stored, a value that cannot be is named, and costs only that value."""
        if rig.has("live_state"):
            pytest.skip("state is not stored")
        steps = call("keep_lock"), "A", call("keep_lock"), "B"
        async with rig.chat(app_with(keep_lock), *steps) as chat:
            for kept in (1, 2):
                with pytest.raises(StateError, match=r"userdata\['box'\]"):
                    await chat.send("Keep it.")
                assert chat.userdata == {"kept": kept}
        assert rig.model.last.results == ["Kept.", "Kept."]
