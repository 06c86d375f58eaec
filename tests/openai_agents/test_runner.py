"""What the SDK itself sees of a conversation, and toolspan's tools in its own agents."""

import asyncio

import pytest

pytest.importorskip("agents")

import agents
from agents.tracing import get_trace_provider, set_trace_provider
from agents.tracing.provider import DefaultTraceProvider
from openai import AsyncOpenAI

from toolspan import (
    Agent,
    App,
    DefinitionError,
    ModelError,
    RunContext,
    ToolError,
    export_tools,
    function_tool,
)
from toolspan.adapter import Caller, Spoke
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import app_with, eventually


class Watcher(agents.RunHooks):
    def __init__(self):
        self.seen = []

    async def on_agent_start(self, context, agent):
        self.seen.append(f"start {agent.name}")

    async def on_tool_end(self, context, agent, tool, result):
        self.seen.append(f"{tool.name}: {result}")

    async def on_handoff(self, context, from_agent, to_agent):
        self.seen.append(f"{from_agent.name} to {to_agent.name}")


@pytest.fixture(autouse=True)
def spans():
    """Replaces the processor that would upload."""
    seen = []

    class Recorder(agents.TracingProcessor):
        on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

        def on_span_end(self, span):
            seen.append(span.span_data.type)

    provider, before = DefaultTraceProvider(), get_trace_provider()
    provider.set_processors([Recorder()])
    set_trace_provider(provider)
    yield seen
    set_trace_provider(before)


@pytest.fixture
def talk(scripted_model):
    async def talk(app, *steps, **settings):
        scripted_model.add(*steps)
        async with app.chat("openai-agents", model=scripted_model.model, **settings) as chat:
            return await chat.send("Go.")

    return talk


class Billing(Agent):
    instructions = "Bill."


def look() -> str:
    return "Found."


def to_billing(account: int) -> Billing:
    if not account:
        raise ToolError("No such account.")
    return Billing()


def sdk_model(scripted_model, name="own"):
    client = AsyncOpenAI(base_url=scripted_model.url, api_key="none")
    return agents.OpenAIChatCompletionsModel(name, client)


async def test_annotated_handoff_is_the_sdks_own(talk, scripted_model):
    hooks = Watcher()
    steps = call("look"), call("to_billing", account=0), call("to_billing", account=1), "Hello."
    assert (await talk(app_with(look, to_billing), *steps, hooks=hooks)).text == "Hello."
    assert hooks.seen == ["start agent", "look: Found.", "agent to billing", "start billing"]
    assert scripted_model.last.results == ["Found.", "No such account.", "Transferred to billing."]


async def test_other_handoff_starts_a_new_run(talk):
    hooks = Watcher()
    app = app_with(function_tool(lambda: Billing(), name="leave"), agents=[Billing])
    assert (await talk(app, call("leave"), "Hello.", hooks=hooks)).text == "Hello."
    assert sorted(hooks.seen) == ["leave: Transferred to billing.", "start agent", "start billing"]


async def test_tracing_is_off_for_our_runs_only(talk, spans, scripted_model):
    await talk(app_with(look), call("look"), "Done.")
    assert not spans
    scripted_model.add("Hello.")
    await agents.Runner.run(agents.Agent("own", model=sdk_model(scripted_model)), "Hi.")
    assert "generation" in spans


async def test_tracing_can_be_turned_on(talk, spans):
    steps = call("look"), call("to_billing", account=1), "Hello."
    await talk(app_with(look, to_billing), *steps, tracing=True)
    assert {"agent", "generation", "function", "handoff"} <= set(spans)


@pytest.mark.parametrize("arguments", [(1, 1), (1, 2)])
async def test_provider_that_reuses_call_ids(scripted_model, arguments):
    class SameIds(agents.OpenAIChatCompletionsModel):
        async def stream_response(self, *args, **kwargs):
            async for event in super().stream_response(*args, **kwargs):
                for item in getattr(getattr(event, "response", None), "output", ()):
                    if item.type == "function_call":
                        item.call_id = "call_0"
                yield event

    def echo(n: int) -> int:
        return n

    model = SameIds("own", AsyncOpenAI(base_url=scripted_model.url, api_key="none"))
    scripted_model.add(*(call("echo", n=n) for n in arguments), "Done.")
    async with app_with(echo).chat("openai-agents", model=model) as chat:
        turn = await chat.send("Go.")
    assert (turn.text, [int(each.text) for each in turn.calls]) == ("Done.", list(arguments))
    assert [each.body["model"] for each in scripted_model.requests] == ["own"] * 3


async def test_options_are_model_settings(talk, scripted_model):
    await talk(App(Agent(options={"openai-agents": {"top_p": 0.5}})), "Hello.")
    assert scripted_model.last.body["top_p"] == 0.5
    with pytest.raises(DefinitionError, match="top_pp"):
        await talk(App(Agent(options={"openai-agents": {"top_pp": 0.5}})))
    with pytest.raises(DefinitionError, match=r"'top_p' of agent 'agent'.*number"):
        await talk(App(Agent(options={"openai-agents": {"top_p": "high"}})))


async def test_strict_schemas(talk, scripted_model):
    steps = call("to_billing", account=1), "Hello."
    await talk(app_with(look, to_billing), *steps, tool_schema="strict")
    assert [each["strict"] for each in scripted_model.requests[0].tools.values()] == [True, True]


async def test_slow_model_is_an_error(talk):
    with pytest.raises(ModelError, match="no answer within"):
        await talk(app_with(), Step("Late.", delay=30), model_timeout=0.1)


async def test_no_run_outlives_its_turn(scripted_model):
    before = asyncio.all_tasks()
    app = app_with(function_tool(lambda: None, name="note"))
    scripted_model.add(call("note"), Step("Late.", delay=30))
    async with app.chat("openai-agents", model=scripted_model.model) as chat:
        await chat.send("Note it.")
        turn = asyncio.create_task(chat.send("Hello?"))
        await eventually(lambda: len(scripted_model.requests) == 2)
        await chat.interrupt()
        await turn
    await eventually(lambda: asyncio.all_tasks() <= before)
    assert len(scripted_model.requests) == 2


async def test_built_object_holds_a_conversation(scripted_model):
    def who(ctx: RunContext) -> list:
        return [ctx.session.user_id, ctx.native.usage.requests]

    events = []
    scripted_model.add(call("who"), "Hello.")
    built = app_with(who).build("openai-agents", model=scripted_model.model)
    async with built.open(events.append, Caller("c1", user_id="u1")) as conversation:
        await conversation.send("Hi.")
    assert events == [Spoke("Hello.", False), Spoke("", True)]
    assert scripted_model.last.results == ['["u1",1]']


async def test_exported_tools(scripted_model):
    def add(ctx: RunContext, count: int) -> list[int]:
        ctx.userdata.append(10 // count)
        return ctx.userdata

    clear = function_tool(lambda: "", name="clear", enabled=lambda ctx: bool(ctx.userdata))
    tools = export_tools([add, clear, to_billing], "openai-agents")
    counts = [call("add", count=each) for each in ("5", "many", 0)]
    scripted_model.add(*counts, call("to_billing", account=1), "Done.")
    agent, basket = agents.Agent("own", tools=tools, model=sdk_model(scripted_model)), []
    assert (await agents.Runner.run(agent, "Add.", context=basket)).final_output == "Done."
    added, refused, masked, handoff = scripted_model.last.results
    assert (basket, added) == ([2], "[2]")
    assert "count" in refused
    assert "zero" not in masked
    assert "cannot hand off" in handoff
    assert ["clear" in each.tools for each in scripted_model.requests[:2]] == [False, True]


async def test_an_exported_tool_knows_its_conversation_by_the_group_id(scripted_model):
    def who(ctx: RunContext) -> str:
        return ctx.session.id

    tools = export_tools([who], "openai-agents")
    agent = agents.Agent("own", tools=tools, model=sdk_model(scripted_model))
    for thread in ("one", "two", "one"):
        scripted_model.add(call("who"), "Done.")
        await agents.Runner.run(agent, "Who?", run_config=agents.RunConfig(group_id=thread))
        assert scripted_model.last.results == [thread]


async def test_an_exported_tool_that_replaces_the_userdata_is_logged(scripted_model, caplog):
    def reset(ctx: RunContext) -> None:
        ctx.userdata = []

    scripted_model.add(call("reset"), "Done.")
    tools = export_tools([reset], "openai-agents")
    agent = agents.Agent("own", tools=tools, model=sdk_model(scripted_model))
    await agents.Runner.run(agent, "Reset.", context=[1])
    assert "reset replaced ctx.userdata" in caplog.text


async def test_a_cancelled_run_does_not_cut_an_exported_tool_short(scripted_model):
    steps, release = [], asyncio.Event()

    async def pay() -> None:
        steps.append("charged")
        await release.wait()
        steps.append("recorded")

    scripted_model.add(call("pay"))
    tools = export_tools([pay], "openai-agents")
    agent = agents.Agent("own", tools=tools, model=sdk_model(scripted_model))
    run = asyncio.create_task(agents.Runner.run(agent, "Pay."))
    await eventually(lambda: steps)
    run.cancel()
    await asyncio.wait([run])
    release.set()
    await eventually(lambda: steps == ["charged", "recorded"])
