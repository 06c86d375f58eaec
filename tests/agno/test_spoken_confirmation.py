"""A question counts only if its run answered the client."""

import asyncio

import pytest

pytest.importorskip("agno")

from agno.exceptions import InputCheckError, OutputCheckError

from toolspan import Agent, App, function_tool, spoken_confirmation
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import eventually

PAY = call("pay")


@pytest.fixture
def agent(build):
    pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)
    return build(App(Agent(tools=[pay]), resolver=spoken_confirmation()))


async def pays_after(agent, model, line):
    model.add(PAY, "Words.")
    await agent.arun(line, session_id="s")
    return model.last.results[-1] == "Paid."


async def test_a_question_that_a_guardrail_blocked(agent, scripted_model):
    def hide_cards(run_output):
        if "4242" in run_output.content:
            raise OutputCheckError("Blocked.")

    agent.post_hooks = [hide_cards]
    scripted_model.add(PAY, "Shall I charge card 4242?")
    await agent.arun("Pay.", session_id="s")
    assert not await pays_after(agent, scripted_model, "Hello?")
    assert await pays_after(agent, scripted_model, "Yes.")


async def test_a_question_in_a_cancelled_run(agent, scripted_model):
    scripted_model.add(PAY, Step("Shall I?", delay=0.5))
    run = asyncio.create_task(agent.arun("Pay.", session_id="s", run_id="cancelled"))
    await eventually(lambda: len(scripted_model.requests) == 2)
    await agent.acancel_run("cancelled")
    await run
    assert not await pays_after(agent, scripted_model, "Hello?")
    assert await pays_after(agent, scripted_model, "Yes.")


async def test_a_line_that_a_guardrail_blocked_leaves_the_question_open(agent, scripted_model):
    def refuse_cards(run_input):
        if "4242" in run_input.input_content:
            raise InputCheckError("Blocked.")

    agent.pre_hooks = [refuse_cards]
    scripted_model.add(PAY, "Shall I?")
    for line in ("Pay.", "Yes, with card 4242."):
        await agent.arun(line, session_id="s")
    assert await pays_after(agent, scripted_model, "Yes.")


async def test_a_yes_that_is_sent_again_after_a_failure_still_counts(agent, scripted_model):
    scripted_model.add(PAY, "Shall I?", Step(status=401))
    for line in ("Pay.", "Yes."):
        await agent.arun(line, session_id="s")
    assert await pays_after(agent, scripted_model, "Yes.")
