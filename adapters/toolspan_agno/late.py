"""Work that outlives its run, such as a tool in the background or past its timeout.

The run's lock is not kept for it, so the conversation goes on, on any replica. When a piece of
work ends, what it has changed is merged into the state that is stored by then.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from toolspan import ToolspanError
from toolspan.adapter.helpers import new_id
from toolspan_agno.host import AgnoLoop
from toolspan_agno.merging import merged
from toolspan_agno.record import Record

log = logging.getLogger("toolspan")

RETRY_SECONDS = 1.0

_MERGED = "merged"
_MAX_REMEMBERED = 20

OpenRecord = Callable[[], AbstractAsyncContextManager[Record]]


def outliving(loop: AgnoLoop) -> set[asyncio.Future[Any]]:
    """The conversation's work that goes on when a run ends."""
    return set(loop.conversation.session.overrunning)


async def keep_late_writes(
    loop: AgnoLoop, work: set[asyncio.Future[Any]], state: str, locked: OpenRecord
) -> None:
    """Wait for the work that was running when `state` was dumped, and store what it changes."""
    while work:
        _, work = await asyncio.wait(work, return_when=asyncio.FIRST_COMPLETED)
        await loop.until_ended()
        work |= outliving(loop)
        before, state = state, loop.dump()
        await _store(loop, before, state, locked)


async def _store(loop: AgnoLoop, before: str, after: str, locked: OpenRecord) -> None:
    """No client is there to be told of a failure, so it is tried again for a while."""
    deadline, id = time.monotonic() + loop.settings.busy_timeout, new_id()
    while True:
        try:
            async with locked() as record:
                done = record.notes.get(_MERGED, [])
                if record.state and id not in done:  # An attempt that failed may have been made.
                    notes = {_MERGED: [*done, id][-_MAX_REMEMBERED:]}
                    await record.write(merged(before, after, record.state), notes=notes)
            return
        except ToolspanError as error:
            if time.monotonic() > deadline:
                session = loop.conversation.session.id
                log.error("Conversation %r: a tool's late changes are lost. %s", session, error)
                return
        await asyncio.sleep(RETRY_SECONDS)
