"""Tools out to livewire's own `Agent`, called over its real webhook."""

import importlib
from datetime import date
from typing import Annotated

import pytest

from toolspan import Choices, DefinitionError, RunContext, export_tools, function_tool


@pytest.fixture
def build(sdk):
    livewire = importlib.import_module(f"{sdk.__name__}.livewire")

    async def build(tools):
        session = livewire.AgentSession()
        await session.start(livewire.Agent(instructions="Help.", tools=tools))
        return session._build_sw_agent()  # What livewire's `run_app` serves.

    return build


@function_tool(name="week-days", read_only=True)
async def weekdays(days: list[date], note: str = "") -> dict:
    """The days of the week."""
    return {"days": [1 // each.weekday() for each in days], "note": note}


async def test_exported_tools_validate_run_and_mask(build, dial):
    call = await dial(await build(export_tools([weekdays], "livewire")))
    assert call.functions["week_days"]["parameters"]["properties"]["days"]["type"] == "array"
    assert await call.use("week_days", days=["2030-01-01"]) == '{"days":[1],"note":""}'
    assert "because of its arguments" in await call.use("week_days", days=["soon"])
    assert "internal error" in await call.use("week_days", days=["2029-12-31"])
    assert "${" not in await call.use("week_days", days=[], note="${global_data.pin}")


def with_context(ctx: RunContext): ...
def with_choices(day: Annotated[str, Choices(lambda ctx: [])]): ...


@pytest.mark.parametrize(
    ("tool", "named"),
    [
        (with_context, "a context"),
        (with_choices, "Choices"),
        (function_tool(weekdays, enabled=bool), "enabled="),
        (function_tool(weekdays, filler="One moment."), "filler="),
        (function_tool(weekdays, requires_confirmation=True), "approval"),
        (function_tool(weekdays, read_only=False), r'run twice.*export_tools\(tools, "signalwire"'),
    ],
)
def test_what_livewire_cannot_pass_on_is_refused(tool, named):
    with pytest.raises(DefinitionError, match=named):
        export_tools([tool], "livewire")


async def test_a_tool_without_this_export_is_not_dropped_in_silence(build):
    for tools in ([weekdays], export_tools([weekdays], "signalwire")):
        with pytest.raises(DefinitionError, match='"livewire"'):
            await build(tools)
