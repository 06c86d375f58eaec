"""What core asks a platform to do. `Host.perform` takes each of these."""

from typing import Any, NamedTuple

from toolspan.types.calls import FunctionCall, Outcome


class Say(NamedTuple):
    """Speak exactly this text. The next request to the model need not wait for a filler to play."""

    text: str
    is_filler: bool = False
    interruptible: bool = True


class GenerateReply(NamedTuple):
    """Have the model speak once, with no tools, while a tool is running."""

    instructions: str


class HandOff(NamedTuple):
    """This agent is now active. Any `on_exit` has run, and any `on_enter` comes next."""

    agent: str


class End(NamedTuple):
    """After this turn's speech, hang up or transfer as `session.ending` says, if it still does."""


class Transfer(NamedTuple):
    """Put the caller through, either now or as for `End`.

    A host that does it now returns an awaitable, which raises `ToolError` if the transfer fails.
    The person who answers hears the `briefing` first, and the caller does not.
    """

    number: str
    briefing: str = ""


class SendEvent(NamedTuple):
    """Send JSON data to the caller's page. With no page, do nothing."""

    name: str
    data: Any


class Native(NamedTuple):
    """Carry out the platform's own action, which is an instance of the host's `native_actions`."""

    action: Any


class AddResult(NamedTuple):
    """A background tool's result has joined core's history. Add it to any history of your own."""

    call: FunctionCall
    outcome: Outcome
    idempotency_key: str | None = None
    """That of the call which started the tool. This `call` has a new id."""


class SpeakUp(NamedTuple):
    """The line is quiet. Call `conversation.catch_up()`, and then have the model take a turn.

    The instructions, if any, hold for that turn only. If the caller has begun to speak, do nothing.
    The awaitable ends with the turn.
    """

    instructions: str = ""


class Save(NamedTuple):
    """Store the state now, because what runs next must not run again after a crash.

    Only a host without `live_state` is asked. If its awaitable raises, that work does not run.
    """


Action = (
    Say | GenerateReply | HandOff | End | Transfer | SendEvent | Native | AddResult | SpeakUp | Save
)
