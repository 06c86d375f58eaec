"""The `local` backend: toolspan's own loop, in this process, with no platform."""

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
    agent_model="emulated",
    live_state="native",
    media="emulated",
    uninterruptible="emulated",
    events="emulated",
    speak_up="emulated",
    idle="emulated",
    history_limit="emulated",
)


@hookimpl
def toolspan_backends() -> list[Backend]:
    return [Backend("local", "toolspan_local.adapter:LocalAdapter", CAPABILITIES)]
