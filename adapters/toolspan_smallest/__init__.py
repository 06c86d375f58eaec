"""The `smallest` backend: an app as a Smallest AI Atoms crew."""

from __future__ import annotations

from typing import TYPE_CHECKING

from toolspan.backends import Backend, Capabilities, hookimpl

if TYPE_CHECKING:
    from toolspan import Tool

CAPABILITIES = Capabilities(
    handoff="emulated",
    batches="emulated",
    step_control="emulated",
    greeting="emulated",
    say="native",
    generate_reply="emulated",
    filler="emulated",
    interruption="emulated",
    end="native",
    transfer="native",
    agent_model="emulated",
    live_state="native",
    warm_transfer="native",
    speak_up="emulated",
    history_limit="emulated",
    pronounce="emulated",
)


@hookimpl
def toolspan_backends() -> list[Backend]:
    adapter = "toolspan_smallest.adapter:SmallestAdapter"
    return [Backend("smallest", adapter, CAPABILITIES, sdk=["smallestai"], extra="smallest")]


@hookimpl
def toolspan_import_tools(source: object) -> list[Tool] | None:
    if not type(getattr(source, "__tool_info__", None)).__module__.startswith("smallestai."):
        return None
    from toolspan_smallest.importing import import_tool

    return [import_tool(source)]
