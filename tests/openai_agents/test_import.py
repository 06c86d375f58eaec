"""The SDK's own function tools in an App."""

import pytest

from toolspan import Agent, App, DefinitionError

agents = pytest.importorskip("agents")


def imported(tool):
    app = App(Agent(tools=[tool]), model="m", resolver=lambda ctx, call: True)
    return app.prepare("local").plan.tools[0]


async def pay(amount: int) -> str:
    """Take a payment."""
    return "Paid."


def test_options_are_kept():
    options = {"name_override": "charge", "description_override": "Charge a card."}
    tool = imported(agents.function_tool(pay, needs_approval=True, timeout=3, **options))
    assert (tool.name, tool.description) == ("charge", "Charge a card.")
    assert (tool.needs, tool.timeout) == ("confirmation", 3)


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, "Refund an order.\n\nLarge refunds skip review."),
        ({"description_override": "Refund an order."}, "Refund an order."),
        ({"use_docstring_info": False}, ""),
    ],
)
def test_the_description_is_the_one_that_the_sdk_shows(options, shown):
    def refund(amount: int) -> str:
        """Refund an order.

        Large refunds skip review.
        """

    assert imported(agents.function_tool(refund, **options)).description == shown


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"is_enabled": False}, "enabled="),
        ({"needs_approval": lambda *_: True}, "requires_confirmation="),
        ({"failure_error_function": lambda *_: "No."}, "ToolError"),
        ({"tool_input_guardrails": [agents.tool_input_guardrail(lambda _: None)]}, "middleware"),
    ],
)
def test_what_only_the_runner_can_do_is_refused(options, fix):
    with pytest.raises(DefinitionError, match=fix):
        imported(agents.function_tool(pay, **options))


def test_the_runners_context_is_refused():
    def look(run: agents.RunContextWrapper[dict]) -> str: ...

    with pytest.raises(DefinitionError, match=r"run: toolspan\.RunContext"):
        imported(agents.function_tool(look))
