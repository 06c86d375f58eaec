"""The `openai-agents` backend: the OpenAI Agents SDK."""

from toolspan.backends import Backend, Capabilities, hookimpl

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
