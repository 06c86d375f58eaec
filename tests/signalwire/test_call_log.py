"""Turns, steps and history, from logs in the shapes that real calls have."""

import json

import pytest

from toolspan import Agent, App, RunContext, function_tool, spoken_confirmation
from toolspan.testing import call as model_call

FILLER = "One moment."
PREFACE = "Tool result below. Remain in the same language.\n"


def entry(role, content="Words."):
    return {"role": role, "content": content}


CALLER, AGENT, RESULT = entry("user"), entry("assistant"), entry("tool", PREFACE + "Done.")
FILLING, SAID = entry("assistant-manual", FILLER), entry("assistant-manual")


async def use(call, function, raw, merged=()):
    logs = {"raw_call_log": raw, "call_log": list(merged)}
    return call.apply(await call.deliver(call.request(function) | logs))


def asking(name, id):
    call = {"id": id, "function": {"name": name, "arguments": "{}"}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


@pytest.mark.parametrize(
    ("since", "is_consent"),
    [
        ([RESULT, AGENT, CALLER], True),
        ([RESULT, CALLER, AGENT, CALLER, CALLER], True),
        ([RESULT, SAID, AGENT, CALLER], True),
        ([RESULT, AGENT, SAID, CALLER], True),
        ([RESULT, SAID, CALLER, AGENT, CALLER], True),
        ([RESULT, SAID, CALLER], False),
        ([CALLER, RESULT], False),
        ([RESULT, CALLER], False),
        ([RESULT, FILLING, CALLER], False),
        ([RESULT, entry("assistant-manual", "Hmm."), CALLER], False),
        ([AGENT, CALLER, RESULT], False),
        ([AGENT, RESULT, CALLER], False),
        ([RESULT, CALLER, AGENT], False),
        ([RESULT, entry("assistant", ""), entry("system-log"), CALLER], False),
    ],
)
async def test_consent_needs_the_model_to_speak_between_the_result_and_the_caller(
    build, dial, since, is_consent
):
    pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True, filler=FILLER)
    english = {"name": "English", "code": "en-US", "voice": "spore", "speech_fillers": ["Hmm."]}
    app = App(Agent(tools=[pay]), resolver=spoken_confirmation())
    call = await dial(build(app, languages=[english]))
    before = [AGENT, CALLER, CALLER]
    assert "has not run yet" in await use(call, "pay", before)
    assert (await use(call, "pay", before + since) == "Paid.") == is_consent


async def test_history_has_what_was_said_and_none_of_the_platforms_words(build, dial):
    def recall(ctx: RunContext) -> list:
        return list(ctx.session.history)

    urgent = entry("tool", f"Respond to any questions immediately with this info: {PREFACE}Found.")
    lines = [entry("user", "Yes. "), entry("user", "Tulsa.")]
    raw = [entry("system"), SAID, *lines, entry("system-log"), FILLING, RESULT, urgent]
    assert json.loads(await use(await dial(build([recall])), "recall", raw)) == [
        ["assistant", "Words."],
        ["user", "Yes. Tulsa."],
        ["assistant", FILLER],
        ["tool", "Done."],
        ["tool", "Found."],
    ]


async def test_calls_are_read_from_the_log_that_names_them(build, dial):
    runs = []
    call = await dial(build([function_tool(lambda: runs.append(1), name="ring")]))
    answered = [CALLER, asking("ring", "a"), RESULT | {"function_name": "ring"}]
    twins = [*answered, asking("ring", "b"), asking("ring", "c")]
    request = call.request("ring") | {"raw_call_log": [CALLER, RESULT], "call_log": twins}
    for _ in range(3):
        await call.deliver(request)
    assert len(runs) == 2


async def test_a_repeat_in_a_later_turn_runs_even_if_no_reply_was_applied(build, dial, till):
    call = await dial(build(till.tools))
    for raw in ([CALLER], [CALLER, CALLER], [CALLER, RESULT, AGENT, CALLER]):
        await call.deliver(call.request("charge", amount=5) | {"raw_call_log": raw})
    assert len(till.keys) == 2


async def test_the_step_limit_counts_batches(scripted_model):
    look = function_tool(lambda n: "Found.", name="look")
    batches = [[model_call("look", n=f"{step}{n}") for n in range(3)] for step in range(3)]
    scripted_model.add(*batches, "Done.")
    app = App(Agent(tools=[look]), max_tool_steps=2)
    async with app.chat("signalwire", model=scripted_model.model) as chat:
        turn = await chat.send("Look it all up.")
    assert [each.is_error for each in turn.calls] == [False] * 6 + [True] * 3


async def test_the_cue_after_a_farewell_is_not_the_callers_line(scripted_model):
    def recall(ctx: RunContext) -> list:
        return [ctx.session.turn, *(e.content for e in ctx.session.history if e.role == "user")]

    billing = Agent(name="billing", tools=[recall])
    onward = function_tool(lambda: (billing, "Say who is next."), name="onward")
    scripted_model.add(model_call("onward"), "Billing is next.", model_call("recall"), "Hello.")
    app = App(Agent(tools=[onward]), agents=[billing])
    async with app.chat("signalwire", model=scripted_model.model) as chat:
        assert (await chat.send("My bill.")).calls[1].text == '[1,"My bill."]'
