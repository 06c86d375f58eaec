"""What the agent does when nobody speaks: report a background result, nudge, or hang up."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from toolspan.context.session import LiveSession
from toolspan.runtime.background import BackgroundCalls
from toolspan.types.actions import SpeakUp
from toolspan.types.idle import Idle

LULL_SECONDS = 1.0
"""A caller who is about to answer the agent has usually begun by then."""


class _Due(NamedTuple):
    seconds: float
    act: Callable[[], None]
    is_idle: bool


class Silence:
    """A host says who is busy, and this keeps the time.

    Args:
        is_text_chat: In a text chat a pause means nothing, so the caller is idle only on `skip`.
    """

    def __init__(
        self,
        session: LiveSession,
        background: BackgroundCalls,
        idle: Idle | None,
        is_text_chat: bool,
    ) -> None:
        capabilities = session.host.capabilities
        self._session, self._background, self._is_text_chat = session, background, is_text_chat
        self._idle = idle if capabilities.has("idle") else None
        self._reports = capabilities.has("speak_up")
        self._busy: set[object] = set()
        self._since = time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._speaking: set[asyncio.Future[Any]] = set()
        self._has_nudged = self._has_reported = self._has_unread = False
        background.on_result = self._reschedule

    def set_busy(self, who: object, is_busy: bool) -> None:
        """The line is silent while nobody is busy: not the caller, a turn, or audio that plays."""
        if is_busy:
            self._busy.add(who)
        else:
            self._busy.discard(who)
        self._since = time.monotonic()
        self._reschedule()

    def set_unread(self, has_unread: bool) -> None:
        """Say whether a result is in the history that no request to the model has had."""
        self._has_unread = has_unread
        self._reschedule()

    @property
    def is_caller_speaking(self) -> bool:
        """Whether the host has said that `"caller"` is busy."""
        return "caller" in self._busy

    def reset(self) -> None:
        """The caller has said a line."""
        self._has_nudged = self._has_reported = False

    def put_off(self) -> None:
        """The caller cut in before the report or nudge was heard. Try again at the next silence."""
        self._background.is_report_owed = not self._has_nudged
        self._has_nudged = False

    async def skip(self) -> None:
        """For a chat: do what would come next if the caller said nothing, and wait for it."""
        background = self._background
        awaits_result = self._has_reported or background.is_running
        await background.until_finished()
        await self._session.until_played()  # A report does not talk over what the tool said.
        await self._until_spoken()
        if (due := self._due()) and not (due.is_idle and awaits_result):
            due.act()
            await self._until_spoken()
        self._has_reported = False

    def _due(self) -> _Due | None:
        idle, session = self._idle, self._session
        if session.ending or session.end_reason:
            return None
        if self._reports and (self._background.has_news or self._has_unread):
            return _Due(LULL_SECONDS, self._report, is_idle=False)
        if idle is None or self._background.is_running:  # The caller is waiting for the agent.
            return None
        if not self._has_nudged:
            return _Due(idle.after, partial(self._nudge, idle.instructions), is_idle=True)
        return _Due(idle.hang_up_after, self._hang_up, True) if idle.hang_up_after else None

    def _due_by_clock(self) -> _Due | None:
        due = self._due()
        return None if due and due.is_idle and self._is_text_chat else due

    def _reschedule(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not self._busy and (due := self._due_by_clock()):
            waited = 0 if due.is_idle else time.monotonic() - self._since
            self._timer = asyncio.get_running_loop().call_later(due.seconds - waited, self._act)

    def _act(self) -> None:
        if due := self._due_by_clock():
            due.act()

    def _report(self) -> None:
        self._has_reported, self._has_nudged, self._has_unread = True, False, False
        self._speak_up("")

    def _nudge(self, instructions: str) -> None:
        self._has_nudged = True
        self._speak_up(instructions)

    def _hang_up(self) -> None:
        self._session.call_end.note_idle()
        self._session.end()

    def _speak_up(self, instructions: str) -> None:
        if turn := self._session.host.perform(SpeakUp(instructions)):
            speaking = self._session.watch(asyncio.ensure_future(turn), self._speaking)
            self.set_busy(speaking, True)
            speaking.add_done_callback(partial(self.set_busy, is_busy=False))

    async def _until_spoken(self) -> None:
        while self._speaking:
            await asyncio.wait(self._speaking)
