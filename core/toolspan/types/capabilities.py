"""What a backend can do. One table gates the tests, feeds `toolspan check` and fills the docs."""

from typing import Annotated, Literal, NamedTuple

from toolspan.types.errors import DefinitionError, suggest

Support = Literal["native", "emulated", "absent"]


class Capabilities(NamedTuple):
    """For each feature: the platform's own, emulated by toolspan, or absent."""

    handoff: Annotated[Support, "A tool hands the conversation to another agent"] = "absent"
    batches: Annotated[Support, "Tool calls that the model makes together settle together"] = (
        "absent"
    )
    step_control: Annotated[Support, "Tools can be withheld for one step or turn"] = "absent"
    greeting: Annotated[Support, "The first agent speaks before the caller does"] = "absent"
    say: Annotated[Support, "`session.say` speaks exact text"] = "absent"
    generate_reply: Annotated[Support, "`generate_reply` speaks while a tool runs"] = "absent"
    filler: Annotated[Support, "`filler` is spoken while a tool runs"] = "absent"
    playout: Annotated[Support, "`wait_for_playout` waits for audio"] = "absent"
    interruption: Annotated[Support, "Tools see and can disallow interruptions"] = "absent"
    end: Annotated[Support, "`session.end` closes the conversation"] = "absent"
    transfer: Annotated[Support, "`session.transfer` puts a phone call through"] = "absent"
    agent_model: Annotated[Support, "Each agent can have its own model"] = "absent"
    live_state: Annotated[
        Support, "State stays in one process, so it may hold live objects and run-time tools"
    ] = "absent"
    pause: Annotated[Support, "A tool call can wait for approval with no resolver"] = "absent"
    media: Annotated[Support, "`ctx.media` and `ToolResult(media=)`"] = "absent"
    # This one is native by default, since only a tool server such as MCP lacks it.
    turns: Annotated[
        Support, "The backend sees what is said, and decides when the model speaks"
    ] = "native"
    warm_transfer: Annotated[Support, "The person who answers hears a `briefing` first"] = "absent"
    uninterruptible: Annotated[Support, "`say(interruptible=False)` cannot be cut off"] = "absent"
    events: Annotated[Support, "`session.send_event` reaches the caller's page"] = "absent"
    speak_up: Annotated[
        Support, "A background result is reported at the next lull, not with the next request"
    ] = "absent"
    idle: Annotated[Support, "`App(idle=)` nudges a silent caller, and then hangs up"] = "absent"
    history_limit: Annotated[Support, "`Agent.history_limit` hides earlier messages"] = "absent"
    hints: Annotated[Support, "`App(hints=)` reaches speech recognition"] = "absent"
    pronounce: Annotated[Support, "`App(pronounce=)` changes how words are said"] = "absent"

    def has(self, feature: str) -> bool:
        """Whether the feature works, natively or not."""
        if feature not in self._fields:
            raise DefinitionError(f"Unknown feature {feature!r}. {suggest(feature, self._fields)}")
        return bool(getattr(self, feature) != "absent")

    @classmethod
    def meaning(cls, feature: str) -> str:
        """One line on what the feature is."""
        return str(cls.__annotations__[feature].__metadata__[0])
