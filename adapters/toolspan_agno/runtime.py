"""What all the runs of one build share: the locks, and the work that is still going on."""

import asyncio
import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from agno.run import RunContext
from agno.tools import Toolkit

from toolspan import StateError
from toolspan.adapter import Caller, Plan
from toolspan_agno.host import SESSION_STATE, AgnoLoop
from toolspan_agno.importing import takes_context
from toolspan_agno.journal import recover
from toolspan_agno.locks import Lock
from toolspan_agno.record import Record
from toolspan_agno.settings import AgnoSettings
from toolspan_agno.transcript import Transcript


class Runtime:
    def __init__(self, plan: Plan, settings: AgnoSettings, lock: Lock, toolkit: Toolkit) -> None:
        self.plan = plan
        self.toolkit = toolkit
        self.settings = settings
        self.late: dict[asyncio.Task[None], str] = {}
        """The tasks that wait for work which has outlived its run, each with its session."""
        self.unsaved: dict[str, Callable[[], Awaitable[None]]] = {}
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
            if write := self.unsaved.pop(session_id + suffix, None):
                with suppress(StateError):
                    await write()
                record = await Record.read(db, session_id, suffix)
            if await recover(record):
                record = await Record.read(db, session_id, suffix)
            yield record

    async def open(self, loop: AgnoLoop, record: Record, options: Mapping[str, Any]) -> None:
        """Give the loop its conversation, as the record has it."""
        first = record.runs[0].metadata if record.runs else None
        metadata = {**(first or {}), **(options.get("metadata") or {})}
        id, number = options["session_id"] + record.suffix, metadata.pop("caller", None)
        caller = Caller(id, options.get("user_id"), number, metadata)
        # For hooks that run outside a run. Agno makes each run's own.
        loop.context = RunContext("", options["session_id"], caller.user_id, metadata=metadata)
        await loop.open(caller, state := record.state)
        earlier = (run for run in record.runs if run.run_id != options.get("run_id"))
        loop.transcript = Transcript(loop.conversation.history, earlier, loop.agent)
        private = loop.conversation.session.adapter_data
        if SESSION_STATE not in private:
            private[SESSION_STATE] = copy.deepcopy(loop.agent.session_state or {})
            if state and record.session and any(map(takes_context, self.plan.tools)):
                # Format 1 left it where Agno keeps it, which is where clients can read it.
                private[SESSION_STATE] |= (record.session.session_data or {}).pop(SESSION_STATE, {})

    async def wait_for_late_work(self, session_id: str, seconds: float | None = None) -> None:
        """Wait until what this loop still runs for the session has ended and is saved."""
        here = asyncio.get_running_loop()
        late = [task for task, id in self.late.copy().items() if id == session_id]
        if late := [task for task in late if task.get_loop() is here]:
            await asyncio.wait(late, timeout=seconds)

    async def drain(self) -> None:
        """Let this loop's runs finish and be saved, even those whose client has gone."""
        loop = asyncio.get_running_loop()
        while running := [task for task in list(self._running) if task.get_loop() is loop]:
            await asyncio.wait(running)
        await self.plan.drain()
