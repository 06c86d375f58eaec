"""The time in which an agent takes over: the start of a call, or a handoff.

Hooks run then, and a hook may wait for its own speech to play. LiveKit plays one speech at a
time, so no reply may wait for a hook. Replies are empty until the takeover is over, and then one is
made.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from toolspan_livekit.host import SessionHost
from toolspan_livekit.private import ActivityClosedError, hold_run_open


class Takeover:
    """Runs those hooks, and then tells `finish` whether the agent is to speak."""

    def __init__(self, host: SessionHost, finish: Callable[[bool], Awaitable[None]]) -> None:
        self.task: asyncio.Task[None] | None = None
        self.owes_answer = False
        self._host, self._finish = host, finish
        self._begun: asyncio.Future[None] = asyncio.Future()

    def begin(self, hooks: Awaitable[bool]) -> None:
        """Run the hooks, which say whether the agent speaks even if the caller has not."""
        self.task = self._host.spawn(self._run(hooks))
        if not self._begun.done():
            self._begun.set_result(None)

    async def _run(self, hooks: Awaitable[bool]) -> None:
        try:
            speaks = await hooks
            await self.until_idle()
        finally:
            if is_latest := self.task is asyncio.current_task():
                self.task, self._begun = None, asyncio.Future()
        if is_latest and not self._host.hung_up.done():
            speaks, self.owes_answer = speaks or self.owes_answer, False
            await self._finish(speaks)

    def defer_answer(self) -> bool:
        """Leave the answer to the takeover. Says whether there is one."""
        self.owes_answer |= self.task is not None
        self.extend_run()
        return self.task is not None

    def extend_run(self) -> None:
        """Have a `session.run` go on to the answer that follows the takeover."""
        if self.task:
            hold_run_open(self._host.session, self.task)

    async def wait_unless_begun(self, work: asyncio.Future[Any]) -> None:
        """Wait for work of core's, but stop if a takeover begins, since that runs hooks."""
        if not work.done():
            await asyncio.wait([work, self._begun], return_when=asyncio.FIRST_COMPLETED)

    async def until_idle(self) -> None:
        """Wait until neither side speaks, and no line of the caller's is on its way."""
        while not self._host.hung_up.done():
            try:
                await self._host.session.wait_for_idle()
            except (ActivityClosedError, RuntimeError):  # The session is closing.
                pass
            except asyncio.CancelledError:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                continue  # LiveKit cancels its wait for the end of a line if the caller goes on.
            if not (playing := self._host.playing()):
                return
            await asyncio.wait(playing)
