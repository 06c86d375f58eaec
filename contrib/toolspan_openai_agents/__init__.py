"""The `openai-agents` backend: the OpenAI Agents SDK."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from toolspan.backends import Backend, Capabilities, hookimpl

if TYPE_CHECKING:
    from toolspan import Tool

CAPABILITIES = Capabilities(
    handoff="emulated",
    batches="emulated",
    step_control="emulated",
    greeting="emulated",
    say="emulated",
    generate_reply="emulated",
    filler="emulated",
    interruption="emulated",
    end="emulated",
    agent_model="native",
    live_state="native",
    media="emulated",
    events="emulated",
    speak_up="emulated",
    idle="emulated",
    history_limit="emulated",
)


@hookimpl
def toolspan_backends() -> list[Backend]:
    adapter = "toolspan_openai_agents.adapter:AgentsAdapter"
    return [Backend("openai-agents", adapter, CAPABILITIES, ["openai-agents"], "openai-agents")]


@hookimpl
def toolspan_import_tools(source: Any) -> list[Tool] | None:
    kinds = [(cls.__module__, cls.__name__) for cls in type(source).__mro__]
    if ("agents.tool", "FunctionTool") not in kinds:
        return None
    from toolspan_openai_agents.importing import imported

    return [imported(source)]
