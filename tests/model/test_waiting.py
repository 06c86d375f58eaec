"""What makes the caller wait less. The model is gated, so nothing here depends on speed."""

import asyncio
import functools

import pytest

from toolspan import Agent, App, Model, ModelError, RunContext, ToolError, function_tool
from toolspan.adapter import Caller, Spoke
from toolspan.adapter.model import ModelClient, user_message
from toolspan.model import client, connections, hedging
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import eventually


def says(text, delay=0.0):
    async def reply(reader):
        await asyncio.sleep(delay)
        yield {"content": text}

    return reply


async def breaks(reader):
    raise ConnectionResetError
    yield


def piece(index, name="", arguments=""):
    return {"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}}]}


@pytest.fixture
def endpoint(monkeypatch, paced_endpoint):
    monkeypatch.setattr(client, "_latencies", type(client._latencies)(hedging.Latency))
    return paced_endpoint


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(hedging.Latency, "patience", lambda self: 0.02 if self._seconds else None)


async def ask(model):
    return "".join(
        [each async for each in ModelClient(20).stream(model, [user_message("Hi.")], [])]
    )


@pytest.mark.parametrize(("fallback", "asked"), [(None, "a"), ("b", "b")])
async def test_a_late_request_is_overtaken_and_dropped(endpoint, impatient, fallback, asked):
    model = Model("a", endpoint.url, fallback=fallback)
    endpoint.replies += [says("One."), endpoint.stalls, says("Two.")]
    assert [await ask(model), await ask(model)] == ["One.", "Two."]
    assert [each["model"] for each in endpoint.bodies] == ["a", "a", asked]
    await eventually(lambda: endpoint.dropped)


@pytest.mark.parametrize("hedge", ["stalls", "breaks"])
async def test_a_late_request_may_still_win(endpoint, impatient, hedge):
    async def late(reader):
        await eventually(lambda: len(endpoint.bodies) == 3)
        yield {"content": "Late."}

    model = Model("a", endpoint.url)
    endpoint.replies += [says("One."), late, endpoint.stalls if hedge == "stalls" else breaks]
    assert [await ask(model), await ask(model)] == ["One.", "Late."]
    await eventually(lambda: endpoint.dropped == (hedge == "stalls"))


async def test_a_broken_fallback_is_logged_and_does_not_stop_the_hedge(endpoint, impatient, caplog):
    model = Model("a", endpoint.url, fallback="b")
    endpoint.replies += [says("One."), endpoint.stalls, breaks, says("Two.")]
    assert [await ask(model), await ask(model)] == ["One.", "Two."]
    assert [each["model"] for each in endpoint.bodies] == ["a", "a", "b", "a"]
    assert "The model 'b' failed" in caplog.text


def test_one_setting_turns_off_the_fallbacks_hedging_too():
    fallback = Model("b", "http://127.0.0.1:1")
    models = Model("a", hedge=False, fallback=fallback).with_fallbacks()
    assert ([each.hedge for each in models], fallback.hedge) == ([False, False], True)


async def test_two_keys_share_no_client_and_so_no_cookies(endpoint):
    endpoint.replies += [says("Hello.")] * 3
    for key in ("one", "two", "one"):
        await ask(Model("a", endpoint.url, key))
    assert endpoint.connections == 2


async def test_the_connections_of_keys_that_are_no_longer_used_are_closed(endpoint, monkeypatch):
    endpoint.replies += [says("Hello.")] * 4
    for key in ("one", "two", "three"):
        await ask(Model("a", endpoint.url, key))
    pool = await connections.shared_connections()
    clients = [http for idle in pool._idle.values() for http, _ in idle]
    monkeypatch.setattr(connections, "_KEEP_ALIVE_SECONDS", -1)
    await ask(Model("a", endpoint.url, "four"))
    assert ([each.is_closed for each in clients], pool._idle) == ([True] * 3, {})


async def test_an_interruption_drops_both_requests(endpoint, impatient):
    model = Model("a", endpoint.url)
    endpoint.replies += [says("One."), endpoint.stalls, endpoint.stalls]
    await ask(model)
    asking = asyncio.create_task(ask(model))
    await eventually(lambda: len(endpoint.bodies) == 3)
    asking.cancel()
    await eventually(lambda: endpoint.dropped == 2)


@pytest.mark.parametrize(("hedge", "most"), [(True, 24), (False, 20)])
async def test_second_requests_are_bounded_and_can_be_turned_off(endpoint, impatient, hedge, most):
    endpoint.replies += [says("Yes.", delay=0.04)] * 40
    for _ in range(20):
        await ask(Model("a", endpoint.url, hedge=hedge))
    assert 20 + hedge <= len(endpoint.bodies) <= most


def test_a_model_that_is_always_slow_is_never_late():
    latency = hedging.Latency()
    assert latency.patience() is None
    for seconds in (4, 6, 5, 7):
        latency.add(seconds)
        assert latency.patience() > 8


async def test_conversations_share_a_connection_that_is_open_before_the_first_turn(endpoint):
    _, adapter, plan = App(Agent(), model=Model("a", endpoint.url)).prepare("local")
    endpoint.replies += [says("Hello.")] * 3
    for _ in range(3):
        async with adapter.connect(plan, Caller("c"), lambda event: None) as loop:
            await asyncio.gather(*loop._warming)
            assert endpoint.connections == 1
            await loop.send("Hi.")
    assert endpoint.connections == 1


def shop(ran, **options):
    @function_tool(read_only=True, filler="Let me look.", **options)
    async def look(shelf: int) -> str:
        ran.append(f"look {shelf}")
        return f"Shelf {shelf}."

    async def buy() -> str:
        ran.append("buy")
        return "Bought."

    return App(Agent(tools=[look, buy]), resolver=lambda ctx, call: False)


async def test_a_filler_and_a_read_start_before_the_reply_ends(endpoint, toolspan_backend):
    if toolspan_backend in ("signalwire", "mcp"):
        pytest.skip("The model is not asked by the app.")
    ran, heard = [], []

    async def reply(reader):
        yield piece(0, "look")
        await eventually(lambda: any("Let me look." in e.text for e in heard if type(e) is Spoke))
        yield piece(0, arguments='{"shelf": 1}')
        await eventually(lambda: ran)
        yield piece(1, "buy", "{}")
        yield piece(2, "look", '{"shelf": 2}')
        await asyncio.sleep(0.05)
        ran.append("the end")

    endpoint.replies += [reply, says("Done.")]
    async with shop(ran).chat(
        toolspan_backend, model=Model("a", endpoint.url), on_event=heard.append
    ) as chat:
        turn = await chat.send("Go.")
    assert ran == ["look 1", "the end", "buy", "look 2"]
    assert (turn.text, [each.text for each in turn.calls]) == (
        "Let me look. Done.",
        ["Shelf 1.", "Bought.", "Shelf 2."],
    )
    assert chat.last_turn_time.model >= 0.05 and min(chat.last_turn_time) >= 0


async def test_a_chat_shows_the_models_time(scripted_model, toolspan_backend):
    scripted_model.add(Step("Hello.", delay=0.05))
    async with App(Agent()).chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Hi.")
    assert chat.last_turn_time.model >= 0.05


async def test_nothing_starts_early_that_needs_approval(endpoint):
    async def reply(reader):
        yield piece(0, "look", '{"shelf": 1}')
        await asyncio.sleep(0.05)

    ran = []
    endpoint.replies += [reply, says("No.")]
    app = shop(ran, requires_confirmation=True)
    async with app.chat("local", model=Model("a", endpoint.url)) as chat:
        assert ((await chat.send("Go.")).text, ran) == ("No.", [])


async def test_an_early_result_of_a_failed_reply_answers_no_later_call(endpoint):
    ran = []

    async def broken(reader):
        yield {"content": "Wait."}
        yield piece(0, "look", '{"shelf": 1}')
        yield piece(1, "buy", "{")
        await eventually(lambda: ran)
        raise ConnectionResetError

    async def again(reader):
        yield piece(0, "buy", "{}")
        yield piece(1, "look", '{"shelf": 1}')

    endpoint.replies += [broken, again, says("Done.")]
    async with shop(ran).chat("local", model=Model("a", endpoint.url)) as chat:
        with pytest.raises(ModelError):
            await chat.send("Go.")
        await chat.send("Again.")
    assert ran == ["look 1", "buy", "look 1"]


@pytest.mark.parametrize("first", ["buy", "look"])
async def test_a_retry_does_not_take_the_failed_replys_result(endpoint, first):
    ran = []

    async def broken(reader):
        yield piece(0, "look", '{"shelf": 1}')
        yield piece(1, "buy", "{")
        await eventually(lambda: ran)
        raise ConnectionResetError

    async def again(reader):
        ran.append("again")
        if first == "buy":
            yield piece(0, "buy", "{}")
        yield piece(int(first == "buy"), "look", '{"shelf": 1}')

    @function_tool(read_only=True)
    async def look(shelf: int) -> int:
        ran.append("look")
        return len(ran)

    async def buy() -> None:
        ran.append("buy")

    endpoint.replies += [broken, again, says("Done.")]
    async with App(Agent(tools=[look, buy])).chat("local", model=Model("a", endpoint.url)) as chat:
        turn = await chat.send("Go.")
    assert (turn.calls[-1].text, ran[-1]) == (str(len(ran)), "look")


@function_tool(filler="I am cancelling it.")
async def cancel(order: int) -> str:
    return "Cancelled."


@pytest.mark.toolspan_needs("interruption")
async def test_the_model_learns_that_an_announced_call_was_not_made(endpoint, toolspan_backend):
    heard = []

    async def reply(reader):
        yield piece(0, "cancel")
        await reader.read()

    endpoint.replies += [reply, says("Yes."), says("Bye.")]
    app = App(Agent(tools=[cancel]), model=Model("a", endpoint.url))
    async with app.chat(toolspan_backend, on_event=heard.append) as chat:
        turn = asyncio.create_task(chat.send("Cancel it."))
        await eventually(lambda: any("cancelling" in e.text for e in heard if type(e) is Spoke))
        await chat.interrupt()
        await turn
        await chat.send("Thanks.")
        await chat.send("Bye.")
    assert ["did not run" in str(each) for each in endpoint.bodies] == [False, True, False]


async def test_it_learns_that_too_if_a_retry_makes_no_call(endpoint):
    heard = []

    async def broken(reader):
        yield piece(0, "cancel")
        await eventually(lambda: heard)
        raise ConnectionResetError

    endpoint.replies += [broken, says("Which order?"), says("Yes.")]
    app = App(Agent(tools=[cancel]), model=Model("a", endpoint.url))
    async with app.chat("local", on_event=heard.append) as chat:
        await chat.send("Cancel it.")
        await chat.send("The first.")
    assert "did not run" in str(endpoint.bodies[-1])


async def test_no_filler_announces_what_middleware_refuses(endpoint):
    async def reply(reader):
        yield piece(0, "cancel")
        yield piece(0, arguments='{"order": 1}')

    def refuse(ctx, call, next):
        raise ToolError("Sign in first.")

    endpoint.replies += [reply, says("Please sign in.")]
    app = App(Agent(tools=[cancel]), middleware=[refuse], model=Model("a", endpoint.url))
    async with app.chat("local") as chat:
        assert (await chat.send("Cancel it.")).text == "Please sign in."


@pytest.mark.parametrize("backend", ["livekit", "agno"])
async def test_a_tracer_of_openais_sdk_sees_the_messages(scripted_model, backend, monkeypatch):
    pytest.importorskip({"livekit": "livekit.agents"}.get(backend, backend))
    from openai.resources.chat import AsyncCompletions

    seen, create = [], AsyncCompletions.create

    @functools.wraps(create)
    def traced(self, **request):
        seen.append(request)
        return create(self, **request)

    monkeypatch.setattr(AsyncCompletions, "create", traced)
    scripted_model.add("Hello.")
    async with App(Agent(tools=[cancel])).chat(backend, model=scripted_model.model) as chat:
        assert (await chat.send("Hi.")).text == "Hello."
    assert (seen[0]["messages"][-1]["content"], len(seen[0]["tools"])) == ("Hi.", 1)


@pytest.mark.parametrize("keeps_tools", [True, False])
@pytest.mark.parametrize("backend", ["local", "livekit"])
async def test_the_start_of_a_request_stays_the_same(scripted_model, keeps_tools, backend):
    if backend == "livekit":
        pytest.importorskip("livekit.agents")

    class Desk(Agent):
        instructions = "Help. \n\n<next_reply_only>This is standing text too."

        def on_enter(self):
            self.session.generate_reply(instructions="Greet.")

        @function_tool
        async def hold(self, ctx: RunContext) -> str:
            await ctx.session.generate_reply(instructions="Ask them to hold.")
            return "Held."

    scripted_model.add("Hello.", call("hold"), "Please hold.", "Done.")
    model = Model("a", scripted_model.url, keeps_tools=keeps_tools)
    async with App(Desk).chat(backend, model=model) as chat:
        await chat.send("Go.")
    greeting, step, hold, _ = requests = scripted_model.requests
    assert {each.messages[0]["content"] for each in requests} == {step.instructions}
    assert "standing text" in step.instructions
    assert "Greet." in greeting.messages[-1]["content"]
    assert "Ask them to hold." in str(hold.messages[-2:])
    assert (hold.tools, hold.body.get("tools") == step.body["tools"]) == ({}, keeps_tools)
