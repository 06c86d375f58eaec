"""What a tool writes after its timeout is kept, beside what later runs have written."""

import asyncio
import sqlite3
import threading
from collections import Counter, defaultdict, deque
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal

import pytest

pytest.importorskip("agno")

from pydantic import BaseModel

from toolspan import Agent, App, Media, RunContext, ToolResult, function_tool
from toolspan.state.merging import CONFLICT
from toolspan.testing import call
from toolspan_agno import storage


@dataclass
class Order:
    id: int
    paid: bool = False
    note: str = ""


class Line(BaseModel):
    id: int
    count: int = 0


@dataclass
class Data:
    items: list = field(default_factory=lambda: ["tea", "jam"])
    orders: list = field(default_factory=lambda: [Order(1), Order(2)])
    chosen: Order | None = None
    by_id: dict = field(default_factory=lambda: {1: "open"})
    tags: set = field(default_factory=lambda: {"a"})
    counts: Counter = field(default_factory=Counter)
    groups: dict = field(default_factory=lambda: defaultdict(list))
    queue: deque = field(default_factory=deque)
    many: list = field(default_factory=lambda: [Order(n) for n in range(100)])
    models: list = field(default_factory=lambda: [Line(id=n) for n in range(100)])
    pair: tuple = (1, 2)
    extra: dict = field(default_factory=lambda: {str(n): [n] for n in range(100)})

    def __post_init__(self):
        self.chosen = self.orders[0]


# Each is what the late tool does, and what a run does before that. They run on `d`, the userdata.
CASES = [
    ("d.items.append('pie')", "pass"),
    ("d.items.append('pie')", "d.items.append('pie')"),
    ("d.items.remove('tea')", "d.items.append('pie')"),
    ("d.items[0] = 'ale'", "d.items[1] = 'pie'"),
    ("second.paid = True", "d.orders[1].note = 'gift'; d.orders.insert(0, Order(3))"),
    ("d.orders[0].paid = True", "d.chosen = d.orders[1]; d.orders.append(Order(3))"),
    ("d.chosen = d.orders[1]", "d.orders[0].paid = True; d.orders[1].note = 'gift'"),
    ("second.paid = True", "d.orders[1] = Order(3)"),
    ("d.chosen = Order(3); d.orders.append(d.chosen)", "d.orders.append(Order(4))"),
    ("d.many[5].paid = True", "d.many[5].note = 'gift'; d.many.append(Order(100))"),
    ("d.models[1].count = 2", "d.models[0].count = 1; del d.models[2:]"),
    ("d.by_id.pop(1)", "d.by_id[2] = 'open'; d.by_id['$'] = 1"),
    ("d.tags.add('b'); d.tags.remove('a')", "d.tags.add('c')"),
    ("d.counts['a'] += 1; d.groups[1].append('x')", "d.counts['b'] += 1; d.groups[1].append('y')"),
    ("d.queue.append(1); d.pair = (1, 3)", "d.queue.append(2)"),
    ("d.extra['5'].append(0); del d.extra['6']", "d.extra['5'].append(1); d.extra['new'] = {}"),
    ("d.extra.setdefault('log', []).append(1)", "d.extra.setdefault('log', []).append(2)"),
]


@pytest.fixture
def go():
    return asyncio.Event()


@pytest.fixture
def play_late(build, scripted_model, go):
    """Calls `late`, then the other tools on another replica, and then lets `late` finish."""

    async def play_late(app, *names):
        one, other = build(app), build(app)
        for agent, name in [(one, "late"), *((other, name) for name in names)]:
            scripted_model.add(call(name), "Done.")
            assert (await agent.arun("Go.", session_id="s")).content == "Done."
        go.set()
        await one.runtime.drain()
        return await other.aget_conversation("s")

    return play_late


@pytest.mark.parametrize(("late_code", "code"), CASES)
async def test_the_result_is_that_of_one_live_object(play_late, go, late_code, code):
    def names(data):
        return {"d": data, "second": data.orders[1], "Order": Order}

    @function_tool(timeout=0.001)
    async def late(ctx: RunContext):
        given = names(ctx.userdata)
        await go.wait()
        exec(late_code, given)

    def meanwhile(ctx: RunContext):
        exec(code, names(ctx.userdata))
        return "Changed."

    given = names(expected := Data())
    exec(f"{code}; {late_code}", given)
    app = App(Agent(tools=[late, meanwhile]), userdata=Data)
    data = (await play_late(app, "meanwhile")).session.userdata
    assert data == expected
    assert [each is data.chosen for each in data.orders] == [
        each is expected.chosen for each in expected.orders
    ]


@pytest.fixture
def till(go, scripted_model):
    """An app whose `tip` adds to a total in the background, and a way to have a tool called."""

    @function_tool(background=True)
    async def tip(ctx: RunContext) -> str:
        await go.wait()
        add(ctx, "tip")
        return "Tipped."

    def buy(ctx: RunContext) -> str:
        add(ctx, "buy")
        return "Bought."

    def add(ctx, name):
        ctx.userdata["total"] += ctx.dependencies[name]
        ctx.userdata["log"].append((name, ctx.session.metadata["n"]))

    async def run(agent, name):
        scripted_model.add(*[call(name)] * bool(name), "Done.")
        n = len(scripted_model.requests)
        return await agent.arun("Go.", session_id="s", metadata={"n": n})

    def app(**amounts):
        def userdata():
            return {"total": amounts["tip"] * 0, "log": []}

        return App(Agent(tools=[tip, buy]), userdata=userdata, dependencies=amounts)

    return app, run


async def stored(agent):
    return (await agent.aget_conversation("s")).session.userdata


async def test_runs_of_one_process_share_the_objects_of_late_work(build, till, go, scripted_model):
    app, run = till
    agent = build(app(tip=1, buy=10))
    for name in ("tip", "buy", "tip", "buy"):
        await run(agent.deep_copy(), name)  # As AgentOS does for each request.
    assert (await stored(agent))["total"] == 20
    go.set()
    await agent.runtime.drain()
    log = [("buy", 2), ("buy", 6), ("tip", 6), ("tip", 6)]
    assert await stored(agent) == {"total": 22, "log": log}
    await run(agent, None)
    assert "".join(scripted_model.last.results).count("Tipped.") == 2
    assert scripted_model.last.texts("user") == ["Go."] * 5
    assert not agent.runtime._late


async def test_late_work_that_ends_during_a_run(build, till, go, scripted_model):
    app, run = till
    agent = build(app(tip=1, buy=10))
    await run(agent, "tip")
    agent.pre_hooks = [go.set]
    await run(agent, "buy")
    await agent.runtime.drain()
    await run(agent, None)
    assert (await stored(agent))["total"] == 11
    assert "".join(scripted_model.last.results).count("Tipped.") == 1


async def test_shared_objects_go_through_a_pause_a_handoff_and_the_end(build, go, scripted_model):
    @function_tool(background=True)
    async def late(ctx: RunContext):
        await go.wait()
        ctx.userdata["total"] += 1
        ctx.session.end()

    @function_tool(requires_confirmation=True)
    def pay(ctx: RunContext) -> Desk:
        ctx.userdata["total"] += 10
        return Desk()

    def on_end(ctx):
        ctx.userdata["lines"] = [m.content for m in ctx.session.history if m.role == "user"]

    app = App(Agent(tools=[late, pay]), agents=[Desk], userdata=lambda: {"total": 0}, on_end=on_end)
    agent = build(app)
    scripted_model.add(call("late"), "Started.", call("pay"), "Paid.")
    await agent.arun("Start.", session_id="s")
    paused = await agent.arun("Pay.", session_id="s")
    paused.requirements[0].confirm()
    for _ in range(2):
        assert (await agent.acontinue_run(paused)).content == "Paid."
    go.set()
    await agent.runtime.drain()
    conversation = await agent.aget_conversation("s")
    assert (conversation.agent, conversation.is_closed) == ("desk", True)
    assert conversation.session.userdata == {"total": 11, "lines": ["Start.", "Pay."]}


@pytest.mark.parametrize(("tip", "buy"), [(1, 10), (5, 5), (Decimal(5), Decimal(5))])
async def test_a_conflict_between_replicas_is_reported(
    build, till, go, scripted_model, caplog, tip, buy
):
    app, run = till
    one, other = build(app(tip=tip, buy=buy)), build(app(tip=tip, buy=buy))
    for agent, name in [(one, "tip"), (other, "buy"), (one, "buy")]:
        await run(agent, name)
    go.set()
    await one.runtime.drain()
    userdata = await stored(other)
    assert (userdata["total"], len(userdata["log"])) == (2 * buy, 3)
    assert "Conversation 's': a late tool's change to 'total' is lost" in caplog.text
    for is_told in (True, False):
        await run(other, None)
        assert (
            CONFLICT in "".join(str(m["content"]) for m in scripted_model.last.messages)
        ) == is_told


async def test_a_write_that_only_seemed_to_fail_is_not_merged_again(build, till, go, monkeypatch):
    async def write_and_fail(db, change):
        await write(db, change)
        if change.run:
            raise ConnectionError

    app, run = till
    one, other, write = build(app(tip=1, buy=0)), build(app(tip=1, buy=0)), storage.write
    await run(one, "tip")
    with monkeypatch.context() as patched:
        patched.setattr(storage, "write", write_and_fail)
        patched.setattr("toolspan_agno.journal.Journal.save_soon", lambda self: None)
        assert (await run(one, "buy")).status == "ERROR"
    await run(other, "buy")
    go.set()
    await one.runtime.drain()
    assert [name for name, _ in (await stored(one))["log"]] == ["buy", "buy", "tip"]


class Till(Agent):
    def __init__(self):
        super().__init__()
        self.lock, self.paid = threading.Lock(), []

    @function_tool(timeout=0.001)
    async def late(self, ctx: RunContext):
        await ctx.dependencies.wait()
        self.paid.append("late")
        ctx.userdata["till"] = self

    @function_tool
    def leave(self) -> "Desk":
        self.paid.append("meanwhile")
        return Desk()


class Desk(Agent):
    pass


async def test_an_agents_late_write_does_not_undo_a_handoff(play_late, go):
    conversation = await play_late(App(Till, agents=[Desk], dependencies=go), "leave")
    till = conversation.session.userdata["till"]
    assert (conversation.agent, conversation.session.turn) == ("desk", 2)
    assert (till.paid, till.lock.locked()) == (["meanwhile", "late"], False)


async def test_secrets_stay_out_of_a_merged_state(play_late, go):
    keys = {"a_key": "sk-first-0123456789abcdef", "b_key": "sk-second-0123456789abcdef"}

    @function_tool(timeout=0.001)
    async def late(ctx: RunContext):
        await go.wait()
        ctx.userdata["late"] = f"Bearer {keys['b_key']}"

    def meanwhile(ctx: RunContext):
        ctx.userdata["meanwhile"] = f"Bearer {keys['a_key']}"
        return "Changed."

    app = App(Agent(tools=[late, meanwhile]), dependencies=keys)
    userdata = (await play_late(app, "meanwhile")).session.userdata
    assert userdata == {"meanwhile": f"Bearer {keys['a_key']}", "late": f"Bearer {keys['b_key']}"}
    with closing(sqlite3.connect("toolspan.db")) as db:
        assert "sk-" not in db.execute("SELECT session_data FROM agno_sessions").fetchone()[0]


async def test_another_replica_reports_a_background_result(play_late, go, build, scripted_model):
    keys = []

    @function_tool(background=True)
    async def late(ctx: RunContext) -> ToolResult:
        keys.append(ctx.idempotency_key)
        await go.wait()
        return ToolResult("Drawn.", [Media("image/png", b"png")])

    await play_late([late])
    agent = build([late])
    for line in ("And?", "Again."):
        scripted_model.add(call("late"), "Done.")
        assert (await agent.arun(line, session_id="s")).content == "Done."
        if line == "And?":
            assert "".join(scripted_model.last.results).count("Drawn.") == 1
            assert str(scripted_model.last.body).count("data:image/png") == 1
            assert scripted_model.last.texts("user")[-1] == "And?"
        await agent.runtime.drain()
    assert len(set(keys)) == 3


async def test_a_late_write_outlasts_an_outage(play_late, go, monkeypatch, caplog):
    monkeypatch.setattr("toolspan_agno.late.RETRY_SECONDS", 0.01)

    def sql(statement):
        with closing(sqlite3.connect("toolspan.db")) as db, db:
            db.execute(statement)

    @function_tool(timeout=0.001)
    async def late(ctx: RunContext):
        await go.wait()
        ctx.userdata["paid"] = True
        sql("CREATE TRIGGER full BEFORE UPDATE ON agno_sessions BEGIN SELECT RAISE(FAIL, ''); END")
        asyncio.get_running_loop().call_later(0.1, sql, "DROP TRIGGER full")

    assert (await play_late([late])).session.userdata == {"paid": True}


async def test_on_end_sees_a_late_write(scripted_model):
    @function_tool(timeout=0.001)
    async def late(ctx: RunContext):
        await asyncio.sleep(0.1)
        ctx.userdata["paid"] = True

    seen = []
    scripted_model.add(call("late"), "Done.")
    app = App(Agent(tools=[late]), on_end=lambda ctx: seen.append(ctx.userdata))
    async with app.chat("agno", model=scripted_model.model) as chat:
        await chat.send("Go.")
    assert seen == [{"paid": True}]
