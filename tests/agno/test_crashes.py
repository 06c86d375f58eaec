"""Replicas that stall or lose their database in the middle of a run.

To the others, a replica that stalls and loses its lock is the same as one that was killed.
"""

import asyncio
import os
import sqlite3
import stat
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

pytest.importorskip("agno")

from agno.db.json import JsonDb
from agno.db.postgres import AsyncPostgresDb
from agno.db.sqlite import AsyncSqliteDb, SqliteDb

from toolspan import Agent, App, RunContext, StateError, Task, ToolError, function_tool
from toolspan.adapter.model import CUT_SHORT
from toolspan.adapter.serving import MemoryStore
from toolspan.testing import Step, call
from toolspan_agno.off_loop import off_loop

KINDS = ["sqlite", "async sqlite", "postgresql", "async postgresql", "redis", "json"]
on_every_database = pytest.mark.parametrize("replica", KINDS, indirect=True)


def redis_db(url):
    pytest.importorskip("redis")
    from agno.db.redis import RedisDb

    return RedisDb(db_url=url)


@pytest.fixture
async def replica(request, build, scripted_model):
    """`replica(tools)` gives an agent on the shared database, which no other one's lock stops."""
    kind, id, opened = getattr(request, "param", "sqlite"), uuid4().hex, []
    server = {"postgresql": "postgres_url", "redis": "redis_url"}.get(kind.split()[-1])
    url = server and request.getfixturevalue(server)
    open_db = {
        "sqlite": lambda: "sqlite:///toolspan.db",
        "async sqlite": lambda: AsyncSqliteDb(db_file="toolspan.db"),
        "postgresql": lambda: url,
        "async postgresql": lambda: AsyncPostgresDb(db_url=url),
        "redis": lambda: redis_db(url),
        "json": lambda: JsonDb(db_path="json"),
    }[kind]
    scripted_model.otherwise = obeys

    def replica(app):
        agent = build(app, db=open_db())
        agent.session_id, agent.runtime._lock = id, MemoryStore().lock
        opened.append(agent.db)
        return agent

    yield replica
    for db in opened:
        if asyncio.iscoroutine(closed := db.close()):
            await closed


def obeys(request):
    last = request.messages[-1]
    if last["role"] == "tool":
        return last["content"]
    return [call(name) for name in last["content"].split() if name in request.tools] or "Hello."


@pytest.fixture
def shop():
    """`charge` notes each key that it gets, and `stall` waits for `go`."""
    shop = SimpleNamespace(keys=[], stalled=asyncio.Event(), go=asyncio.Event(), stalls=False)

    async def stall() -> str:
        shop.stalled.set()
        await shop.go.wait()
        return "Back."

    async def charge(ctx: RunContext) -> str:
        shop.keys.append(ctx.idempotency_key)
        ctx.userdata["charges"] = ctx.userdata.get("charges", 0) + 1
        if shop.stalls:
            shop.stalls = False
            await stall()
        return f"Charge {ctx.userdata['charges']}."

    async def stalling(running):
        task = asyncio.create_task(running)
        await shop.stalled.wait()
        return task

    shop.charge, shop.tools, shop.stalling = charge, [charge, stall], stalling
    return shop


async def userdata_of(agent):
    return (await agent.aget_conversation(agent.session_id)).session.userdata


def sql(statement):
    with closing(sqlite3.connect("toolspan.db")) as db, db:
        return db.execute(statement).fetchall()


@on_every_database
async def test_a_call_that_was_cut_short_keeps_its_key(replica, shop, scripted_model):
    shop.stalls, one, other = True, replica(shop.tools), replica(shop.tools)
    first = await shop.stalling(one.arun("charge", metadata={"caller": "+15550100"}))
    await other.arun("Did it work?")
    assert scripted_model.last.texts("user") == ["charge", "Did it work?"]
    assert scripted_model.last.results == [CUT_SHORT]
    await other.arun("charge")
    await other.arun("charge")
    assert shop.keys[0] == shop.keys[1] != shop.keys[2]
    shop.go.set()
    run = await first
    assert (run.status, "Tools have run" in run.content) == ("ERROR", True)
    conversation = await one.aget_conversation(one.session_id)
    assert conversation.session.userdata == {"charges": 2}
    assert conversation.session.caller == "+15550100"
    await one.arun("Well?")
    assert scripted_model.last.results == [CUT_SHORT, "Charge 1.", "Charge 2."]


@pytest.mark.parametrize("beside", [True, False], ids=["in its batch", "in the model"])
async def test_a_result_is_saved_before_its_run_ends(replica, shop, scripted_model, beside):
    one, other = replica(shop.tools), replica(shop.tools)
    if not beside:
        scripted_model.add(call("charge"), Step("Late.", delay=60))
    first = asyncio.create_task(one.arun("charge stall"))
    while not await userdata_of(other):
        await asyncio.sleep(0.01)
    while not beside and len(scripted_model.requests) < 2:
        await asyncio.sleep(0.01)
    await other.arun("charge")
    assert scripted_model.last.results == ["Charge 1.", *[CUT_SHORT] * beside, "Charge 2."]
    await other.arun("charge")
    assert shop.keys[0] == shop.keys[1] != shop.keys[2]
    first.cancel()
    shop.go.set()


@on_every_database
@pytest.mark.parametrize("is_new", [True, False])
async def test_a_replica_that_was_overtaken_starts_no_tool(replica, shop, is_new):
    one, other = replica(shop.tools), replica(shop.tools)
    if not is_new:
        await one.arun("Hi.")
    one.pre_hooks = [shop.tools[1]]
    first = await shop.stalling(one.arun("charge"))
    assert (await other.arun("charge")).content == "Charge 1."
    shop.go.set()
    assert (
        await first
    ).content == "The session was not saved, as something else changed it meanwhile."
    assert (len(shop.keys), await userdata_of(one)) == (1, {"charges": 1})


@pytest.mark.parametrize("replica", KINDS[:-1], indirect=True)
async def test_of_replicas_that_save_together_one_wins(replica):
    together = asyncio.Barrier(4)
    agents = [replica([]) for _ in range(4)]
    for agent in agents:
        await agent.arun("Hi.")

    async def wait():
        await together.wait()

    for agent in agents:
        agent.post_hooks = [wait]
    runs = await asyncio.gather(*(agent.arun("Again.") for agent in agents))
    assert sorted(run.status for run in runs) == ["COMPLETED", *["ERROR"] * 3]
    assert len((await agents[0].aget_session()).runs) == 5


async def test_the_record_of_a_call_holds_none_of_the_history(replica, shop):
    agent = replica(shop.tools)
    await agent.arun("charge earlier")
    running = await shop.stalling(agent.arun("stall now"))
    ((row,),) = sql("SELECT session_data FROM agno_sessions")
    assert "stall now" in row and "earlier" not in row and "Charge 1." not in row
    shop.go.set()
    await running


async def test_a_read_only_call_needs_no_record(replica, shop, scripted_model):
    app = [shop.charge, function_tool(shop.tools[1], read_only=True)]
    one, other = replica(app), replica(app)
    await one.arun("Hi.")
    before = sql("SELECT session_data FROM agno_sessions")
    first = await shop.stalling(one.arun("stall"))
    await asyncio.sleep(0.2)  # It starts before the model's reply has ended.
    assert sql("SELECT session_data FROM agno_sessions") == before
    shop.go.set()
    assert (await first).content == "Back."

    shop.go.clear()
    second = asyncio.create_task(one.arun("charge stall"))
    while not await userdata_of(other):
        await asyncio.sleep(0.01)
    await other.arun("Well?")
    assert scripted_model.last.results[-2] == "Charge 1."
    assert "may run again" in scripted_model.last.results[-1]
    shop.go.set()
    await second


async def test_an_approved_call_that_was_cut_short(replica, shop, scripted_model):
    shown = []

    async def note_key(ctx, call, proceed):
        shown.append(ctx.idempotency_key)
        return await proceed(ctx, call)

    tool = function_tool(shop.charge, requires_confirmation=True)
    app = App(Agent(tools=[tool]), middleware=[note_key])
    shop.stalls, one, other = True, replica(app), replica(app)
    paused = await one.arun("charge")
    paused.requirements[0].confirm()
    first = await shop.stalling(one.acontinue_run(paused))
    replay = await other.acontinue_run(paused)
    assert (replay.status, "cut short" in replay.content, len(shop.keys)) == ("ERROR", True, 1)
    again = await other.arun("charge")
    assert scripted_model.last.results == [CUT_SHORT]
    again.requirements[0].confirm()
    await other.acontinue_run(again)
    assert shop.keys == [shown[0]] * 2
    shop.go.set()
    await first


class GetAmount(Task[int]):
    instructions = "Get the amount."


class Desk(Agent):
    @function_tool
    def ask(self) -> GetAmount:
        return GetAmount(then=self.pay)

    async def pay(self, ctx: RunContext, answer: int | None) -> str:
        return await ctx.dependencies(ctx)


async def test_a_task_is_stored_as_finished_before_its_follow_up(replica, shop, scripted_model):
    app = App(Desk, dependencies=shop.charge)
    shop.stalls, one, other = True, replica(app), replica(app)
    scripted_model.add(call("ask"), call("submit_get_amount", answer=5))
    first = await shop.stalling(one.arun("Pay five."))
    await other.arun("submit_get_amount")
    assert (list(scripted_model.last.tools), len(shop.keys)) == (["ask"], 1)
    shop.go.set()
    await first


async def test_an_approval_that_cannot_be_recorded_can_be_given_again(replica, shop):
    agent = replica([function_tool(shop.charge, requires_confirmation=True)])
    paused = await agent.arun("charge")
    paused.requirements[0].confirm()
    sql("CREATE TRIGGER full BEFORE UPDATE ON agno_sessions BEGIN SELECT RAISE(FAIL, ''); END")
    assert ((await agent.acontinue_run(paused)).status, shop.keys) == ("ERROR", [])
    sql("DROP TRIGGER full")
    assert (await agent.acontinue_run(paused)).content == "Charge 1."


@pytest.mark.parametrize(("is_same", "told"), [(True, "Charge 1."), (False, CUT_SHORT)])
async def test_after_a_failed_save_any_replica_knows(replica, shop, scripted_model, is_same, told):
    shop.stalls, one = True, replica(shop.tools)
    first = await shop.stalling(one.arun("charge"))
    sql("CREATE TRIGGER full BEFORE UPDATE ON agno_sessions BEGIN SELECT RAISE(FAIL, ''); END")
    shop.go.set()
    assert "Tools have run" in (await first).content
    sql("DROP TRIGGER full")
    await (one if is_same else replica(shop.tools)).arun("charge")
    assert (scripted_model.last.results[0], len(set(shop.keys))) == (told, 1)
    assert await userdata_of(one) == {"charges": 1 + is_same}


async def test_a_key_lasts_until_the_outcome_is_known(replica):
    keys, go = [], asyncio.Event()

    @function_tool(timeout=0.01)
    async def charge(ctx: RunContext) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await go.wait()
        if len(keys) == 2:
            raise ToolError("The bank is closed.")
        return "Charged."

    for _ in range(4):
        await replica([charge]).arun("charge")
    go.set()
    assert keys[0] == keys[1] == keys[2] != keys[3]


@on_every_database
async def test_an_edit_from_before_a_run_does_not_undo_it(replica, shop):
    async def done(value):
        return await value if asyncio.iscoroutine(value) else value

    agent = replica(shop.tools)
    await agent.arun("charge")
    await agent.aset_session_name(session_name="Tea")
    session = await agent.aget_session()
    await agent.arun("charge")
    with pytest.raises(StateError):
        await done(agent.db.upsert_session(session))
    assert (await userdata_of(agent), await agent.aget_session_name()) == ({"charges": 2}, "Tea")


@pytest.mark.parametrize("kind", ["postgresql", "async postgresql", "redis"])
async def test_an_unreachable_database_is_not_an_empty_one(build, scripted_model, free_port, kind):
    url = f"{kind.split()[-1]}://127.0.0.1:{free_port()}/0"
    if kind == "redis":
        db = redis_db(url)
    else:
        db = AsyncPostgresDb(db_url=url) if "async" in kind else url
    agent = build([], db=db)
    agent.runtime._lock = MemoryStore().lock
    assert "cannot be read" in (await agent.arun("Hi.")).content
    assert not scripted_model.requests


async def test_a_locked_file_does_not_stop_the_loop(replica, shop):
    agent = replica(shop.tools)
    await agent.arun("Hi.")
    agent.pre_hooks = [shop.stalled.set]
    with closing(sqlite3.connect("toolspan.db", isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        run = await shop.stalling(agent.arun("charge"))
        assert not (await asyncio.wait([run], timeout=0.3))[0]
    assert (await run).content == "Charge 1."


@pytest.mark.parametrize("mode", [None, 0o644], ids=["new", "from an earlier release"])
@pytest.mark.parametrize("given", ["url", "uri", "object"])
async def test_the_files_are_private(build, scripted_model, mode, given):
    scripted_model.add("Hello.")
    if mode:
        Path("own.db").touch(mode)
    urls = {"url": "sqlite:///own.db", "uri": "sqlite:///file:own.db?uri=true"}
    earlier = os.umask(0o022)
    try:
        agent = build([], db=urls.get(given) or SqliteDb(db_file="own.db"))
        await agent.arun("Hi.")
    finally:
        os.umask(earlier)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in Path().iterdir()}
    assert modes == dict.fromkeys(["own.db", "own.db-wal", "own.db-shm"], 0o600)


async def test_sqlite_in_memory(build, shop, scripted_model):
    scripted_model.otherwise = obeys
    agent = build(shop.tools, db=SqliteDb(db_url="sqlite:///:memory:"))
    runs = [await agent.arun("charge", session_id="s") for _ in range(2)]
    assert runs[-1].content == "Charge 2."


async def test_the_words_of_a_result_do_not_decide_its_key(replica):
    keys, go = [], asyncio.Event()

    @function_tool(timeout=0.2)
    async def charge(ctx: RunContext) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            await go.wait()
        return "Charged."

    async def reword(ctx, request, proceed):
        outcome = await proceed(ctx, request)
        return CUT_SHORT if outcome.text == "Charged." else "No se sabe."

    for _ in range(3):
        await replica(App(Agent(tools=[charge]), middleware=[reword])).arun("charge")
    go.set()
    assert keys[0] == keys[1] != keys[2]


async def test_a_second_call_beside_one_in_the_background_has_its_own_key(replica, shop):
    @function_tool(background=True)
    async def charge(ctx: RunContext) -> str:
        shop.keys.append(ctx.idempotency_key)
        await shop.go.wait()
        return "Charged."

    agent = replica([charge])
    await agent.arun("charge")
    await agent.arun("charge")
    shop.go.set()
    await agent.runtime.drain()
    await agent.arun("charge")
    await agent.runtime.drain()
    assert len(set(shop.keys)) == 3


async def test_a_background_call_that_timed_out_keeps_its_key(replica, shop):
    @function_tool(background=True, timeout=0.2)
    async def charge(ctx: RunContext) -> str:
        shop.keys.append(ctx.idempotency_key)
        if len(shop.keys) == 1:
            await asyncio.sleep(0.4)
        return "Charged."

    for _ in range(3):
        agent = replica([charge])
        await agent.arun("charge")
        await agent.runtime.drain()
    assert shop.keys[0] == shop.keys[1] != shop.keys[2]


async def test_of_two_equal_background_calls_the_unknown_one_keeps_its_key(replica, shop):
    @function_tool(background=True)
    async def charge(ctx: RunContext) -> str:
        shop.keys.append(ctx.idempotency_key)
        if len(shop.keys) == 1:
            await shop.go.wait()
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
        return "Charged."

    agent = replica([charge])
    for _ in range(3):  # The third run reads the second one's result, while the first goes on.
        await agent.arun("charge")
    shop.go.set()
    await agent.runtime.drain()
    await agent.arun("charge")
    await agent.runtime.drain()
    assert shop.keys[3] == shop.keys[0] and len(set(shop.keys)) == 3


@pytest.mark.parametrize("replica", ["postgresql", "redis"], indirect=True)
async def test_one_slow_call_to_a_database_server_holds_up_no_other(replica):
    db, together = replica([]).db, threading.Barrier(2, timeout=5)
    places = await asyncio.gather(off_loop(db, together.wait), off_loop(db, together.wait))
    assert sorted(places) == [0, 1]
