"""Hints, pronunciation, and speech that cannot be cut off."""

import dataclasses

import pytest

from toolspan import Agent, App, RunContext
from toolspan.testing import call

pytest.importorskip("livekit.agents")

from toolspan_livekit.session import pronounced

WORDS = {"Al": "al", "New": "noo", "New York": "nyc", "C++": r"see \1", "東京": "とうきょう"}


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("Also AL, and Hal.", "Also al, and Hal."),
        ("New York, New Yorker, new", "nyc, noo Yorker, noo"),
        ("C++ is New", r"see \1 is noo"),
        ("私は東京に", "私はとうきょうに"),
    ],
)
async def test_whole_words_are_respelt_however_the_text_is_split(text, spoken):
    async def chunks(size):
        for start in range(0, len(text), size):
            yield text[start : start + size]

    for size in range(1, len(text)):
        assert "".join([each async for each in pronounced(WORDS, chunks(size))]) == spoken


async def test_only_the_voice_gets_the_pronunciation(dial, scripted_model):
    scripted_model.add("Hello, **Ms Nguyen**.")
    async with dial(App(Agent(), pronounce={"Nguyen": "win"})) as line:
        await line.session.run(user_input="Hello.")
    assert line.voice.spoken == ["Hello, Ms win."]
    assert line.session.runtime.live.history[-1].content == "Hello, **Ms Nguyen**."


async def test_hints_join_the_sessions_key_terms(dial, devices):
    ears, given = devices.Ears(), []
    app = App(Agent(), hints=["naan"])
    _, adapter, plan = app.prepare("livekit", {"stt": ears})
    assert ["ignores hints" in each.message for each in adapter.check(plan, False)] == [True]
    ears._capabilities = dataclasses.replace(ears.capabilities, keyterms=True)
    ears._update_session_keyterms = given.append
    assert list(adapter.check(plan, False)) == []
    async with dial(app, {"stt_context_options": {"keyterms": ["Acme"]}}, stt=ears):
        assert given == [["Acme", "naan"]]


@pytest.mark.parametrize(("interruptible", "ending"), [(True, "cut"), (False, "played")])
async def test_speech_that_cannot_be_cut_off(
    dial, scripted_model, eventually, interruptible, ending
):
    def read_terms(ctx: RunContext) -> None:
        ctx.session.say("Calls are recorded.", interruptible=interruptible)

    scripted_model.add(call("read_terms"))
    scripted_model.otherwise = "Yes?"
    async with dial(App(Agent(tools=[read_terms]))) as line:
        line.speaker.flowing.clear()
        line.speak("Go on.")
        await eventually(lambda: line.speaker.started)
        transcripts = []
        line.session.on("user_input_transcribed", transcripts.append)
        line.speak("Stop.")
        await eventually(lambda: transcripts and line.session.user_state == "listening")
        await line.session._activity.wait_for_idle(wait_for_agent=False)
        line.speaker.flowing.set()
        await eventually(lambda: line.speaker.endings)
        line.speak("Hello?")
        # The request that this line cancels may still reach the model after its own.
        await eventually(lambda: any("Hello?" in e.texts("user") for e in scripted_model.requests))
    assert line.speaker.endings[0] == ending
