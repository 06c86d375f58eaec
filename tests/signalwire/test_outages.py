"""Replicas that lose their lock, stores that fail or forget, and requests that come very late."""

import asyncio
import hashlib
import json
import random
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest

from toolspan import Agent, App, RunContext, function_tool
from toolspan.adapter import StoreBusyError, StoreError
from toolspan.testing.conformance.rig import eventually

STATE = "toolspan_state"
LARGE = random.Random(0).randbytes(50_000).hex()


def note(ctx: RunContext, word: str = "") -> int:
    ctx.userdata["words"] = ctx.userdata.get("words", "") + word
    return len(ctx.userdata["words"])


@pytest.fixture
def lapsing(store):
    """A store whose locks have all run out, as for a replica that was paused."""
    store.lock = lambda key, wait: nullcontext()
    return store


async def begin_charge(call, till, http=None):
    till.may_finish.clear()
    request = call.request("charge", amount=5)
    running = asyncio.create_task(call.deliver(request, http))
    await till.started.wait()
    return request, running


@pytest.mark.parametrize(
    ("error", "seconds", "answer"),
    [(StoreBusyError, 0, "Receipt 1"), (StoreError, 0.05, "did not run")],
)
async def test_a_busy_lock_is_told_from_a_failure_by_its_class_and_not_its_speed(
    build, dial, till, store, error, seconds, answer
):
    call, errors, lock = await dial(build(till.tools, store=store)), [error("No.")], store.lock

    @asynccontextmanager
    async def failing_once(key, wait):
        if errors:
            await asyncio.sleep(seconds)
            raise errors.pop()
        async with lock(key, wait):
            yield

    store.lock = failing_once
    assert answer in await call.use("charge", amount=5)


async def test_a_store_that_raises_a_plain_error_when_busy_runs_nothing_twice(
    build, dial, client, till, store
):
    lock = store.lock

    @asynccontextmanager
    async def plain(key, wait):
        try:
            async with lock(key, wait):
                yield
        except StoreBusyError:
            raise StoreError("Busy.") from None

    store.lock = plain
    call, replica = await dial(build(till.tools, store=store)), build(till.tools, store=store)
    request, running = await begin_charge(call, till)
    assert "unknown" in (await call.deliver(request, client(replica)))["response"]
    till.may_finish.set()
    assert (call.apply(await running), len(till.keys)) == ("Receipt 1", 1)


async def test_a_stale_replica_does_not_overwrite_and_says_so(build, dial, client, till, lapsing):
    stale, other = (build([*till.tools, note], store=lapsing) for _ in range(2))
    call = await dial(other)
    request, running = await begin_charge(call, till, client(stale))
    assert await call.use("note", word="ab") == "2"
    till.may_finish.set()
    reply = await running
    assert reply["response"].startswith("Receipt 1\nThe tool ran")
    assert STATE not in str(reply) and await call.redeliver(request) == reply
    call.apply(reply)
    assert (await call.use("note"), len(till.keys)) == ("2", 1)


async def test_a_stale_replica_starts_no_tool_on_its_old_state(build, dial, client, till, lapsing):
    stale, other = (build([*till.tools, note], store=lapsing) for _ in range(2))
    call = await dial(other)
    _, running = await begin_charge(call, till, client(stale))
    await call.use("note", word="ab")
    reply = await call.deliver(call.request("note", word="c"), client(stale))
    till.may_finish.set()
    await running
    assert (reply["response"], await call.use("note")) == ("3", "3")


async def test_state_that_was_never_stored_does_not_replace_a_write(build, dial, till, store):
    call = await dial(build([*till.tools, note], store=store))
    overlapping = call.request("note", word="ab")
    _, running = await begin_charge(call, till)
    await call.use("total")
    store.is_down = True
    till.may_finish.set()
    unsaved = await running
    store.is_down = False
    assert (await call.deliver(overlapping))["response"] == "2"
    call.apply(unsaved)
    assert await call.use("note") == "2"


async def test_a_store_that_loses_its_data_during_a_tool_loses_no_write(build, dial, till, store):
    call = await dial(build(till.tools, store=store))
    _, running = await begin_charge(call, till)
    store._values.clear()
    till.may_finish.set()
    assert ((await running)["response"], await call.use("total")) == ("Receipt 1", "5")


async def test_a_request_is_remembered_for_as_long_as_its_call(build, dial, till, store):
    call = await dial(build(till.tools, store=store))
    request = call.request("charge", amount=5)
    await call.deliver(request)
    store.age(20 * 3600)
    assert ("unknown" in (await call.deliver(request))["response"], len(till.keys)) == (True, 1)


@pytest.mark.parametrize("comes_back", ["never", "with the store up", "with the store down"])
async def test_nothing_runs_after_the_hang_up(build, dial, till, store, comes_back):
    events = []
    hooks = {"on_start": lambda ctx: events.append(1), "on_end": lambda ctx: events.append(0)}
    agent = build(App(Agent(tools=till.tools), **hooks), store=store)
    agent.needs_startup_hook = True
    call, sent = await dial(agent), []
    for function, arguments in [
        ("startup_hook", {}),
        ("charge", {"amount": 5}),
        ("hangup_hook", {}),
    ]:
        sent.append(call.request(function, **arguments))
        call.apply(await call.deliver(sent[-1]))
    store.age(20 * 3600)
    if comes_back != "never":
        store.is_down = comes_back.endswith("down")
        again = await dial(agent)
        store.is_down = False
        assert await again.use("total") == "0"
    for request in sent:
        assert "has ended" in (await call.deliver(request))["response"]
    assert (events, len(till.keys)) == ([1, 0] + [1] * (comes_back != "never"), 1)


async def test_a_hang_up_in_an_outage_runs_on_end_when_that_is_over(build, dial, till, store):
    ended = []
    app = App(Agent(tools=till.tools), on_end=lambda ctx: ended.append(ctx.userdata))
    call = await dial(agent := build(app, store=store))
    await call.use("charge", amount=5)
    store.is_down = True
    for _ in range(2):
        await call.use("hangup_hook")
    again = await dial(agent)
    store.is_down = False
    await agent.router.until_finished()
    assert (ended, await again.use("total")) == ([{"total": 5}], "0")


async def test_a_call_that_begins_in_an_outage_keeps_its_identity(build, dial, store):
    def who(ctx: RunContext) -> list:
        return [ctx.session.user_id, ctx.session.caller, dict(ctx.session.metadata)]

    call = await dial(build([who], store=store))
    store._values.clear()
    store.is_down = True
    body = {"call": {"call_id": call.id, "from": "+1555"}, "vars": {"userVariables": {"a": 1}}}
    swml = (await call.http.post("/?user_id=u1", json=body)).json()
    call.data = swml["sections"]["main"][-1]["ai"]["global_data"]
    store.is_down = False
    for _ in range(2):
        assert await call.use("who") == '["u1","+1555",{"a":1}]'


async def test_a_late_write_waits_out_an_outage_and_its_speech_goes_with_the_next_reply(
    build, dial, client, till, store
):
    @function_tool(timeout=0.01)
    async def charge(ctx: RunContext, amount: int) -> None:
        await till.charge(ctx, amount)
        ctx.session.say("It went through.")

    agent, other = (build([charge, till.total], store=store) for _ in range(2))
    call = await dial(agent)
    _, running = await begin_charge(call, till)
    call.apply(await running)
    store.is_down = True
    till.may_finish.set()
    asyncio.get_running_loop().call_later(0.1, setattr, store, "is_down", False)
    await agent.router.drain()
    call.http = client(other)
    call.apply(reply := await call.deliver(call.request("total")))
    assert (reply["response"], reply["action"][-1]) == ("5", {"say": "It went through."})
    assert len((await call.deliver(call.request("total")))["action"]) == 1


async def test_a_late_write_that_lands_during_the_save_is_kept(build, dial, till, store):
    agent = build([function_tool(till.charge, timeout=0.01), till.total], store=store)
    call, set_if = await dial(agent), store.set_if
    till.may_finish.clear()

    async def slowly(expected, values):
        if till.started.is_set():
            till.may_finish.set()
            await eventually(lambda: not agent.plan.running)
        return await set_if(expected, values)

    store.set_if = slowly
    assert "unknown" in await call.use("charge", amount=5)
    await agent.router.drain()
    assert await call.use("total") == "5"


async def test_large_state_stays_in_a_shared_store(build, dial, client, store):
    call = await dial(build([note], store=store))
    await call.use("note", word=LARGE)
    call.http = client(build([note], store=store))
    assert (await call.use("note", word="a"), len(str(call.data)) < 500) == ("100001", True)
    await call.use("hangup_hook")
    assert len(store._values) == 1


async def test_a_tool_is_refused_if_its_large_state_is_gone(build, dial, store, caplog):
    call = await dial(build([note], store=store))
    await call.use("note", word="a")
    backup = store._values.copy()
    await call.use("note", word=LARGE)
    for left in ({}, backup):
        store._values.clear()
        store._values.update(left)
        assert "cannot be opened" in await call.use("note")
    assert "no longer has it" in caplog.text


async def test_large_state_outlives_a_restart_with_the_default_store(build, dial, client, caplog):
    call = await dial(build([note]))
    await call.use("note", word=LARGE)
    await call.use("note")
    assert caplog.text.count("Set `store`") == 1
    call.http = client(build([note]))
    assert await call.use("note") == "100000"


async def test_large_state_is_carried_whole_when_its_save_fails(build, dial, till, store):
    call = await dial(build([*till.tools, note], store=store))
    await call.use("note", word=LARGE)
    _, running = await begin_charge(call, till)
    store.is_down = True
    till.may_finish.set()
    call.apply(await running)
    store.is_down = False
    assert (await call.use("total"), await call.use("note")) == ("5", "100000")
    assert len(call.data[STATE]) < 500


async def test_chat_shows_large_state(scripted_model):
    app = App(Agent(), on_start=lambda ctx: ctx.userdata.update(words=LARGE))
    async with app.chat("signalwire", model=scripted_model.model) as chat:
        assert chat.userdata == {"words": LARGE}
    assert chat.userdata == {"words": LARGE}


async def test_what_the_first_release_stored_still_counts(build, dial, store):
    def keep(ctx: RunContext, word: str) -> list:
        return ctx.userdata["words"]

    agent = build([keep], store=store)
    call, prefix = await dial(agent), agent.answers.prefix
    sealed = call.data[STATE] = Path(__file__).with_name("sealed_v1.txt").read_text().strip()
    parts = (call.id, "keep", json.dumps({"word": "a"}), sealed[:32], "None")
    key = hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
    await store.set(f"{prefix}call:{call.id}", f"{sealed} {key}", 60)
    await store.set(prefix + key, '{"response": "Kept."}', 60)
    assert (await call.redeliver(call.request("keep", word="a")))["response"] == "Kept."
    assert await call.use("keep", word="b") == '["a"]'
    await store.set(f"{prefix}call:{call.id}", "ended", 60)
    assert "has ended" in await call.use("keep", word="c")


async def test_a_refused_redelivery_warns_that_the_first_may_run(build, dial, client, till, store):
    def timing_out(key, wait):
        raise StoreError("timed out")

    paused, other = (build(till.tools, store=store) for _ in range(2))
    call = await dial(other)
    request = call.request("charge", amount=5)
    store.lock = timing_out  # The store is back by the time that it is asked for the mark.
    told = call.apply(await call.deliver(request))
    del store.lock
    await call.deliver(request, client(paused))
    assert len(till.keys) == 1
    assert "may have taken effect" in told
