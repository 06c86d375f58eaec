"""Background tools, tasks and restarts, where a request meets another process than the last."""

import asyncio
import time
from contextlib import nullcontext

import pytest

from toolspan import Agent, App, RunContext, Task, function_tool
from toolspan.adapter import StoreError
from toolspan.testing.conformance.rig import eventually


def tip(ctx: RunContext, amount: int) -> str:
    ctx.userdata["total"] = ctx.userdata.get("total", 0) + amount
    return "Tipped."


@pytest.fixture
async def in_background(build, dial, client, till, store):
    """A call whose tool runs on one replica, while its requests go to another."""
    ended = []
    tools = [function_tool(till.charge, background=True), till.total, tip]
    app = App(Agent(tools=tools), on_end=lambda ctx: ended.append(ctx.userdata))
    holder, other = build(app, store=store), build(app, store=store)
    call = await dial(holder)
    till.may_finish.clear()
    assert "background" in await call.use("charge", amount=100)
    call.http, call.holder, call.ended = client(other), holder, ended
    yield call
    till.may_finish.set()
    await holder.router.drain()


async def test_both_replicas_add_to_one_total(in_background, till, store):
    call = in_background
    requests = [call.request("tip", amount=amount) for amount in (1, 2, 3)]
    replies = await asyncio.gather(*map(call.deliver, requests * 2))
    actions = [each["action"] for each in replies]
    assert actions[:3] == actions[3:] and await call.use("total") == "6"
    assert "tip" not in "".join(
        value for key, (value, _) in store._values.items() if key.endswith(":inbox:call-1")
    )
    till.may_finish.set()
    await call.holder.router.until_finished()
    request = call.request("total")
    told = call.apply(await call.deliver(request))
    assert told.startswith('106\n\ncharge({"amount": 100}): ') and told.endswith("Receipt 1")
    assert (await call.redeliver(request))["response"] == told
    assert await call.use("total") == "106"


async def test_a_hang_up_on_another_replica_waits_for_the_tool(in_background, till):
    asyncio.get_running_loop().call_later(0.3, till.may_finish.set)
    await in_background.use("hangup_hook")
    assert in_background.ended == [{"total": 100}]


async def test_the_talk_goes_on_after_an_outage(in_background, store):
    store.is_down = True
    assert "did not run" in await in_background.use("tip", amount=1)
    store.is_down = False
    store.age(3)
    assert await in_background.use("tip", amount=1) == "Tipped."


async def test_a_request_that_was_passed_on_is_never_said_not_to_have_run(
    in_background, till, store
):
    request = in_background.request("charge", amount=7)
    get = store.get

    async def fail_for_the_sender(key):
        if ":inbox:call-1:" in key:
            raise StoreError("cut off")
        return await get(key)

    store.get = fail_for_the_sender
    assert "outcome is unknown" in (await in_background.deliver(request))["response"]
    await eventually(lambda: len(till.keys) == 2)


async def test_a_save_that_timed_out_but_landed_does_not_cost_the_lock(in_background, till, store):
    call, set_if = in_background, store.set_if

    async def time_out_once(expected, values):
        is_written = await set_if(expected, values)
        if any(":call:" in key for key in values):
            store.set_if = set_if
            raise StoreError("timed out")
        return is_written

    store.set_if = time_out_once
    assert "could not be saved" in await call.use("tip", amount=1)
    till.may_finish.set()
    await call.holder.router.until_finished()
    assert (await call.use("total")).startswith("101\n")


async def test_a_tool_whose_replica_is_gone_is_reported_at_once(in_background, store):
    store.lock = lambda key, wait: nullcontext()
    assert "outcome is unknown" in await in_background.use("total")
    assert await in_background.use("total") == "0"


async def test_a_hung_tool_does_not_block_other_replicas(build, dial, client, till, store):
    hasty = build(till.tools, store=store, deadline=0.2)
    call = await dial(hasty)
    till.may_finish.clear()
    assert "unknown" in await call.use("charge", amount=5)
    call.http = client(build(till.tools, store=store))
    assert await call.use("total") == "0"
    till.may_finish.set()
    await hasty.router.drain()


async def test_what_a_tool_asks_for_past_the_deadline_goes_with_the_next_reply(build, dial, till):
    async def settle(ctx: RunContext) -> None:
        await till.charge(ctx, 5)
        ctx.session.say("It went through.")
        ctx.session.end()

    call = await dial(agent := build([settle, till.total], deadline=0.2))
    till.may_finish.clear()
    assert "unknown" in await call.use("settle")
    till.may_finish.set()
    await agent.router.until_finished()
    agent.settings.__dict__["deadline"] = 30
    reply = await call.deliver(call.request("total"))
    assert reply["action"][-2:] == [{"say": "It went through."}, {"hangup": True}]


async def test_a_store_that_cannot_lock_is_not_waited_for(build, dial, till, store):
    attempts = []

    def refuse(key, wait):
        attempts.append(key)
        raise StoreError("full")

    call = await dial(build(till.tools, store=store))
    store.lock = refuse
    assert ("did not run" in await call.use("total"), len(attempts)) == (True, 1)


class GetAmount(Task[int]):
    pass


def ask() -> GetAmount:
    return GetAmount(then=pay)


async def pay(ctx: RunContext, answer: int | None) -> str:
    return await ctx.dependencies.charge(ctx, answer)


async def test_then_does_not_run_unless_the_task_is_saved(build, dial, till, store):
    call = await dial(build(App(Agent(tools=[ask]), dependencies=till), store=store))
    await call.use("ask")
    set_if, writes = store.set_if, []

    async def fail_the_second(expected, values):
        writes.append(values)
        if len(writes) == 2:
            raise StoreError("down")
        return await set_if(expected, values)

    store.set_if = fail_the_second
    assert "not taken" in await call.use("submit_get_amount", answer=5)
    assert await call.use("submit_get_amount", answer=5) == "Receipt 1"


async def test_a_hang_up_waits_for_then(build, dial, till):
    ended = []
    app = App(Agent(tools=[ask]), dependencies=till, on_end=lambda c: ended.append(c.userdata))
    call = await dial(build(app))
    await call.use("ask")
    till.may_finish.clear()
    answering = asyncio.create_task(call.use("submit_get_amount", answer=5))
    await till.started.wait()
    asyncio.get_running_loop().call_later(0.05, till.may_finish.set)
    await asyncio.gather(call.use("hangup_hook"), answering)
    assert (ended, len(till.keys)) == ([{"total": 5}], 1)


def said(seconds_ago):
    return {"role": "user", "content": "Pay.", "timestamp": (time.time() - seconds_ago) * 1e6}


@pytest.fixture
def restart(monkeypatch):
    return lambda: monkeypatch.setattr("toolspan_signalwire.restarts.STARTED_AT", time.time())


async def test_after_a_restart_only_what_is_safe_runs(build, dial, client, till, restart):
    tools = [till.charge, function_tool(till.total, read_only=True)]
    call = await dial(build(tools))
    await call.use("charge", amount=1)
    batch = [call.request("charge", [said(60)], amount=2), call.request("charge", amount=3)]
    look, fresh = call.request("total"), call.request("charge", [said(60), said(-5)], amount=4)
    restart()
    call.http = client(build(tools))
    for request in batch * 2:
        assert "unknown" in (await call.deliver(request))["response"]
    assert (await call.deliver(look))["response"] == "1"
    assert (await call.deliver(fresh))["response"] == "Receipt 2"


async def test_state_from_a_replica_that_runs_beside_this_one_is_no_restart(
    build, dial, client, till, restart, monkeypatch
):
    started_at = time.time() - 1
    restart()
    call = await dial(build(till.tools))
    monkeypatch.setattr("toolspan_signalwire.restarts.STARTED_AT", started_at)
    call.http = client(build(till.tools))
    assert await call.use("charge", amount=1) == "Receipt 1"


@pytest.mark.parametrize("is_redelivery", [True, False])
async def test_then_runs_once_across_a_restart(build, dial, client, till, restart, is_redelivery):
    app = App(Agent(tools=[ask]), dependencies=till)
    call = await dial(build(app))
    await call.use("ask")
    request = call.request("submit_get_amount", [said(60 if is_redelivery else -5)], answer=5)
    if is_redelivery:
        await call.deliver(request)
    restart()
    call.http = client(build(app))
    assert ("unknown" in call.apply(await call.deliver(request))) == is_redelivery
    assert "not available" in await call.use("submit_get_amount", answer=5)
    assert len(till.keys) == 1


async def test_a_read_only_tool_runs_again_after_a_crash(build, dial, till, store):
    call = await dial(build([function_tool(till.total, read_only=True)], store=store))
    await call.deliver(request := call.request("total"))
    await store.delete(*[key for key in store._values if key.endswith(":answer")])
    assert (await call.deliver(request))["response"] == "0"
