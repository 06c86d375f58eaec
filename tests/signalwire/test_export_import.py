"""Tools out to a hand-built `AgentBase`, and in from livewire."""

import asyncio
import importlib
from datetime import date
from unittest.mock import ANY

import pytest

from toolspan import Agent, App, DefinitionError, RunContext, export_tools, function_tool
from toolspan.testing import call as model_call

OURS = {
    f"toolspan_{name}": ANY for name in ("answer", "revision_cart", "revision_flag", "revision_old")
}


@pytest.fixture
def host(sdk, dial):
    async def host(*tools, store=None, **data):
        agent = sdk.AgentBase("mine")
        agent.set_prompt_text("Help.")
        agent.set_global_data(data)
        for each in export_tools(tools, "signalwire", store=store):
            agent.define_tool(**each)
        return await dial(agent)

    return host


@pytest.fixture
def livewire(sdk):
    return importlib.import_module(f"{sdk.__name__}.livewire")


@pytest.fixture
def play(scripted_model):
    async def play(tools, *calls, backend="signalwire"):
        scripted_model.add(*calls, "Done.")
        async with App(Agent(tools=tools)).chat(backend, model=scripted_model.model) as chat:
            return [each.text for each in (await chat.send("Go.")).calls]

    return play


async def test_exported_tools_validate_run_and_mask(host):
    @function_tool(name="week-day", filler="Let me see.")
    async def weekday(day: date) -> dict:
        return {"weekday": 1 // day.weekday()}

    call = await host(weekday)
    assert call.functions["week_day"]["fillers"] == {"default": ["Let me see."]}
    assert await call.use("week_day", day="2030-01-01") == '{"weekday":1}'
    assert "day" in await call.use("week_day", day="soon")
    assert "internal error" in await call.use("week_day", day="2029-12-31")


async def test_broken_json_is_not_taken_for_no_arguments(host):
    call = await host(function_tool(lambda amount=5: "Paid.", name="pay"))
    reply = await call.deliver(call.request("pay") | {"argument": {"raw": '{"amount": 1'}})
    assert "JSON" in reply["response"]


async def test_userdata_is_the_hosts_global_data(host, caplog):
    def change(ctx: RunContext) -> str:
        ctx.userdata["cart"].append("tea")
        ctx.userdata.update(flag=True, on=date.today(), pair=(1, 2), ratio=float("nan"))
        ctx.userdata.update(far=float("inf"), thing=object(), text="\ud800", by_id={1: 2})
        del ctx.userdata["old"]
        return "Changed."

    call = await host(change, cart=[], old=1, flag=1, same=2)
    reply = await call.deliver(call.request("change"))
    assert reply["action"] == [
        {"set_global_data": {"cart": ["tea"], "flag": True} | OURS},
        {"unset_global_data": ["old"]},
        {"set_meta_data": {"toolspan_answer": ANY}},
    ]
    assert caplog.text.count("was not stored") == 7


async def test_an_exported_tool_can_speak_and_hang_up_but_not_hand_off(host):
    def leave(ctx: RunContext) -> None:
        ctx.session.say("Goodbye.")
        ctx.session.end()

    call = await host(leave, function_tool(lambda: Agent(), name="onward"))
    reply = await call.deliver(call.request("leave"))
    assert reply["action"][2:] == [{"say": "Goodbye."}, {"hangup": True}]
    assert "cannot hand off" in await call.use("onward")


async def test_an_exported_tool_can_steer_the_reply(host):
    def pay(ctx: RunContext) -> str:
        ctx.session.generate_reply(instructions="Mention the fee.")
        return "Paid."

    call = await host(pay)
    reply = await call.deliver(call.request("pay"))
    assert reply["response"] == {"tool_result": "Paid.", "tool_prompt": "Mention the fee."}


async def test_an_exported_tool_runs_once_for_a_redelivery_and_again_for_a_repeat(host):
    runs = []

    def pay(ctx: RunContext) -> str:
        runs.append(dict(ctx.userdata))
        return ctx.idempotency_key

    call, replica = await host(pay), await host(pay)
    request = call.request("pay")
    first = call.apply(await call.deliver(request))
    second = await call.use("pay")
    assert (await call.redeliver(request))["response"] == first != second
    assert runs == [{}, {}]
    assert (await replica.deliver(request))["response"] == first  # It ran, but under that key.


async def test_an_exported_repeat_runs_with_global_data_turned_off(host, till):
    call = await host(till.charge)
    request = call.request("charge", amount=5)
    reply = await call.deliver(request)
    await call.deliver(request | {"meta_data": reply["action"][-1]["set_meta_data"]})
    assert len(set(till.keys)) == 2


async def test_exported_replicas_that_share_a_store_charge_once(host, till, store):
    call, replica = await host(till.charge, store=store), await host(till.charge, store=store)
    request = call.request("charge", amount=5)
    assert await call.deliver(request) == await replica.redeliver(request)
    store.age(3600)
    assert "unknown" in (await replica.deliver(request))["response"]
    store.is_down = True
    assert "did not run" in await call.use("charge", amount=6)
    assert len(till.keys) == 1


async def test_an_exported_tool_runs_once_on_an_agent_that_is_copied_for_each_call(sdk, dial, till):
    agent = sdk.AgentBase("mine").set_prompt_text("Help.")
    agent.define_tool(**export_tools([till.charge], "signalwire")[0])
    agent.set_dynamic_config_callback(lambda query, body, headers, copy: copy.add_hint("calzone"))
    call = await dial(agent)
    request = call.request("charge", amount=5)
    assert await call.deliver(request) == await call.redeliver(request) and len(till.keys) == 1


async def test_an_exported_tool_gets_no_word_joiner(host):
    call = await host(function_tool(lambda code: code == "${a}" and code, name="echo"))
    assert await call.use("echo", code=await call.use("echo", code="${a}")) == "$\u2060{a}"


async def test_an_exported_tool_runs_once_for_a_redelivery_that_the_log_shows(host):
    charges = []

    def pay() -> int:
        charges.append(1)
        return len(charges)

    def log(*ids):
        made = [{"id": id, "function": {"name": "pay", "arguments": "{}"}} for id in ids]
        return [{"role": "assistant", "tool_calls": made}]

    call = await host(pay)
    logs = [log("a"), log("a"), log("b"), log("c", "d"), log("c", "d"), None, None]
    assert [await call.use("pay", each) for each in logs] == list("1123456")


async def test_an_exported_tool_that_is_still_running_is_not_started_again(host, new_sdk):
    charges, began, paid = [], asyncio.Event(), asyncio.Event()

    async def pay(amount: int) -> str:
        charges.append(amount)
        if amount == 5:
            began.set()
            await paid.wait()
        return f"Paid {amount}."

    call = await host(pay)
    first = asyncio.create_task(call.use("pay", amount=5))
    await began.wait()
    first.cancel()  # As when a proxy gives up.
    again = asyncio.create_task(call.redeliver(call.request("pay", amount=5)))
    assert await call.use("pay", amount=6) == "Paid 6."
    paid.set()
    assert ((await again)["response"], charges) == ("Paid 5.", [5, 6])


@pytest.mark.parametrize("backend", ["signalwire", "local"])
async def test_livewire_tools_run_with_their_real_types(livewire, play, scripted_model, backend):
    @livewire.function_tool
    async def add_up(numbers: list[int]) -> int:
        """Add numbers.

        Args:
            numbers: At least one.
        """
        return sum(numbers)

    @livewire.function_tool(name="stock", description="Count what is left.")
    def count(item: str) -> str:
        raise livewire.ToolError(f"No {item} today.")

    calls = model_call("add_up", numbers=[1, "2"]), model_call("stock", item="figs")
    assert await play([add_up, count], *calls, backend=backend) == ["3", "No figs today."]
    shown = scripted_model.last.tools
    assert shown["stock"]["description"] == "Count what is left."
    assert shown["add_up"]["parameters"]["properties"]["numbers"]["description"] == "At least one."


async def test_livewires_context_works_here_and_is_refused_elsewhere(livewire, play):
    @livewire.function_tool
    def remember(ctx: livewire.RunContext, fact: str) -> dict:
        ctx.userdata[fact] = True
        return ctx.userdata

    calls = model_call("remember", fact="a"), model_call("remember", fact="b")
    assert (await play([remember], *calls))[1] == '{"a":true,"b":true}'
    with pytest.raises(DefinitionError, match="from toolspan import RunContext"):
        await play([remember], backend="local")


async def test_livewires_context_is_found_in_a_postponed_annotation(livewire, play):
    scope = {"wire": livewire}
    exec("def who(ctx: 'wire.RunContext | None'): return ctx.session.id", scope)
    (text,) = await play([livewire.function_tool(scope["who"])], model_call("who"))
    assert len(text) == 32


async def test_livewires_shapes_need_only_changed_imports(play):
    @function_tool
    def tide(harbour: str) -> str:
        """Tell the next high tide."""
        return f"{harbour}: noon"

    @function_tool(name="berth_price", description="Price a berth by length")
    def price(metres: float, covered: bool = False) -> str:
        return f"{metres * 2}"

    @function_tool
    def note(ctx: RunContext, topic: str, text: str) -> str:
        ctx.userdata[topic] = text
        return ", ".join(ctx.userdata)

    calls = [
        model_call("tide", harbour="Leith"),
        model_call("berth_price", metres=4.5),
        *(model_call("note", topic=topic, text="x") for topic in ("boat", "crew")),
    ]
    assert await play([tide, price, note], *calls) == ["Leith: noon", "9.0", "boat", "boat, crew"]
