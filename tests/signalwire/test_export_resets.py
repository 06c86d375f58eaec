"""Exported tools beside plain functions that reset or clear `global_data`."""

import asyncio
import random

import pytest

from toolspan import RunContext, export_tools


async def add(ctx: RunContext, key: str, item: str, wait: float = 0) -> str:
    await asyncio.sleep(wait)
    ctx.userdata.setdefault(key, []).append(item)
    return "Added."


async def show(ctx: RunContext, key: str, wait: float = 0) -> str:
    await asyncio.sleep(wait)
    return " ".join(sorted(ctx.userdata.get(key, ())))


def empty(ctx: RunContext, key: str) -> None:
    ctx.userdata[key] = []


@pytest.fixture
def shop(sdk):
    from toolspan_signalwire.sdk import FunctionResult

    def reset(args, body):
        return FunctionResult("Reset.").update_global_data({args["key"]: []})

    def unset(args, body):
        return FunctionResult("Unset.").remove_global_data([args["key"]])

    def clear(args, body):
        return FunctionResult("Cleared.").remove_global_data(list(body["global_data"]))

    def shop(data=None, **settings):
        agent = sdk.AgentBase("mine", basic_auth=("a", "b")).set_prompt_text("Help.")
        agent._session_manager.secret_key = "shared"
        agent.set_global_data({"cart": []} if data is None else data)
        for each in export_tools([add, show, empty], "signalwire", **settings):
            agent.define_tool(**each)
        for each in (reset, unset, clear):
            agent.define_tool(each.__name__, "Start again.", {"key": {"type": "string"}}, each)
        return agent

    return shop


async def in_call_order(call, *requests):
    for reply in await asyncio.gather(*map(call.deliver, requests)):
        call.apply(reply)


@pytest.mark.parametrize("order", ["calls", "finishing"])
@pytest.mark.parametrize("on_replicas", [False, True])
async def test_random_batches_lose_no_write_and_undo_no_reset(
    shop, dial, client, store, order, on_replicas
):
    settings = {"store": store} if on_replicas else {}
    agent, other = shop(**settings), client(shop(**settings)) if on_replicas else None
    for seed in range(8):
        chance, call = random.Random(seed), await dial(agent, f"call-{seed}")
        expected = {"cart": [], "notes": []}
        for turn in range(10):
            requests = []
            for place in range(chance.randint(1, 3)):
                key, item = chance.choice(list(expected)), f"{turn}.{place}"
                requests.append(call.request("add", key=key, item=item, wait=chance.random() / 200))
                expected[key].append(item)
            sent = [
                asyncio.create_task(call.deliver(r, chance.choice([None, other]))) for r in requests
            ]
            for reply in sent if order == "calls" else asyncio.as_completed(sent):
                call.apply(await reply)
            key = chance.choice(list(expected))
            if plain := chance.choice(["reset", "unset", "clear", None, None]):
                await call.use(plain, key=key)
                expected |= {each: [] for each in (expected if plain == "clear" else [key])}
            for key, items in expected.items():
                shown = await call.use("show", key=key, wait=turn / 1e6)  # No call is a repeat.
                assert shown == " ".join(items), (seed, turn)
                if order == "finishing":
                    assert sorted(call.data.get(key, ())) == items


async def test_a_reset_stands_after_replies_came_in_the_order_of_the_calls(shop, dial):
    call = await dial(shop())
    slow = call.request("add", key="cart", item="pie", wait=0.02)
    await in_call_order(call, slow, call.request("add", key="notes", item="no nuts"))
    await call.use("reset", key="cart")
    await call.use("add", key="cart", item="tea")
    assert (call.data["cart"], call.data["notes"]) == (["tea"], ["no nuts"])


async def test_a_reset_stands_when_an_overtaken_reply_left_the_same_value(shop, dial):
    call = await dial(shop({"cart": ["soup"]}))
    emptied = await call.deliver(call.request("empty", key="cart"))
    await call.use("add", key="cart", item="pie")
    call.apply(emptied)
    await call.use("reset", key="cart")
    assert await call.use("show", key="cart") == ""


async def test_a_slow_reply_does_not_repeat_another_tools_change(shop, dial, new_sdk):
    """The older SDK runs one tool at a time."""
    call = await dial(shop())
    slow, quick = (
        call.request("show", key="cart", wait=0.5),
        call.request("add", key="cart", item="pie"),
    )
    shown, added = await asyncio.gather(call.deliver(slow), call.deliver(quick))
    call.apply(added)
    await call.use("reset", key="cart")
    assert (call.apply(shown), call.data["cart"]) == ("pie", [])


@pytest.mark.parametrize(("data", "has_shown"), [({"cart": []}, False), ({}, True)])
async def test_cleared_data_stays_cleared(shop, dial, data, has_shown):
    call = await dial(shop(data))
    await call.use("add", key="account", item="ann")
    if has_shown:
        await call.use("show", key="cart")
    await call.use("clear")
    assert (await call.use("show", key="account"), list(call.data)) == ("", ["toolspan_answer"])


async def test_a_phone_call_that_is_dialed_again_starts_afresh(shop, dial):
    agent = shop()
    for item in "ab":
        call = await dial(agent)
        await call.use("add", key="cart", item=item)
        assert call.data["cart"] == [item]


async def test_a_lost_reply_is_soon_forgotten(shop, dial, monkeypatch):
    monkeypatch.setattr("toolspan_signalwire.revisions.IN_FLIGHT_SECONDS", 0)
    call = await dial(shop())
    await call.deliver(call.request("add", key="cart", item="pie"))
    assert await call.use("show", key="cart") == ""
