"""What happens in a conversation, as `chat` and the CLI watch it."""

from collections.abc import Callable, Mapping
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


class ModelAnswered(NamedTuple):
    """One step's request to the model is over, retries included.

    Attributes:
        model: The name of the one that answered, if toolspan's client asked it.
        seconds: From the request to the end of the reply.
        first_token: Seconds until the reply began, if it did.
        usage: The provider's count of tokens, in OpenAI's form.
        error: The class of what ended it early, an interruption included.
    """

    model: str | None
    seconds: float
    first_token: float | None = None
    usage: Mapping[str, Any] | None = None
    error: str | None = None


class TurnStarted(NamedTuple):
    """The agent has begun a turn."""


class TurnFinished(NamedTuple):
    """The agent's turn is over, or the next one has overtaken it."""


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
    | ModelAnswered
    | HandedOff
    | Paused
    | Ended
    | PageEvent
    | Failed
)
Timing = TurnStarted | ModelAnswered | TurnFinished
"""What middleware with an `on_timing(session, event)` method is told."""
Emit = Callable[[Event], None]
"""Takes each event as it happens."""
