"""How a phone call is to end: by a hang-up or a transfer, once the turn is over."""

import asyncio
import re
from collections.abc import Awaitable
from typing import Any, Protocol

from toolspan.context.host import Host
from toolspan.context.threads import DONE, watch
from toolspan.types.actions import Transfer
from toolspan.types.calls import Outcome
from toolspan.types.context import EndReason
from toolspan.types.errors import ToolError
from toolspan.types.events import Ended

# Platforms put the destination in a URI or a script, so nothing else may pass.
_PHONE_NUMBER = re.compile(r"(?:tel:)?(\+?[0-9 ().-]{3,32})")
_SIP_ADDRESS = re.compile(r"sips?:[\w.+-]+@[\w.-]+(:[0-9]+)?(;[\w.=-]+)*", re.ASCII)
_ENDING = "ending"  # In the notes, as a turn may pause before it ends: True, or a number to call.
_BRIEFING, _IS_IDLE = "briefing", "is_idle"


def destination(number: str) -> str:
    """A phone number without its punctuation, or a SIP address. Anything else is refused."""
    if phone := _PHONE_NUMBER.fullmatch(number):
        number = re.sub(r"[ ().-]", "", phone[1])
    if not (number.strip("+").isdigit() if phone else _SIP_ADDRESS.fullmatch(number)):
        raise ToolError("Not transferred: that is neither a phone number nor a SIP address.")
    return number


class _Session(Protocol):
    host: Host
    notes: dict[str, Any]
    end_reason: EndReason | None


class CallEnd:
    """Records the hang-up or transfer that was asked for. Use it on the loop.

    A transfer in progress joins `playing`, so that the turn waits for it.
    """

    def __init__(self, session: _Session, playing: set[asyncio.Future[Any]]) -> None:
        self._session, self._playing = session, playing
        self.transferring: asyncio.Future[None] | None = None
        """A transfer whose outcome the model has not been told."""

    @property
    def asked(self) -> Ended | None:
        """The ending that has been asked for, if any has."""
        notes = self._session.notes
        asked = notes.get(_ENDING)
        return Ended(None if asked is True else asked, notes.get(_BRIEFING, "")) if asked else None

    def ask_to_hang_up(self) -> bool:
        """Says whether this is the first ending to be asked for."""
        if is_first := not self.asked:
            self._session.notes[_ENDING] = True
        return is_first

    def note_idle(self) -> None:
        """The hang-up that follows is for a caller who has stayed silent."""
        self._session.notes[_IS_IDLE] = True

    def forget(self) -> None:
        """The platform did not carry the ending out, so a tool may ask for one again."""
        for note in (_ENDING, _BRIEFING, _IS_IDLE):
            self._session.notes.pop(note, None)

    @property
    def reason(self) -> EndReason:
        """Why the conversation is over, if the platform did not end it by itself."""
        if (asked := self.asked) is None:
            return "hung_up"
        if asked.transferred_to:
            return "transferred"
        return "idle" if self._session.notes.get(_IS_IDLE) else "ended"

    def transfer(self, action: Transfer) -> Awaitable[None]:
        """Put the caller through, unless that has begun already."""
        session = self._session
        if (asked := self.asked) and asked.transferred_to:
            if asked.transferred_to != action.number:
                raise ToolError("Not transferred: the caller is already being put through.")
            return self.transferring or DONE
        session.notes |= {_ENDING: action.number, _BRIEFING: action.briefing}
        if (waiting := session.host.perform(action)) is None:
            return DONE

        async def put_through() -> None:
            try:
                await waiting
            except Exception:
                self.forget()  # The caller still needs the agent.
                if session.end_reason == "transferred":  # They left while it was ringing.
                    session.end_reason = "hung_up"
                raise

        self.transferring = watch(asyncio.ensure_future(put_through()), self._playing)
        return self.transferring

    async def report_transfer(self, outcome: Outcome) -> None:
        """Tell the model that a transfer failed, even if the tool did not wait to learn it."""
        if transferring := self.transferring:
            self.transferring = None
            await asyncio.wait([transferring])
            if error := not transferring.cancelled() and transferring.exception():
                told = str(error) if isinstance(error, ToolError) else "The transfer failed."
                if told not in outcome.text:
                    outcome.text, outcome.reply = f"{outcome.text}\n{told}".lstrip(), True
