"""With `use_tts_aligned_transcript`, LiveKit's history has the words that the voice was given."""

import pytest

from toolspan import Agent, App, RunContext, ToolResult, function_tool, spoken_confirmation
from toolspan.testing import call

pytest.importorskip("livekit.agents")


async def test_a_respelt_question_can_be_confirmed(dial, scripted_model, eventually):
    async def ask(ctx: RunContext) -> ToolResult:
        await ctx.session.say("Shall I charge your AMEX card?")
        return ToolResult("Asked.", reply=False)

    pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)
    pronounce = {"AMEX": "American Express"}
    app = App(Agent(tools=[pay, ask]), resolver=spoken_confirmation(), pronounce=pronounce)
    scripted_model.add(call("pay"), call("ask"), call("pay"), "Done.")
    async with dial(app, session_options={"use_tts_aligned_transcript": True}) as line:
        line.speak("Pay.")
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
        line.speak("Yes.")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert scripted_model.last.results[-1] == "Paid."
