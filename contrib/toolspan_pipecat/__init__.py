"""The `pipecat` backend: an app as the LLM stage of a Pipecat pipeline."""

from toolspan.backends import Backend, Capabilities, hookimpl

CAPABILITIES = Capabilities(
    handoff="emulated",
    batches="emulated",
    step_control="emulated",
    greeting="emulated",
    say="native",
    generate_reply="emulated",
    filler="emulated",
    playout="native",
    interruption="native",
    end="native",
    agent_model="emulated",
    live_state="native",
    uninterruptible="native",
    events="native",
    speak_up="emulated",
    idle="emulated",
    history_limit="emulated",
    pronounce="native",
)


@hookimpl
def toolspan_backends() -> list[Backend]:
    adapter = "toolspan_pipecat.adapter:PipecatAdapter"
    return [Backend("pipecat", adapter, CAPABILITIES, ["pipecat-ai"], "pipecat")]


@hookimpl
def toolspan_import_tools(source: object) -> None:
    """Pipecat's handlers answer through a callback of its own, so none can be imported."""
    if any(name.startswith("_pipecat_") for name in getattr(source, "__dict__", ())):
        from toolspan import DefinitionError

        raise DefinitionError(
            f"{getattr(source, '__name__', source)} has Pipecat's decorator. Use toolspan's "
            "function_tool, and return the result in place of calling result_callback."
        )
