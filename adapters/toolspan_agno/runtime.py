"""What all the runs of one build share: the locks, and the work that is still going on."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

from agno.run import RunContext
from agno.tools import Toolkit

from toolspan import StateError
from toolspan.adapter import Caller, Plan
from toolspan_agno.journal import recover
from toolspan_agno.late import LiveCopy, OpenRecord
from toolspan_agno.locks import Lock
from toolspan_agno.loop import SESSION_STATE, AgnoLoop
from toolspan_agno.record import Record
from toolspan_agno.security import ServerCheck
from toolspan_agno.session_state import start_session_state
from toolspan_agno.settings import AgnoSettings
from toolspan_agno.storage.change import OvertakenError
from toolspan_agno.transcript import Transcript


class SharedRuns:
    def __init__(self, plan: Plan, settings: AgnoSettings, lock: Lock, toolkit: Toolkit) -> None:
        self.plan = plan
        self.toolkit = toolkit
        self.settings = settings
        self.check_server = ServerCheck(settings.security_key.get_secret_value())
        self._late: dict[str, dict[asyncio.Task[None], LiveCopy]] = {}
        """By session, the tasks that wait for work which has outlived its run."""
        self.pending_writes: dict[str, Callable[[], Awaitable[None]]] = {}
        """By session, a write that failed. It knows more than the journal that was stored."""
        self._running: set[asyncio.Task[None]] = set()
        self._lock = lock

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that `drain` waits for."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def lock(self, id: str, kind: str = "session") -> AbstractAsyncContextManager[None]:
        return self._lock(f"agno:{kind}:{id}", self.settings.busy_timeout)

    @asynccontextmanager
    async def locked(self, db: Any, session_id: str, suffix: str = "") -> AsyncIterator[Record]:
        """Take the session's lock, and give its record with no run left unfinished."""
        async with self.lock(session_id + suffix):
            record = await Record.read(db, session_id, suffix)
            if write := self.pending_writes.pop(session_id + suffix, None):
                try:
                    await write()
                except StateError as error:
                    if not isinstance(error, OvertakenError):
                        self.pending_writes[session_id + suffix] = write
                record = await Record.read(db, session_id, suffix)
            if await recover(record):
                record = await Record.read(db, session_id, suffix)
            yield record

    async def open(
        self, loop: AgnoLoop, record: Record, options: Mapping[str, Any], *, is_locked: bool
    ) -> LiveCopy:
        """Give the loop its conversation: the one that late work is using, or else the record's."""
        first = record.runs[0].metadata if record.runs else None
        metadata = {**(first or {}), **(options.get("metadata") or {})}
        id, number = options["session_id"] + record.suffix, metadata.pop("caller", None)
        caller = Caller(id, options.get("user_id"), number, metadata)
        # For hooks that run outside a run. Agno makes each run's own.
        loop.context = RunContext("", options["session_id"], caller.user_id, metadata=metadata)
        state, copies = record.state, list(self._late.get(id, {}).values()) if is_locked else []
        if live := next((each for each in copies if each.can_continue(record)), None):
            loop.conversation, live.loop = live.loop.conversation, loop
            loop.conversation.reattach(caller, loop)
        else:
            await loop.open(caller, state)
            live = LiveCopy(loop, state)
        record.writes = live.writes
        earlier = (run for run in record.runs if run.run_id != options.get("run_id"))
        loop.transcript = Transcript(loop.conversation.history, earlier, loop.agent)
        if SESSION_STATE not in loop.conversation.session.adapter_data:
            start_session_state(loop, record)
        return live

    def watch_late_work(self, live: LiveCopy, locked: OpenRecord) -> None:
        """Have the state saved again after each piece of work that is running now."""
        id = live.loop.conversation.session.id

        async def save_after(work: asyncio.Future[Any]) -> None:
            await asyncio.wait([work])
            await live.save(locked, partial(self.watch_late_work, live, locked))
            live.watched.discard(work)

        def forget(task: asyncio.Task[None]) -> None:
            del self._late[id][task]
            if not self._late[id]:
                del self._late[id]

        for work in live.new_work():
            task = self.spawn(save_after(work))
            self._late.setdefault(id, {})[task] = live
            task.add_done_callback(forget)

    async def wait_for_late_work(self, session_id: str, seconds: float | None = None) -> None:
        """Wait until what this loop still runs for the session has ended and is saved."""
        here = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while late := [
                    t for t in [*self._late.get(session_id, ())] if t.get_loop() is here
                ]:
                    await asyncio.wait(late)

    async def drain(self) -> None:
        """Let this loop's runs finish and be saved, even those whose client has gone."""
        loop = asyncio.get_running_loop()
        while running := [task for task in list(self._running) if task.get_loop() is loop]:
            await asyncio.wait(running)
        await self.plan.drain()
