"""Nothing runs twice, and no write is lost."""

import asyncio
import json
import logging

import pytest

from toolspan import Agent, App, RunContext, function_tool
from toolspan.adapter.serving import MemoryStore
from toolspan.testing import call as model_call


def asking(*ids):
    function = {"name": "charge", "arguments": json.dumps({"amount": 5})}
    return {"role": "assistant", "tool_calls": [{"id": id, "function": function} for id in ids]}


def answered(id):
    return {"role": "tool", "tool_call_id": id, "content": "Receipt"}


async def test_a_redelivery_gets_the_first_answer_and_is_logged(till, build, dial, caplog):
    caplog.set_level(logging.INFO, "toolspan")
    call = await dial(build(till.tools))
    request = call.request("charge", amount=5)
    first = await call.deliver(request)
    call.apply(first)
    for amount in range(40):
        await call.use("charge", amount=amount)
    assert await call.redeliver(request) == first
    assert len(set(till.keys)) == len(till.keys) == 41
    events = [each for each in caplog.records if getattr(each, "event", "") == "call"]
    assert [each.redelivery for each in events] == [False] * 41 + [True]


async def test_a_real_second_call_runs(till, build, dial):
    call = await dial(build(till.tools))
    assert [await call.use("charge", amount=5) for _ in range(2)] == ["Receipt 1", "Receipt 2"]


@pytest.mark.parametrize("replicas", [1, 2])
async def test_a_redelivery_waits_for_the_first(till, build, dial, client, replicas):
    store = MemoryStore()
    agents = [build(till.tools, store=store) for _ in range(replicas)]
    call = await dial(agents[0])
    request = call.request("charge", amount=5)
    till.may_finish.clear()
    first = asyncio.create_task(call.deliver(request))
    await till.started.wait()
    again = asyncio.create_task(call.redeliver(request, client(agents[-1])))
    await asyncio.sleep(0.05)
    till.may_finish.set()
    assert await first == await again
    assert len(till.keys) == 1


async def test_the_tool_outlives_a_client_that_gives_up(till, build, dial):
    call = await dial(build(till.tools))
    request = call.request("charge", amount=5)
    till.may_finish.clear()
    first = asyncio.create_task(call.deliver(request))
    await till.started.wait()
    first.cancel()
    till.may_finish.set()
    assert call.apply(await call.redeliver(request)) == "Receipt 1"
    assert await call.use("total") == "5"


async def test_the_key_is_the_same_where_no_store_is_shared(till, build, dial, client):
    call = await dial(build(till.tools))
    request = call.request("charge", amount=5)
    await call.deliver(request)
    await call.deliver(request, client(build(till.tools)))
    assert till.keys[0] == till.keys[1]


async def test_one_call_twice_in_a_batch_runs_twice_and_no_more(till, build, dial):
    call = await dial(build(till.tools))
    log = [{"role": "user", "content": "Pay both."}, asking("a", "b")]
    first = call.request("charge", log, amount=5)
    call.apply(await call.deliver(first))
    await call.deliver(first)
    second = call.request("charge", [*log, answered("a")], amount=5)
    for request in (second, second, first):
        await call.deliver(request)
    assert len(till.keys) == 2


async def test_the_model_is_told_when_two_identical_calls_ran_once(till, scripted_model):
    scripted_model.add([model_call("charge", amount=5) for _ in range(2)], "Done.")
    async with App(Agent(tools=till.tools)).chat("signalwire", model=scripted_model.model) as chat:
        await chat.send("Pay both.")
    assert (str(scripted_model.requests[-1]).count("ran only once"), len(till.keys)) == (1, 1)


async def test_call_ids_that_a_model_reuses_are_told_apart(till, build, dial):
    call = await dial(build(till.tools))
    await call.use("charge", [asking("call_0")], amount=5)
    await call.use("charge", [asking("call_0"), answered("call_0"), asking("call_0")], amount=5)
    assert len(till.keys) == 2


async def test_overlapping_writes_are_kept_whichever_reply_lands_last(till, build, dial, client):
    store = MemoryStore()
    agents = [build(till.tools, store=store) for _ in range(2)]
    call = await dial(agents[0])
    replies = await asyncio.gather(
        *(call.deliver(call.request("charge", amount=n), client(agents[n % 2])) for n in range(6))
    )
    call.apply(replies[0])
    assert await call.use("total") == "15"


async def test_the_carried_state_wins_when_it_is_newer(till, build, dial, client):
    call = await dial(build(till.tools))
    other = client(build(till.tools))
    call.apply(await call.deliver(call.request("charge", amount=5), other))
    assert await call.use("total") == "5"


async def test_the_deadline_gets_an_answer_and_the_write_is_kept(till, build, dial, client):
    store = MemoryStore()
    call = await dial(build(till.tools, store=store))
    hasty = client(build(till.tools, store=store, deadline=0.05))
    request = call.request("charge", amount=5)
    till.may_finish.clear()
    assert "unknown" in call.apply(await call.deliver(request, hasty))
    await till.started.wait()
    elsewhere = client(build(till.tools, store=store, deadline=0.05))
    assert "unknown" in call.apply(await call.deliver(request, elsewhere))
    till.may_finish.set()
    assert (await call.use("total"), len(till.keys)) == ("5", 1)


async def test_nothing_runs_while_the_store_is_down(till, build, dial, store):
    call = await dial(build(till.tools, store=store))
    store.is_down = True
    assert "did not run" in await call.use("charge", amount=5)
    assert [(await call.http.get(path)).status_code for path in ("/health", "/ready")] == [200, 503]
    store.is_down = False
    assert await call.use("charge", amount=5) == "Receipt 1"
    assert (await call.http.get("/ready")).status_code == 200


async def test_a_store_that_fails_during_a_tool_does_not_hide_its_result(till, build, dial, store):
    call = await dial(build(till.tools, store=store))
    request = call.request("charge", amount=5)
    till.may_finish.clear()
    first = asyncio.create_task(call.deliver(request))
    await till.started.wait()
    store.is_down = True
    till.may_finish.set()
    result, warning = call.apply(await first).splitlines()
    assert (result, "could not be saved" in warning) == ("Receipt 1", True)
    store.is_down = False
    assert "unknown" in (await call.deliver(request))["response"]
    assert await call.use("total") == "5"


async def test_a_redelivery_with_the_store_down_is_not_told_that_nothing_ran(
    till, build, dial, store
):
    call = await dial(build(till.tools, store=store))
    request = call.request("charge", amount=5)
    await call.deliver(request)
    store.is_down = True
    assert "may have taken effect" in (await call.deliver(request))["response"]


async def test_a_replica_that_cannot_open_the_state_still_gives_the_first_answer(till, build, dial):
    store = MemoryStore()
    call = await dial(build(till.tools, store=store))
    request = call.request("charge", amount=5)
    first = await call.deliver(request)
    (record,) = [key for key in store._values if ":call:" in key]
    await store.set(record, "v1.spoilt", 60)
    assert await call.deliver(request) == first


async def test_the_model_can_ask_again_after_an_unknown_outcome(till, build, dial, client):
    store = MemoryStore()
    call = await dial(build(till.tools, store=store))
    hasty = client(build(till.tools, store=store, deadline=0.05))
    till.may_finish.clear()
    assert "unknown" in call.apply(await call.deliver(call.request("charge", amount=5), hasty))
    await till.started.wait()
    till.may_finish.set()
    assert await call.use("charge", amount=5) == "Receipt 2"


async def test_a_write_after_the_timeout_is_stored_and_shutdown_waits(till, build, dial, client):
    store, tools = MemoryStore(), [function_tool(till.charge, timeout=0.01), till.total]
    call = await dial(agent := build(tools, store=store))
    till.may_finish.clear()
    assert "unknown" in await call.use("charge", amount=5)
    assert await call.use("total") == "0"
    asyncio.get_running_loop().call_later(0.05, till.may_finish.set)
    await agent.router.drain()
    assert till.may_finish.is_set()
    reply = await call.deliver(call.request("total"), client(build(tools, store=store)))
    assert reply["response"] == "5"


async def test_a_call_that_began_with_the_store_down_starts_at_its_hook(build, dial, store):
    store.is_down = True
    call = await dial(build(App(Agent(lambda ctx: "Be brief.")), store=store))
    store.is_down = False
    await call.use("startup_hook")
    assert call.data["toolspan_prompt"] == "Be brief."


async def test_hooks_run_once_and_on_end_waits_for_tools(till, build, dial):
    events = []
    app = App(
        Agent(tools=till.tools),
        on_start=lambda ctx: events.append("start"),
        on_end=lambda ctx: events.append(dict(ctx.userdata)),
    )
    agent = build(app)
    await dial(agent)
    call = await dial(agent)
    charge, hangup = call.request("charge", amount=5), call.request("hangup_hook")
    till.may_finish.clear()
    running = [asyncio.create_task(call.deliver(charge))]
    await till.started.wait()
    running += [asyncio.create_task(call.deliver(hangup)) for _ in range(2)]
    await asyncio.sleep(0.05)
    till.may_finish.set()
    await asyncio.gather(*running)
    for request in (hangup, charge):
        assert "has ended" in (await call.deliver(request))["response"]
    assert (events, len(till.keys)) == (["start", {"total": 5}], 1)


async def test_a_finished_call_leaves_only_a_mark(till, build, dial):
    store = MemoryStore()
    call = await dial(build(till.tools, store=store))
    for function, arguments in [("charge", {"amount": 5}), ("total", {}), ("hangup_hook", {})]:
        await call.use(function, **arguments)
    assert [value.split()[0] for value, _ in store._values.values()] == ["ended"]


async def test_instructions_that_raise_do_not_hide_a_result(till, build, dial):
    agent = Agent(lambda ctx: f"{1 / (5 - ctx.userdata.get('total', 0))}", tools=till.tools)
    call = await dial(build(App(agent)))
    assert await call.use("charge", amount=5) == "Receipt 1"
    assert await call.use("total") == "5"


async def test_toggles_that_were_lost_are_sent_again(till, build, dial):
    refund = function_tool(lambda: "ok", name="refund", enabled=lambda ctx: ctx.userdata)
    call = await dial(build([*till.tools, refund]))
    assert not call.functions["refund"]["active"]
    await call.deliver(call.request("charge", amount=5))
    reply = await call.deliver(call.request("total"))
    assert {"function": "refund", "active": True} in reply["action"][1]["toggle_functions"]
    call.apply(reply)
    assert len((await call.deliver(call.request("total")))["action"]) == 1


def leave(ctx: RunContext) -> None:
    ctx.session.end()


async def test_an_ending_is_sent_once(till, build, dial):
    call = await dial(build([leave, till.total]))
    first = await call.deliver(call.request("leave"))
    call.apply(first)
    later = [await call.deliver(call.request(name)) for name in ("total", "leave")]
    assert [{"hangup": True} in each["action"] for each in (first, *later)] == [True, False, False]


async def test_an_ending_that_was_lost_can_be_asked_for_again(build, dial):
    call, line = await dial(build([leave])), {"role": "user", "content": "Goodbye."}
    await call.deliver(call.request("leave", [line]))
    asked = {
        "role": "assistant",
        "tool_calls": [{"function": {"name": "leave", "arguments": "{}"}}],
    }
    reply = await call.deliver(
        call.request("leave", [line, {"role": "assistant", "content": "Sorry?"}, line, asked])
    )
    assert {"hangup": True} in reply["action"]


async def test_a_hung_tool_holds_back_neither_a_handoff_nor_a_hang_up(till, build, dial):
    last = Agent(name="last", tools=[leave])
    onward = function_tool(lambda: last, name="onward")
    agent = build(App(Agent(tools=[till.charge, onward]), agents=[last]))
    call = await dial(agent)
    till.may_finish.clear()
    agent.settings.__dict__["deadline"] = 0.05
    assert "unknown" in await call.use("charge", amount=5)
    await till.started.wait()
    agent.settings.__dict__["deadline"] = 30
    assert await call.use("onward") == "Transferred to last."
    assert {"hangup": True} in (await call.deliver(call.request("leave")))["action"]
    till.may_finish.set()
    await agent.router.drain()
