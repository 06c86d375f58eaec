"""What happens in a conversation, as `chat` and the CLI watch it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from toolspan.types.calls import FunctionCall, Outcome, ToolCall


class Spoke(NamedTuple):
    """A piece of the agent's speech. `final` closes the utterance."""

    text: str
    final: bool = True


class Dictated(NamedTuple):
    """The app, not the model, chose these words: `say` or a filler. `Spoke` delivers them."""

    text: str


class CallStarted(NamedTuple):
    """The model asked for a tool."""

    call: FunctionCall


class CallFinished(NamedTuple):
    """A call has its result. Drivers send this for calls that the platform refused itself."""

    call: FunctionCall
    outcome: Outcome


class ResultArrived(NamedTuple):
    """The result of a call that ran in the background has joined the history."""

    call: FunctionCall
    outcome: Outcome


class HandedOff(NamedTuple):
    """Another agent is now active."""

    source: str
    target: str


class Paused(NamedTuple):
    """The platform has stopped the turn until this call is answered."""

    call: ToolCall


class Ended(NamedTuple):
    """The agent hung up, or put the caller through."""

    transferred_to: str | None = None
    briefing: str = ""


class PageEvent(NamedTuple):
    """What `session.send_event` sent to the caller's page."""

    name: str
    data: Any


class Failed(NamedTuple):
    """The model or the saving of state failed. `chat.send` raises the error."""

    error: Exception


Event = (
    Spoke
    | Dictated
    | CallStarted
    | CallFinished
    | ResultArrived
    | HandedOff
    | Paused
    | Ended
    | PageEvent
    | Failed
)
Emit = Callable[[Event], None]
"""Takes each event as it happens."""
