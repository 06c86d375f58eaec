"""What counts as the question, between a call's refusal and the caller's yes."""

import asyncio
from contextlib import suppress

import pytest

from toolspan import (
    Agent,
    App,
    Idle,
    Media,
    Model,
    ModelError,
    RunContext,
    ToolResult,
    function_tool,
    spoken_confirmation,
)
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import eventually

needs_step_control = pytest.mark.toolspan_needs("step_control")

PAY = call("pay")


@function_tool(requires_confirmation=True)
def pay(dollars: int = 1) -> str:
    return "Paid."


async def read_back(ctx: RunContext) -> ToolResult:
    await ctx.session.say("Shall I charge you?")
    return ToolResult("The terms were read.", reply=False)


def show() -> ToolResult:
    return ToolResult("Shown.", reply=False)


def check() -> str:
    return "Checked."


@function_tool(filler="One moment.")
def look() -> None:
    pass


async def reword(ctx, call, next):
    outcome = await next(ctx, call)
    outcome.text = outcome.text.upper() if outcome.is_error else outcome.text
    return outcome


@needs_step_control
@pytest.mark.parametrize("middleware", [[], [reword]], ids=["plain", "reworded"])
@pytest.mark.parametrize(
    ("steps", "is_paid"),
    [
        pytest.param([PAY, call("read_back")], True, id="a tool asks"),
        pytest.param([PAY, Step("Shall I?", [call("show")])], True, id="asked with a call"),
        pytest.param([PAY, call("look")], False, id="a filler"),
        pytest.param([Step("One second.", [PAY]), call("show")], False, id="earlier words"),
        pytest.param(
            [PAY, Step("Let me see.", [call("check")]), call("show")], False, id="an earlier step"
        ),
        pytest.param(
            [PAY, Step("Let me see.", [call("check")]), call("look")], False, id="an empty result"
        ),
    ],
)
async def test_the_question(scripted_model, toolspan_backend, steps, is_paid, middleware):
    agent = Agent(tools=[pay, read_back, show, look, check])
    app = App(agent, resolver=spoken_confirmation(), middleware=middleware)
    scripted_model.add(*steps, PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        assert ((await chat.send("Yes.")).calls[0].text == "Paid.") == is_paid


@needs_step_control
@pytest.mark.parametrize("lead_up", [[], [Step("Let me see.", [call("check")])]])
async def test_a_failed_turn_asks_nothing(scripted_model, toolspan_backend, lead_up):
    app = App(Agent(tools=[pay, check]), resolver=spoken_confirmation())
    scripted_model.add(PAY, *lead_up, Step(status=401), PAY, "Shall I?", PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        with pytest.raises(ModelError):
            await chat.send("Pay.")
        assert (await chat.send("Hello?")).calls[0].text != "Paid."
        assert (await chat.send("Yes.")).calls[0].text == "Paid."


@needs_step_control
@pytest.mark.parametrize(
    "ending", ["drops", pytest.param("stalls", marks=pytest.mark.toolspan_needs("interruption"))]
)
@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param(["Let me see. "], id="before any call"),
        pytest.param(["Let me see. ", call("check")], id="before a call"),
        pytest.param([call("look"), "Let me see. "], id="after a filler"),
    ],
)
async def test_half_a_reply_asks_nothing(paced_endpoint, toolspan_backend, pieces, ending):
    app = App(Agent(tools=[pay, check, look]), resolver=spoken_confirmation())
    paced_endpoint.add(PAY)
    paced_endpoint.add(*pieces, ending=ending)
    for piece in (PAY, "Shall I?", PAY, "Done."):
        paced_endpoint.add(piece)
    async with app.chat(toolspan_backend, model=Model("paced", paced_endpoint.url)) as chat:
        if ending == "drops":
            with pytest.raises(ModelError):
                await chat.send("Pay.")
        else:
            turn = asyncio.create_task(chat.send("Pay."))
            await eventually(lambda: len(paced_endpoint.bodies) == 2)
            await asyncio.sleep(0.3)  # The pieces arrive.
            await chat.interrupt()
            await turn
        assert (await chat.send("Hello?")).calls[0].text != "Paid."
        assert (await chat.send("Yes.")).calls[0].text == "Paid."


@pytest.mark.toolspan_needs("step_control", "generate_reply")
@pytest.mark.parametrize("question", [["Shall I? "], []], ids=["asked", "not asked"])
async def test_half_a_hold_message_changes_nothing(paced_endpoint, toolspan_backend, question):
    async def hold(ctx: RunContext) -> ToolResult:
        with suppress(ModelError):
            await ctx.session.generate_reply(instructions="Say that it is coming.")
        return ToolResult("Shown.", reply=False)

    app = App(Agent(tools=[pay, hold]), resolver=spoken_confirmation())
    paced_endpoint.add(PAY)
    paced_endpoint.add(*question, call("hold"))
    paced_endpoint.add("It is on ", ending="drops")
    paced_endpoint.add(PAY)
    paced_endpoint.add("Done.")
    async with app.chat(toolspan_backend, model=Model("paced", paced_endpoint.url)) as chat:
        with suppress(ModelError):  # LiveKit reports the failure to the chat, not to the tool.
            await chat.send("Pay.")
        assert ((await chat.send("Yes.")).calls[0].text == "Paid.") == bool(question)


@pytest.mark.toolspan_needs("step_control", "media")
async def test_a_tools_media_is_no_line_of_the_callers(scripted_model, toolspan_backend):
    def receipt() -> ToolResult:
        return ToolResult("Found.", media=[Media(mime_type="image/png", data=b"\x89PNG")])

    def recall(ctx: RunContext) -> list[str]:
        return [each.content for each in ctx.session.history if each.role == "user"]

    app = App(Agent(tools=[pay, receipt, recall]), resolver=spoken_confirmation())
    scripted_model.add(PAY, call("receipt"), "Shall I?", [PAY, call("recall")], "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        await chat.send("Yes.")
    assert scripted_model.last.results[-2:] == ["Paid.", '["Pay.","Yes."]']


@pytest.mark.toolspan_needs("turns", "say")
@pytest.mark.parametrize("text", [["The caller was asked."], []], ids=["text", "no text"])
async def test_middleware_may_ask_in_words_of_its_own(scripted_model, toolspan_backend, text):
    async def read_terms(ctx, call, next):
        outcome = await next(ctx, call)
        if not outcome.is_error:
            return outcome
        await ctx.session.say("Shall I charge you?")
        return ToolResult(*text, reply=False)

    app = App(Agent(tools=[pay]), resolver=spoken_confirmation(), middleware=[read_terms])
    scripted_model.add(PAY, PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        assert (await chat.send("Yes.")).calls[0].text == "Paid."


@pytest.mark.toolspan_needs("turns", "say")
@pytest.mark.parametrize("other", [call("pay", dollars=2), call("log")], ids=["refused", "silent"])
async def test_one_question_for_a_whole_batch(scripted_model, toolspan_backend, other):
    asked = []

    async def ask_once(ctx, call, next):
        outcome = await next(ctx, call)
        if not outcome.is_error:
            return outcome
        if not asked:
            asked.append(call)
            await ctx.session.say("Shall I charge you?")
        return ToolResult("The caller was asked.", reply=False)

    async def log() -> ToolResult:
        await asyncio.sleep(0.05)
        return ToolResult("Logged.", reply=False)

    app = App(Agent(tools=[pay, log]), resolver=spoken_confirmation(), middleware=[ask_once])
    scripted_model.add([PAY, other], PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        assert (await chat.send("Yes.")).calls[0].text == "Paid."


@pytest.mark.toolspan_needs("step_control", "idle", "interruption")
@pytest.mark.parametrize("is_asked", [True, False])
async def test_a_reminder_that_is_cut_off_changes_nothing(
    scripted_model, toolspan_backend, is_asked
):
    async def end_turn(ctx, call, next):
        outcome = await next(ctx, call)
        if not outcome.is_error:
            return outcome
        return await read_back(ctx) if is_asked else ToolResult(reply=False)

    options = {"idle": Idle(after=5), "middleware": [end_turn]}
    app = App(Agent(tools=[pay]), resolver=spoken_confirmation(), **options)
    scripted_model.add(Step("One second.", [PAY]), Step("Still there?", delay=30), PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        reminder = asyncio.create_task(chat.wait())
        await eventually(lambda: len(scripted_model.requests) == 2)
        await chat.interrupt()
        await reminder
        assert ((await chat.send("Yes.")).calls[0].text == "Paid.") == is_asked


@pytest.mark.toolspan_needs("turns", "say")
@pytest.mark.parametrize("lead_up", [[], [call("check")]])
async def test_a_say_that_leaves_the_reply_to_the_model_is_no_question(
    scripted_model, toolspan_backend, lead_up
):
    async def announce(ctx, call, next):
        await ctx.session.say("Bear with me.")
        return await next(ctx, call)

    app = App(Agent(tools=[pay, check]), resolver=spoken_confirmation(), middleware=[announce])
    scripted_model.add(PAY, *lead_up, Step(status=401), PAY, "Shall I?", PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        with pytest.raises(ModelError):
            await chat.send("Pay.")
        assert (await chat.send("Hello?")).calls[0].text != "Paid."
        assert (await chat.send("Yes.")).calls[0].text == "Paid."


@needs_step_control
async def test_a_question_may_begin_like_a_filler(scripted_model, toolspan_backend):
    price = function_tool(lambda: "5", name="price", filler="Confirmo el pago, un momento.")
    app = App(Agent(tools=[pay, price]), resolver=spoken_confirmation())
    scripted_model.add(call("price"), PAY, "¿Confirmo el pago?", PAY, "Hecho.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Paga.")
        assert (await chat.send("Sí.")).calls[0].text == "Paid."


@needs_step_control
async def test_the_question_may_come_a_turn_later(scripted_model, toolspan_backend):
    app = App(Agent(tools=[pay, look]), resolver=spoken_confirmation())
    scripted_model.add(PAY, call("look"), "Shall I?", PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        await chat.send("Hello?")
        assert (await chat.send("Yes.")).calls[0].text == "Paid."


@pytest.mark.toolspan_needs("step_control", "interruption")
@pytest.mark.parametrize("cut", ["the tool", "the reply"])
async def test_words_that_lead_up_to_a_call_are_no_question(scripted_model, toolspan_backend, cut):
    began = asyncio.Event()

    async def check() -> str:
        began.set()
        await asyncio.sleep(0.2 if cut == "the tool" else 0)
        return "Checked."

    app = App(Agent(tools=[pay, check]), resolver=spoken_confirmation())
    scripted_model.add(PAY, Step("Let me see.", [call("check")]))
    scripted_model.otherwise = Step("Shall I?", delay=30)
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        turn = asyncio.create_task(chat.send("Pay."))
        await began.wait()
        await eventually(lambda: cut == "the tool" or len(scripted_model.requests) == 3)
        await chat.interrupt()
        await turn
        scripted_model.add(PAY, "Shall I?")
        assert "Paid." not in [each.text for each in (await chat.send("Hello?")).calls]


@pytest.mark.toolspan_needs("step_control", "interruption")
async def test_a_background_result_after_the_question_does_not_hide_it(
    scripted_model, toolspan_backend
):
    go, done = asyncio.Event(), asyncio.Event()

    @function_tool(background=True)
    async def mail() -> None:
        await go.wait()
        done.set()

    app = App(Agent(tools=[pay, mail]), resolver=spoken_confirmation())
    scripted_model.add([call("mail"), PAY], "Shall I?", PAY, "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        await chat.send("Pay.")
        go.set()
        await done.wait()
        await asyncio.sleep(0.01)
        assert (await chat.send("Yes.")).calls[-1].text == "Paid."
