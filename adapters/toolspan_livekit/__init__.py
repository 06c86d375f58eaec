"""The `livekit` backend: LiveKit Agents."""

from __future__ import annotations

from typing import TYPE_CHECKING

from toolspan.backends import Backend, Capabilities, hookimpl

if TYPE_CHECKING:
    from toolspan import Tool

CAPABILITIES = Capabilities(
    turns="native",
    handoff="native",
    batches="native",
    step_control="emulated",
    greeting="native",
    say="native",
    generate_reply="native",
    filler="emulated",
    playout="native",
    interruption="native",
    end="native",
    transfer="native",
    agent_model="native",
    live_state="native",
    media="emulated",
    warm_transfer="emulated",
    uninterruptible="native",
    events="native",
    speak_up="emulated",
    idle="emulated",
    history_limit="emulated",
    hints="native",
    pronounce="emulated",
)


@hookimpl
def toolspan_backends() -> list[Backend]:
    adapter = "toolspan_livekit.adapter:LiveKitAdapter"
    return [Backend("livekit", adapter, CAPABILITIES, sdk=["livekit-agents"], extra="livekit")]


@hookimpl
def toolspan_import_tools(source: object) -> list[Tool] | None:
    if not any(cls.__module__.startswith("livekit.agents.llm.") for cls in type(source).__mro__):
        from toolspan_livekit.leftovers import LEFTOVERS

        LEFTOVERS.refuse(source)
        return None
    from toolspan_livekit.importing import imported

    return list(imported(source))
