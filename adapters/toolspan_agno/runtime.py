"""One run from lock to save: read the session, let Agno run, write the session."""

import asyncio
import copy
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from agno.agent import Agent
from agno.exceptions import RunNotFoundError
from agno.run.agent import RunOutput
from agno.run.base import RunStatus
from agno.run.requirement import RunRequirement
from agno.tools import Toolkit
from agno.utils.events import (
    create_run_completed_event,
    create_run_error_event,
    create_run_paused_event,
)

from toolspan import ToolspanError, UnsupportedError
from toolspan.adapter import Caller, Failed, Plan
from toolspan_agno.bridge import LoopAgent
from toolspan_agno.host import SESSION_STATE, AgnoLoop
from toolspan_agno.importing import takes_context
from toolspan_agno.locks import Lock
from toolspan_agno.pausing import answers_to
from toolspan_agno.record import Record
from toolspan_agno.settings import AgnoSettings
from toolspan_agno.transcript import Transcript

log = logging.getLogger("toolspan")


class Runtime:
    """What all the runs of one build share."""

    def __init__(self, plan: Plan, settings: AgnoSettings, lock: Lock, toolkit: Toolkit) -> None:
        self.plan = plan
        self.toolkit = toolkit
        self.settings = settings
        self.running: set[asyncio.Task[Any]] = set()
        self.unsaved: dict[str, tuple[str | None, str]] = {}
        """By session: the state in the database, and a later one that it would not take."""
        self._lock = lock

    def lock(self, id: str, kind: str = "session") -> AbstractAsyncContextManager[None]:
        return self._lock(f"agno:{kind}:{id}", self.settings.busy_timeout)

    async def open(self, loop: AgnoLoop, record: Record, options: Mapping[str, Any]) -> None:
        """Give the loop its conversation, as the record has it."""
        first = record.runs[0].metadata if record.runs else None
        metadata = {**(first or {}), **(options.get("metadata") or {})}
        id, number = options["session_id"] + record.suffix, metadata.pop("caller", None)
        caller = Caller(id, options.get("user_id"), number, metadata)
        stored, unsaved = self.unsaved.get(caller.id, (None, None))
        state = unsaved if unsaved and stored == record.state else record.state
        await loop.open(caller, state)
        earlier = (run for run in record.runs if run.run_id != options.get("run_id"))
        loop.transcript = Transcript(loop.conversation.history, earlier, loop.agent)
        private = loop.conversation.session.adapter_data
        if SESSION_STATE not in private:
            private[SESSION_STATE] = copy.deepcopy(loop.agent.session_state or {})
            if state and record.session and any(map(takes_context, self.plan.tools)):
                # Format 1 left it where Agno keeps it, which is where clients can read it.
                private[SESSION_STATE] |= (record.session.session_data or {}).pop(SESSION_STATE, {})

    async def drain(self) -> None:
        """Let this loop's runs finish and be saved, even those whose client has gone."""
        loop = asyncio.get_running_loop()
        while running := [task for task in list(self.running) if task.get_loop() is loop]:
            await asyncio.wait(running)
        await self.plan.drain()


class RunRequest:
    """Starts a run, or with `given` answers continues one. `options` are Agno's own."""

    _record: Record

    def __init__(
        self,
        runtime: Runtime,
        agent: Agent,
        options: dict[str, Any],
        given: list[RunRequirement] | None = None,
    ) -> None:
        self._runtime = runtime
        self._agent = agent
        self._options = options
        self._given = given
        self._suffix = f":{agent.id}" if agent.team_id or agent.workflow_id else ""
        self._id: str = options["session_id"] + self._suffix
        self.loop = AgnoLoop(runtime.plan, runtime.settings, agent)

    def start(self, send: Callable[[Any], None]) -> asyncio.Task[None]:
        """Run in a task of its own, which a caller who leaves cannot stop short of the save.

        `send` gets each event of a stream, or else the one `RunOutput`.
        """
        task = asyncio.create_task(self._locked(send))
        self._runtime.running.add(task)
        task.add_done_callback(self._runtime.running.discard)
        return task

    async def _locked(self, send: Callable[[Any], None]) -> None:
        try:
            async with self._runtime.lock(self._id):
                await self._read()
                await (self._begin(send) if self._given is None else self._resume(send))
        except ToolspanError as error:
            # Not its cause: a database's message may quote the data.
            log.error("Conversation %r: %s", self._id, error)
            if self._runtime.plan.emit and error is not self.loop.unsaved:
                self._runtime.plan.emit(Failed(error))
            run = getattr(self.loop, "run", None) or self._blank_run()
            shown = str(error).partition(": ")[0]  # The details may quote the state.
            run.status, run.content = RunStatus.error, shown
            self._send_whole(send, run, create_run_error_event(run, shown, type(error).__name__))

    async def _read(self) -> None:
        options = self._options
        assert self._agent.db is not None
        self._record = await Record.read(self._agent.db, options["session_id"], self._suffix)
        if (session := self._record.session) and session.user_id:
            if options["user_id"] not in (None, session.user_id):
                raise UnsupportedError("The session belongs to another user.")
            options["user_id"] = session.user_id
        elif session:
            session.user_id = options["user_id"]

    async def _open(self) -> LoopAgent:
        await self._runtime.open(self.loop, self._record, self._options)
        if self.loop.conversation.is_closed:
            raise UnsupportedError("The conversation has ended. Start another session.")
        asked = self._options.pop("add_history_to_context", None)
        has_history = self._agent.add_history_to_context if asked is None else asked
        return LoopAgent.standing_in(self.loop, self._record, has_history is not False)

    async def _begin(self, send: Callable[[Any], None]) -> None:
        stand_in = await self._open()
        if run_id := self._options.get("run_id"):
            # Record the id first, so that a retry is refused even after a crash. Agno keys runs
            # by it alone, whatever their session.
            async with self._runtime.lock(run_id, "run"):
                blank = self._blank_run()
                if self._stored_run() or not await self._record.claim(blank, self._agent):
                    raise UnsupportedError("A run with that id exists. Give each message its own.")
        await self._relay(stand_in, stand_in.arun(**self._options), send)

    async def _resume(self, send: Callable[[Any], None]) -> None:
        """Only the stored run counts. A client supplies the answers, and nothing else."""
        if (run := copy.deepcopy(self._stored_run())) is None:
            raise RunNotFoundError("The session has no such run.")
        answers = answers_to(run.tools or (), self._given or ())
        if not (run.is_paused and answers):
            return self._send_whole(send, run, _last_event(run))
        self.loop.answers = answers
        stand_in = await self._open()
        if run.agent_name != self.loop.conversation.agent:
            raise UnsupportedError("The answer is too late, as another agent has taken over.")
        run.tools = [each for each in run.tools if not each.is_paused]
        run.status, run.content, run.requirements = RunStatus.running, None, None
        # Record the pause as used first, so that a replay runs nothing even after a crash.
        await self._record.write(run=run)
        return await self._relay(stand_in, stand_in.acontinue_run(run, **self._options), send)

    def _blank_run(self) -> RunOutput:
        given: Any = {
            k: self._options.get(k) for k in ("run_id", "session_id", "user_id", "metadata")
        }
        return RunOutput(agent_id=self._agent.id, agent_name=self._agent.name, **given)

    def _stored_run(self) -> Any:
        run_id = self._options.get("run_id")
        return next((each for each in self._record.runs if each.run_id == run_id), None)

    async def _relay(self, stand_in: LoopAgent, running: Any, send: Callable[[Any], None]) -> None:
        """Pass on what Agno gives, but the end of the run only once it is saved."""
        held = []
        try:
            if not self._options["stream"]:
                held.append(await running)
                return
            async for event in running:
                (held.append if self._record.finished else send)(event)
        except asyncio.CancelledError:
            await asyncio.sleep(0)  # The loop is closing, and Agno hands over the run in a task.
            raise
        finally:
            await self._save(stand_in)
            for event in held:
                send(event)

    async def _save(self, stand_in: LoopAgent) -> None:
        loop, run = self.loop, self._record.finished
        if playing := stand_in.model.playing:  # A cancelled stream's tools are still running.
            loop.abandoned = True
            await asyncio.gather(playing, return_exceptions=True)
        if run is None:
            return
        state = loop.dump()
        if own := [each for each in loop.transcript.own() if each.add_to_agent_memory]:
            run.messages = own
            stand_in.scrub_run_output_for_storage(run)
        else:  # The turn never began.
            run.messages = [m for m in run.messages or () if m.role != stand_in.system_message_role]
        if run.is_paused:
            run.agent_name = loop.conversation.agent
        elif loop.unsaved:
            run.status = RunStatus.error
        self._runtime.unsaved[self._id] = (self._record.state, state)
        await self._record.write(state, run)
        del self._runtime.unsaved[self._id]
        if loop.unsaved and not run.is_paused:
            raise loop.unsaved

    def _send_whole(self, send: Callable[[Any], None], run: RunOutput, last_event: Any) -> None:
        if self._options["stream"]:
            send(last_event)
        if not self._options["stream"] or self._options.get("yield_run_output"):
            send(run)


def _last_event(run: RunOutput) -> Any:
    if run.is_paused:
        return create_run_paused_event(run, run.tools, run.requirements)
    if run.status == RunStatus.completed:
        return create_run_completed_event(run)
    return create_run_error_event(run, "The run cannot be continued. Send a new message.")
