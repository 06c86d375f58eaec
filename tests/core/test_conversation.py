import asyncio
import logging
from contextlib import asynccontextmanager

import pytest

from toolspan import Agent, App, Model, ModelError, RunContext, ToolError, function_tool
from toolspan.adapter import model_error
from toolspan.testing import Step, call
from toolspan_local.adapter import LocalLoop


@pytest.fixture
def one_call(scripted_model):
    async def run(tool, *steps, **options):
        scripted_model.add(*steps, "Done.")
        app = App(Agent(tools=[tool]), model=scripted_model.model, **options)
        async with app.chat("local") as chat:
            return (await chat.send("Go.")).calls[0]

    return run


def pay(amount: int) -> str:
    return f"Paid {amount!r}."


async def test_middleware_runs_outermost_first_and_cannot_break_types(one_call):
    def setting(value):
        async def middleware(ctx, request, next):
            request.arguments["amount"] = value
            return f"{value}: {(await next(ctx, request)).text}"

        return middleware

    made = await one_call(pay, call("pay", amount=1), middleware=[setting("x"), setting("7")])
    assert made.text == "x: 7: Paid 7."
    made = await one_call(pay, call("pay", amount=1), middleware=[setting("x")])
    assert "did not run" in made.text


@pytest.mark.parametrize("error", [KeyError("secret"), ToolError("Hidden.")])
async def test_middleware_that_fails_after_the_tool_ran(one_call, error):
    async def redact(ctx, request, next):
        await next(ctx, request)
        raise error

    made = await one_call(pay, call("pay", amount=1), middleware=[redact])
    assert ("did run" in made.text, made.is_error) == (True, False)
    assert "Paid" not in made.text


async def test_a_middlewares_timeout_is_an_unknown_outcome(one_call):
    async def hurry(ctx, request, next):
        async with asyncio.timeout(0.01):
            return await next(ctx, request)

    async def book():
        await asyncio.sleep(30)

    assert "unknown" in (await one_call(book, call("book"), middleware=[hurry])).text


async def test_approval_covers_what_middleware_changed(one_call):
    shown = []

    async def double(ctx, request, next):
        request.arguments["amount"] *= 2
        return await next(ctx, request)

    def resolver(ctx, request):
        shown.append(request.arguments.pop("amount"))
        return True

    tool = function_tool(pay, requires_confirmation=True)
    made = await one_call(tool, call("pay", amount=2), middleware=[double], resolver=resolver)
    assert (shown, made.text) == ([4], "Paid 4.")


async def slow_yes(ctx, request):
    await asyncio.sleep(30)
    return True


@pytest.mark.parametrize("resolver", [slow_yes, lambda ctx, request: "no", lambda *_: None])
async def test_only_a_timely_true_approves(one_call, resolver):
    tool = function_tool(pay, requires_confirmation=True, timeout=0.2)
    assert "did not run" in (await one_call(tool, call("pay", amount=2), resolver=resolver)).text


async def test_one_log_event_per_call_and_handoff(one_call, caplog):
    caplog.set_level(logging.DEBUG, "toolspan")

    class Billing(Agent): ...

    def onward(ctx: RunContext, word: str) -> Billing:
        ctx.userdata["word"] = word
        return Billing()

    await one_call(onward, call("onward", word="private"))
    called, handed = (vars(each) for each in caplog.records)
    assert (called["event"], called["agent"], called["tool"]) == ("call", "agent", "onward")
    assert (called["outcome"], called["redelivery"], called["error_id"]) == ("ok", False, None)
    assert (handed["target"], handed["conversation"]) == ("billing", called["conversation"])
    assert "private" not in str([called, handed])


async def test_on_end_waits_for_running_tools(scripted_model):
    started, events = asyncio.Event(), []

    async def book():
        started.set()
        await asyncio.sleep(0.05)
        events.append("booked")

    scripted_model.add(call("book"))
    app = App(Agent(tools=[book]), on_end=lambda ctx: events.append("end"))
    async with app.chat("local", model=scripted_model.model) as chat:
        turn = asyncio.create_task(chat.send("Book."))
        await started.wait()
        turn.cancel()
    assert events == ["booked", "end"]


async def test_a_global_agent_instance_is_not_shared(scripted_model):
    class Counter(Agent):
        def __init__(self):
            super().__init__()
            self.count = 0

        @function_tool
        def tick(self):
            self.count += 1
            return self.count

    shared = Counter()

    def onward() -> Counter:
        return shared

    app = App(Agent(tools=[onward]), model=scripted_model.model)
    for _ in range(2):
        scripted_model.add(call("onward"), call("tick"), "One.")
        async with app.chat("local") as chat:
            assert (await chat.send("Go.")).calls[1].text == "1"


def test_dependencies_open_once_per_loop_and_close_with_it():
    events = []

    @asynccontextmanager
    async def pool():
        events.append("open")
        yield
        events.append("close")

    app = App(Agent(), dependencies=pool, model="unused")

    async def two_at_once():
        async with app.chat("local"), app.chat("local"):
            events.append("talk")

    for _ in range(2):
        asyncio.run(two_at_once())
    assert events == ["open", "talk", "close"] * 2


async def test_model_errors_name_the_cause_and_not_the_key(scripted_model, free_port):
    scripted_model.add(Step("Bad key scripted-key.", status=401), Step("Late.", delay=30))
    async with App(Agent()).chat("local", model=scripted_model.model, model_timeout=1) as chat:
        with pytest.raises(ModelError, match=r"HTTP 401.*Bad key \*\*\*"):
            await chat.send("Hi.")
        with pytest.raises(ModelError, match="no answer within 1 s"):
            await chat.send("Hi.")
    async with App(Agent(), model=Model("a", f"http://127.0.0.1:{free_port()}")).chat() as chat:
        with pytest.raises(ModelError, match="ConnectError"):
            await chat.send("Hi.")


def test_a_model_error_may_be_its_own_cause():
    error = OSError("down")
    error.__cause__ = error
    assert str(model_error(None, error)) == "The model failed: OSError: down"


@pytest.mark.parametrize("key", ["private\r", "private\x00key"])
async def test_a_malformed_key_is_not_shown(scripted_model, key):
    scripted_model.add(Step(status=500))
    async with App(Agent(), model=Model("a", scripted_model.url, key)).chat() as chat:
        with pytest.raises(ModelError) as caught:
            await chat.send("Hi.")
    assert "private" not in str(caught.value)


async def test_half_an_emoji_does_not_spoil_later_requests(scripted_model):
    def echo(ctx: RunContext) -> str:
        ctx.session.say("Said \ud83d")
        return "Done."

    scripted_model.add(call("echo"), "One.", "Two.")
    async with App(Agent(tools=[echo])).chat("local", model=scripted_model.model) as chat:
        await chat.send("Heard \ud83d")
        assert (await chat.send("Again.")).text == "Two."
    assert {"Heard ?", "Said ?"} <= set(scripted_model.last.texts("user", "assistant"))


async def test_without_generate_reply_a_tool_steers_the_next_answer(scripted_model, monkeypatch):
    def steer(ctx: RunContext) -> str:
        ctx.session.generate_reply(instructions="Be brief.")
        return "Found."

    lacking = LocalLoop.capabilities._replace(generate_reply="absent")
    monkeypatch.setattr(LocalLoop, "capabilities", lacking)
    scripted_model.add(call("steer"), "Yes.", "Again.")
    async with App(Agent(tools=[steer])).chat("local", model=scripted_model.model) as chat:
        await chat.send("Go.")
        await chat.send("More.")
    assert ["Be brief." in each.instructions for each in scripted_model.requests] == [
        False,
        True,
        False,
    ]
