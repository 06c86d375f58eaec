"""What core asks a platform to do. `Host.perform` takes each of these."""

from typing import NamedTuple


class Say(NamedTuple):
    """Speak exactly this text. A filler only holds the line, so the model need not wait for it."""

    text: str
    is_filler: bool = False


class GenerateReply(NamedTuple):
    """Have the model speak once, with no tools, while a tool is running."""

    instructions: str


class HandOff(NamedTuple):
    """This agent is now active. The last one's `on_exit` has run, and its `on_enter` comes next."""

    agent: str


class End(NamedTuple):
    """Once the turn has played, do what `session.ending` says by then, which may be nothing."""


class Transfer(NamedTuple):
    """Put the caller through, either now or as for `End`.

    A host that does it now returns an awaitable, which raises `ToolError` if the transfer fails.
    """

    number: str


Action = Say | GenerateReply | HandOff | End | Transfer
