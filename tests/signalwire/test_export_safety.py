"""Exported tools whose requests overlap, come out of order, or outlive their process."""

import asyncio
import time

import pytest

from toolspan import RunContext, export_tools, function_tool
from toolspan.adapter import StoreError
from toolspan.testing.conformance.rig import eventually


@pytest.fixture
def mine(sdk):
    """`mine(*tools)` gives a hand-built agent. All of them accept each other's tokens."""

    def mine(*tools, **settings):
        agent = sdk.AgentBase("mine", basic_auth=("a", "b")).set_prompt_text("Help.")
        agent._session_manager.secret_key = "shared"
        for each in export_tools(tools, "signalwire", **settings):
            agent.define_tool(**each)
        return agent

    return mine


@pytest.fixture
def started(monkeypatch):
    """`started(seconds_ago)` sets when this process began."""
    name = "toolspan_signalwire.restarts.STARTED_AT"
    return lambda seconds_ago=0: monkeypatch.setattr(name, time.time() - seconds_ago)


async def add(ctx: RunContext, item: str) -> str:
    ctx.userdata.setdefault("items", []).append(item)
    return " ".join(ctx.userdata["items"])


def clear(ctx: RunContext) -> str:
    del ctx.userdata["items"]
    return "Cleared."


@pytest.mark.parametrize("on_replicas", [False, True])
async def test_requests_that_are_sent_together_keep_every_write(
    mine, dial, client, store, on_replicas
):
    settings = {"store": store} if on_replicas else {}
    call = await dial(mine(add, clear, **settings))
    other = client(mine(add, clear, **settings)) if on_replicas else None
    soup, pie = call.request("add", item="soup"), call.request("add", item="pie")
    for reply in await call.deliver(soup), await call.deliver(pie, other):
        call.apply(reply)
    assert call.data["items"] == ["soup", "pie"]
    cleared, tea = call.request("clear"), call.request("add", item="tea")
    await call.deliver(cleared, other)  # Its reply is lost.
    call.apply(await call.deliver(tea))
    assert call.data["items"] == ["tea"]


async def test_the_next_tool_sees_what_an_overtaken_reply_undid(mine, dial):
    call = await dial(mine(add))
    replies = [await call.deliver(call.request("add", item=item)) for item in ("soup", "pie")]
    for reply in reversed(replies):
        call.apply(reply)
    await call.use("add", item="tea")
    assert call.data["items"] == ["soup", "pie", "tea"]


async def test_what_the_agents_own_functions_set_is_kept(mine, dial):
    call = await dial(mine(add))
    await call.use("add", item="soup")
    del call.data["items"]
    assert await call.use("add", item="pie") == "pie"
    await call.deliver(call.request("add", item="tea"))  # Its reply is lost.
    call.data["items"] = ["figs"]
    assert await call.use("add", item="jam") == "figs jam"


async def test_callers_do_not_share_userdata(mine, dial):
    agent = mine(add)
    first, second = await dial(agent), await dial(agent, "call-2")
    assert [await first.use("add", item="a"), await second.use("add", item="b")] == ["a", "b"]
    come_back = (await dial(agent)).request("add", item="c") | {"ai_session_id": "next"}
    assert (await first.deliver(come_back))["response"] == "c"


async def begin(call, till):
    till.may_finish.clear()
    running = asyncio.create_task(call.use("charge", amount=5))
    await till.started.wait()
    return running


async def test_overlapping_tools_run_together_on_one_userdata(mine, dial, till, new_sdk):
    def tip(ctx: RunContext) -> str:
        ctx.userdata = ctx.userdata | {"total": 1}
        return ctx.userdata["tier"]

    call = await dial(mine(till.charge, tip))
    running = await begin(call, till)
    call.data["tier"] = "gold"
    assert await call.use("tip") == "gold"
    call.data["tier"] = "silver"
    till.may_finish.set()
    await running
    assert (call.data["total"], call.data["tier"]) == (6, "silver")


async def test_replicas_take_turns_unless_a_tool_takes_no_context(
    mine, dial, client, till, store, new_sdk
):
    tools = till.charge, function_tool(lambda: "Nine to five.", name="hours")
    call, other = await dial(mine(*tools, store=store)), client(mine(*tools, store=store))
    running = await begin(call, till)
    second = asyncio.create_task(call.deliver(call.request("charge", amount=2), other))
    assert (await call.deliver(call.request("hours"), other))["response"] == "Nine to five."
    till.may_finish.set()
    await running
    call.apply(await second)
    assert call.data["total"] == 7


async def test_a_write_after_a_timeout_goes_with_the_next_reply(mine, dial, till, store, new_sdk):
    store.shared = False
    call = await dial(mine(function_tool(till.charge, timeout=0.01), till.total, store=store))
    await (await begin(call, till))
    till.may_finish.set()
    await eventually(lambda: any("userdata" in key for key in store._values))
    assert (await call.use("total"), call.data["total"]) == ("5", 5)


async def test_a_tool_does_not_run_on_userdata_that_may_be_stale(mine, dial, till, store):
    call, get = await dial(mine(till.charge, store=store)), store.get

    async def fail(key):
        raise StoreError("down")

    store.get = fail
    assert "did not run" in await call.use("charge", amount=5)
    store.get = get
    assert await call.use("charge", amount=5) == "Receipt 1"


@pytest.mark.parametrize("earlier", [0, 1])
async def test_a_redelivery_after_a_restart_does_not_run(
    mine, dial, client, till, started, earlier
):
    call = await dial(mine(till.charge))
    for _ in range(earlier):
        await call.use("charge", amount=1)
    await call.deliver(request := call.request("charge", amount=5))
    started()
    call.http = client(mine(till.charge))
    assert "unknown" in call.apply(await call.deliver(request))
    assert len(till.keys) == earlier + 1
    assert await call.use("charge", amount=6) == f"Receipt {earlier + 2}"


@pytest.mark.parametrize("is_copied", [False, True])
async def test_a_new_caller_is_served_by_a_worker_that_started_later(
    mine, dial, client, till, started, is_copied
):
    first = mine(till.charge)
    if is_copied:
        first.set_dynamic_config_callback(lambda query, body, headers, copy: None)
    started()
    call = await dial(first)
    call.http = client(mine(till.charge))
    assert await call.use("charge", amount=5) == "Receipt 1"


async def test_the_call_log_also_shows_which_requests_are_new(mine, dial, till, started):
    def said(seconds_ago):
        return {"role": "user", "content": "Pay.", "timestamp": (time.time() - seconds_ago) * 1e6}

    call = await dial(mine(till.charge))
    started()
    old = call.request("charge", [said(60)], amount=1) | {"meta_data": {}}
    assert "unknown" in (await call.deliver(old))["response"]
    assert await call.use("charge", [said(60), said(-5)], amount=2) == "Receipt 1"


async def test_nothing_is_refused_once_no_redelivery_can_come(mine, dial, till, started):
    call = await dial(mine(till.charge))
    started(1000)
    request = call.request("charge", amount=5) | {"meta_data": {"toolspan_began": "1.0"}}
    assert (await call.deliver(request))["response"] == "Receipt 1"


async def test_a_new_process_for_each_request_is_no_restart(mine, dial, till, started, monkeypatch):
    call = await dial(mine(till.charge))
    started()
    monkeypatch.setenv("GATEWAY_INTERFACE", "CGI/1.1")
    assert await call.use("charge", amount=5) == "Receipt 1"
