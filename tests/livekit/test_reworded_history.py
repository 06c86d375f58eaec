"""LiveKit's history can have the words that the voice was given, or those that a handler left."""

import asyncio

import pytest

from toolspan import Agent, App, Model, RunContext, ToolResult, function_tool, spoken_confirmation
from toolspan.testing import Step, call

pytest.importorskip("livekit.agents")

ALIGNED = {"use_tts_aligned_transcript": True}
RESPELT = [
    "Sorry, _one_ *moment* please.",
    "Sorry, [our bank](bank.html) is slow.",
    "Sorry, AMEX is slow.",
]


@function_tool(requires_confirmation=True)
def pay() -> str:
    return "Paid."


def mask(event):
    if event.item.type == "message":
        event.item.content = [event.item.text_content.replace("4242", "XXXX")]


def app_with(*tools):
    pronounce = {"AMEX": "American Express"}
    return App(Agent(tools=[pay, *tools]), resolver=spoken_confirmation(), pronounce=pronounce)


@pytest.mark.parametrize("question", ["Shall I charge your AMEX card?", "Is ~~$9~~ _$5_ right?"])
async def test_a_respelt_question_can_be_confirmed(dial, scripted_model, eventually, question):
    async def ask(ctx: RunContext) -> ToolResult:
        await ctx.session.say(question)
        return ToolResult("Asked.", reply=False)

    scripted_model.add(call("pay"), call("ask"), call("pay"), "Done.")
    async with dial(app_with(ask), session_options=ALIGNED) as line:
        line.speak("Pay.")
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
        line.speak("Yes.")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert scripted_model.last.results[-1] == "Paid."


@pytest.mark.parametrize("filler", RESPELT)
async def test_a_respelt_filler_is_no_question(dial, scripted_model, eventually, filler):
    @function_tool(filler=filler)
    async def look() -> None:
        await asyncio.sleep(0.05)

    scripted_model.add(call("pay"), call("look"), call("pay"), "Done.")
    async with dial(app_with(look), session_options=ALIGNED) as line:
        line.speak("Pay.")
        await eventually(lambda: line.speaker.endings)
        await line.quiet()
        line.speak("Hello?")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert "has not run yet" in scripted_model.last.results[-1]


async def pay_then_say_hello(line, eventually):
    """If the speaker is held, "Hello?" cuts off the agent's first words."""
    line.speak("Pay.")
    await eventually(lambda: line.speaker.started)
    await asyncio.sleep(0.7)  # Enough of them play for the history to have the changed word.
    line.speak("Hello?")
    await eventually(lambda: line.speaker.endings)
    line.speaker.flowing.set()
    await eventually(lambda: "Done." in line.voice.spoken)


@pytest.mark.parametrize("is_cut_off", [False, True])
@pytest.mark.parametrize("apology", RESPELT)
async def test_a_respelt_apology_is_no_question(
    dial, scripted_model, eventually, apology, is_cut_off
):
    scripted_model.add(call("pay"), Step(status=401), call("pay"), "Done.")
    async with dial(app_with(), session_options=ALIGNED, apology=apology) as line:
        if is_cut_off:
            line.speaker.flowing.clear()
        await pay_then_say_hello(line, eventually)
    assert "has not run yet" in scripted_model.last.results[-1]


def app_with_filler(filler):
    show = function_tool(lambda: ToolResult("Shown.", reply=False), name="show", filler=filler)
    return app_with(show)


def ask_after_filler(endpoint, ending="whole"):
    endpoint.add(call("pay"))
    endpoint.add(call("show"), "Shall I?", ending=ending)
    endpoint.add(call("pay"))
    endpoint.add("Done.")
    return Model("paced", endpoint.url)


async def test_a_question_may_follow_a_filler_in_one_reply(dial, paced_endpoint, eventually):
    model = ask_after_filler(paced_endpoint)
    async with dial(app_with_filler("One moment."), model=model) as line:
        line.speak("Pay.")
        await eventually(lambda: "Shall I?" in line.voice.spoken)
        await line.quiet()
        line.speak("Yes.")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert "One moment." in line.voice.spoken
    assert paced_endpoint.bodies[-1]["messages"][-1]["content"] == "Paid."


@pytest.mark.parametrize("ending", ["whole", "stalls"])
@pytest.mark.parametrize("filler", ["AMEX is slow.", "4242 is slow."])
async def test_a_reworded_filler_that_is_cut_off_before_the_question_is_no_question(
    dial, paced_endpoint, eventually, filler, ending
):
    model = ask_after_filler(paced_endpoint, ending)
    async with dial(app_with_filler(filler), model=model, session_options=ALIGNED) as line:
        line.session.on("conversation_item_added", mask)
        line.speaker.flowing.clear()
        await pay_then_say_hello(line, eventually)
    assert "has not run yet" in paced_endpoint.bodies[-1]["messages"][-1]["content"]


async def test_a_masked_filler_is_no_question_if_the_voice_then_fails(
    dial, paced_endpoint, eventually
):
    model, failed = ask_after_filler(paced_endpoint), asyncio.Event()
    async with dial(app_with_filler("4242 is slow."), model=model) as line:
        synthesize = line.voice.synthesize

        def fail_at_question(text, **options):
            if "Shall I?" in text:
                failed.set()
                raise RuntimeError("The voice is down.")
            return synthesize(text, **options)

        line.voice.synthesize = fail_at_question
        line.session.on("conversation_item_added", mask)
        line.speak("Pay.")
        await eventually(failed.is_set)
        await line.quiet()
        line.speak("Hello?")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert "has not run yet" in paced_endpoint.bodies[-1]["messages"][-1]["content"]


async def test_a_masked_question_can_be_confirmed(dial, scripted_model, eventually):
    async def ask(ctx: RunContext) -> ToolResult:
        await ctx.session.say("Shall I charge card 4242?")
        return ToolResult("Asked.", reply=False)

    scripted_model.add(call("pay"), call("ask"), call("pay"), "Done.")
    async with dial(app_with(ask)) as line:
        line.session.on("conversation_item_added", mask)
        line.speak("Pay.")
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
        line.speak("Yes.")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert scripted_model.last.results[-1] == "Paid."


async def test_what_a_handler_masks_stays_masked_for_tools(dial, scripted_model, eventually):
    async def read_card(ctx: RunContext) -> str:
        await ctx.session.say("Your card is 4242.")
        return ctx.session.history[-1].content

    scripted_model.add(call("read_card"), "Done.")
    async with dial(app_with(read_card), session_options=ALIGNED) as line:
        line.session.on("conversation_item_added", mask)
        line.speak("Which card?")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert scripted_model.last.results[-1].strip() == "Your card is XXXX."
