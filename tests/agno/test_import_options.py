"""Each option of an Agno tool works, or is refused with the fix."""

import pytest

pytest.importorskip("agno")

from agno.approval import approval
from agno.exceptions import RetryAgentRun
from agno.tools import Toolkit, tool
from agno.tools.function import Function
from agno.tools.function import ToolResult as AgnoResult

from toolspan import Agent, App, DefinitionError, Toolset, export_tools
from toolspan.testing import call

KEPT = """name description parameters entrypoint instructions add_instructions show_result
stop_after_tool_call requires_confirmation requires_user_input user_input_fields external_execution
"""
REFUSED = """pre_hook post_hook tool_hooks prepare_confirmation skip_other_tool_calls approval_type
cache_results cache_dir cache_ttl"""
# These change nothing that a caller or the model sees, or are Agno's own bookkeeping.
WITHOUT_EFFECT = """title annotations output_schema strict has_side_effects user_input_schema
external_execution_silent skip_entrypoint_processing owning_toolkit source_toolkit bound_toolkit"""


def test_no_option_is_overlooked():
    assert Function.model_fields.keys() <= set(f"{KEPT} {REFUSED} {WITHOUT_EFFECT}".split())


def total() -> str:
    """Give the total."""
    return "Nine pounds."


@pytest.fixture
def turn(scripted_model):
    async def turn(source, *steps, backend="local"):
        scripted_model.add(*steps)
        async with App(Agent("Help.", tools=[source])).chat(
            backend, model=scripted_model.model
        ) as chat:
            return await chat.send("Go.")

    return turn


@pytest.mark.parametrize("backend", ["local", "agno"])
@pytest.mark.parametrize(
    ("make", "heard"),
    [
        (lambda: tool(stop_after_tool_call=True)(total), "Nine pounds."),
        (lambda: tool(stop_after_tool_call=True, show_result=False)(total), ""),
        (lambda: tool(show_result=True)(total), "Nine pounds. More?"),
        (lambda: Toolkit(tools=[total], stop_after_tool_call_tools=["total"]), "Nine pounds."),
    ],
)
async def test_stopping_and_showing_the_result(turn, make, heard, backend):
    done = await turn(make(), call("total"), "More?", backend=backend)
    assert (done.text, done.calls[0].text) == (heard, "Nine pounds.")


def till():
    def refund() -> str:
        return "Refunded."

    tools = [total, tool(instructions="Ask why first.")(refund)]
    return Toolkit(tools=tools, instructions="Prices are in pounds.", add_instructions=True)


async def test_instructions_join_the_prompt_once(turn, scripted_model, toolspan_backend):
    await turn(till(), "Hello.", backend=toolspan_backend)
    prompt = scripted_model.last.instructions
    assert (prompt.count("Prices are in pounds."), prompt.count("Ask why first.")) == (1, 1)


async def test_instructions_come_only_with_their_tool(turn, scripted_model):
    await turn(Toolset(tools=[till()], exclude=["refund"]), "Hello.")
    assert scripted_model.last.instructions == "Help.\n\nPrices are in pounds."
    await turn(tool(instructions="Unwanted.", add_instructions=False)(total), "Hello.")
    assert scripted_model.last.instructions == "Help."


def test_an_export_has_the_instructions_in_its_descriptions():
    (toolkit,) = export_tools([till()], "agno")
    descriptions = [each.description for each in toolkit.get_async_functions().values()]
    assert descriptions == ["Give the total.\n\nPrices are in pounds.", "Ask why first."]


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: tool(cache_results=True)(total), "cache in the function"),
        (lambda: Toolkit(tools=[total], cache_results=True), "cache in the function"),
        (lambda: approval(type="audit")(tool(requires_confirmation=True)(total)), "resolver"),
    ],
)
def test_what_needs_agnos_loop_is_refused(make, fix):
    with pytest.raises(DefinitionError, match=fix):
        export_tools([make()], "agno")


async def test_a_result_that_is_an_error(turn):
    if "is_error" not in AgnoResult.model_fields:
        pytest.skip("This release of Agno has no such result.")

    @tool
    def pay():
        return AgnoResult(content="Declined.", is_error=True)

    (made,) = (await turn(pay, call("pay"), "Sorry.")).calls
    assert (made.text, made.is_error) == ("Declined.", True)


async def test_a_generator_and_an_exceptions_messages(turn):
    @tool
    def count(to: int):
        yield from map(str, range(to))
        if not to:
            raise RetryAgentRun("Too few.", user_message="Try three.")

    done = await turn(count, call("count", to=0), call("count", to=3), "Done.")
    assert [each.text for each in done.calls] == ["Too few.\nTry three.", "012"]
