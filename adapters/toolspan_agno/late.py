"""Work that outlives its run, such as a tool in the background or past its timeout.

The run's lock is not kept for it, so the conversation goes on, on any replica. Runs in this
process go on with the very objects that the work uses. Once another replica has written, those
objects and the stored state differ, so the work's changes are merged into the stored state.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from toolspan import ToolspanError
from toolspan.adapter.helpers import merge_states
from toolspan_agno.loop import AgnoLoop
from toolspan_agno.record import Record, WriteHistory
from toolspan_agno.storage.change import OvertakenError

log = logging.getLogger("toolspan")

RETRY_SECONDS = 1.0

_LOST = "Conversation %r: a tool's late changes are lost. %s"

OpenRecord = Callable[[], AbstractAsyncContextManager[Record]]


class LiveCopy:
    """A conversation's objects in this process, for as long as a run or late work uses them.

    Attributes:
        loop: The `AgnoLoop` of the latest run that used them.
        watched: Late tasks whose save is already scheduled.
    """

    def __init__(self, loop: AgnoLoop, state: str | None) -> None:
        self.loop = loop
        self.writes = WriteHistory(state)
        self.watched: set[asyncio.Future[Any]] = set()

    def can_continue(self, record: Record) -> bool:
        """Whether a run may use these objects, because they hold all that is stored."""
        is_here = self.loop.conversation.session.loop is asyncio.get_running_loop()
        return is_here and self.writes.last_stored_dump(record) == record.state

    def new_work(self) -> set[asyncio.Future[Any]]:
        """The late tasks that no earlier call returned. Ask just before each dump."""
        work = self.loop.conversation.session.overrunning - self.watched
        self.watched |= work
        return work

    async def save(self, locked: OpenRecord, before_dump: Callable[[], None]) -> None:
        """Store the late changes. No client would hear of a failure, so retry for a while."""
        await self.loop.until_ended()
        if self.loop.conversation.is_closed:  # Wait for `on_end`, whichever run began it.
            await self.loop.conversation.close()
        deadline = time.monotonic() + self.loop.settings.busy_timeout
        while True:
            try:
                async with locked() as record:
                    before_dump()
                    return await self._write(record)
            except ToolspanError as error:
                if time.monotonic() > deadline:
                    log.error(_LOST, self._id, error)
                    return None
            await asyncio.sleep(RETRY_SECONDS)

    async def _write(self, record: Record) -> None:
        if record.state is None:  # The session has been deleted.
            return
        before, after = self.writes.last_stored_dump(record), self.loop.dump()
        if before is None:  # Its first run was never stored, and another has taken its place.
            log.error(_LOST, self._id, OvertakenError())
            return
        record.writes = self.writes
        await record.write(merge_states(before, after, record.state, self._id), dump=after)

    @property
    def _id(self) -> str:
        return self.loop.conversation.session.id
