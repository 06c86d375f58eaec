"""One run from lock to save: read the session, let Agno run, write the session."""

import asyncio
import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from agno.agent import Agent
from agno.exceptions import RunNotFoundError
from agno.run.agent import RunOutput
from agno.run.base import RunStatus
from agno.run.requirement import RunRequirement
from agno.utils.events import (
    create_run_completed_event,
    create_run_error_event,
    create_run_paused_event,
)

from toolspan import StateError, ToolspanError, UnsupportedError
from toolspan.adapter import Failed
from toolspan_agno.bridge import LoopAgent
from toolspan_agno.journal import Journal
from toolspan_agno.late import LiveCopy
from toolspan_agno.loop import AgnoLoop
from toolspan_agno.pausing import answers_to
from toolspan_agno.record import Record
from toolspan_agno.runtime import SharedRuns
from toolspan_agno.storage.change import OvertakenError

log = logging.getLogger("toolspan")

_TOOLS_RAN = "Tools have run, so check what they did before you try again."


class RunRequest:
    """Starts a run, or with `pause_answers` continues one. `options` are Agno's own."""

    _record: Record
    _live: LiveCopy

    def __init__(
        self,
        runtime: SharedRuns,
        agent: Agent,
        options: dict[str, Any],
        pause_answers: list[RunRequirement] | None = None,
    ) -> None:
        self._runtime = runtime
        self._agent = agent
        self._options = options
        self._pause_answers = pause_answers
        suffix = f":{agent.id}" if agent.team_id or agent.workflow_id else ""
        self._id: str = options["session_id"] + suffix
        self._locked = partial(runtime.locked, agent.db, options["session_id"], suffix)
        self._journal: Journal | None = None
        self.loop = AgnoLoop(runtime.plan, runtime.settings, agent)

    def start(self, send: Callable[[Any], None]) -> asyncio.Task[None]:
        """Run in a task of its own, which a caller who leaves cannot stop short of the save.

        `send` gets each event of a stream, or else the one `RunOutput`.
        """
        return self._runtime.spawn(self._run(send))

    async def _run(self, send: Callable[[Any], None]) -> None:
        try:
            async with self._locked() as self._record:
                self._check_user()
                await (self._begin(send) if self._pause_answers is None else self._resume(send))
        except ToolspanError as error:
            # Not its cause: a database's message may quote the data.
            log.error("Conversation %r: %s", self._id, error)
            if self._runtime.plan.emit and error is not self.loop.dump_error:
                self._runtime.plan.emit(Failed(error))
            run = getattr(self.loop, "run", None) or self._blank_run()
            shown = str(error).partition(": ")[0]  # The details may quote the state.
            if self._journal and self._journal.has_started_tools:
                shown = f"{shown.removesuffix('.')}. {_TOOLS_RAN}"
            run.status, run.content = RunStatus.error, shown
            self._send_whole(send, run, create_run_error_event(run, shown, type(error).__name__))

    def _check_user(self) -> None:
        options = self._options
        if (session := self._record.session) and session.user_id:
            if options["user_id"] not in (None, session.user_id):
                raise UnsupportedError("The session belongs to another user.")
            options["user_id"] = session.user_id
        elif session:
            session.user_id = options["user_id"]

    async def _open(self) -> LoopAgent:
        self._live = await self._runtime.open(
            self.loop, self._record, self._options, is_locked=True
        )
        if self.loop.conversation.is_closed:
            raise UnsupportedError("The conversation has ended. Start another session.")
        self.loop.journal = self._journal = Journal(self.loop, self._record)
        asked = self._options.pop("add_history_to_context", None)
        has_history = self._agent.add_history_to_context if asked is None else asked
        return LoopAgent.for_run(self.loop, self._record, has_history is not False)

    async def _begin(self, send: Callable[[Any], None]) -> None:
        twin = await self._open()
        if run_id := self._options.get("run_id"):
            # Record the id first, so that a retry is refused even after a crash. Agno keys runs
            # by it alone, whatever their session.
            async with self._runtime.lock(run_id, "run"):
                if self._record.run_with(run_id) or await self._record.is_taken(run_id):
                    raise UnsupportedError("A run with that id exists. Give each message its own.")
                self._record.ensure_session(blank := self._blank_run(), self._agent)
                await self._record.write(self.loop.dump(), blank)
        await self._forward(twin, twin.arun(**self._options), send)

    async def _resume(self, send: Callable[[Any], None]) -> None:
        """Only the stored run counts. A client supplies the answers, and nothing else."""
        if (run := copy.deepcopy(self._record.run_with(self._options["run_id"]))) is None:
            raise RunNotFoundError("The session has no such run.")
        answers = answers_to(run.tools or (), self._pause_answers or ())
        if not (run.is_paused and answers):
            return self._send_whole(send, run, _last_event(run))
        self.loop.answers = answers
        twin = await self._open()
        if run.agent_name != self.loop.conversation.agent:
            raise UnsupportedError("The answer is too late, as another agent has taken over.")
        run.tools = [each for each in run.tools if not each.is_paused]
        run.status, run.content, run.requirements = RunStatus.running, None, None
        return await self._forward(twin, twin.acontinue_run(run, **self._options), send)

    def _blank_run(self) -> RunOutput:
        given: Any = {
            k: self._options.get(k) for k in ("run_id", "session_id", "user_id", "metadata")
        }
        return RunOutput(agent_id=self._agent.id, agent_name=self._agent.name, **given)

    async def _forward(self, twin: LoopAgent, running: Any, send: Callable[[Any], None]) -> None:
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
            await self._save(twin)
            for event in held:
                send(event)

    async def _save(self, twin: LoopAgent) -> None:
        loop, run, journal = self.loop, self._record.finished, self.loop.journal
        has_client = not loop.abandoned
        if playing := twin.model.playing:  # A cancelled stream's tools are still running.
            loop.abandoned = True
            await asyncio.gather(playing, return_exceptions=True)
        self._runtime.watch_late_work(self._live, self._locked)
        if journal.failure and not journal.has_started_tools:
            if self._live.watched and not loop.answers:
                # This run may have moved a background result from the state into its messages.
                # Keep those for the next write, or the result is lost.
                self._runtime.pending_writes[self._id] = journal.prepare_write(loop.dump())
            raise journal.failure  # Nothing has happened, so a pause can still be answered.
        if run is None:
            return
        state = loop.dump()
        if own := [each for each in loop.transcript.own() if each.add_to_agent_memory]:
            run.messages = own
            twin.scrub_run_output_for_storage(run)
        else:  # The turn never began.
            run.messages = [m for m in run.messages or () if m.role != twin.system_message_role]
        if run.is_paused:
            run.agent_name = loop.conversation.agent
        elif loop.dump_error:
            run.status = RunStatus.error
        has_answered = has_client and run.status == RunStatus.completed
        if run.events and not self._agent.store_events:  # They are only for this client.
            run = replace(run, events=None)
        try:
            await journal.end(state, run, has_answered=has_answered)
        except StateError as error:
            if journal.has_started_tools and not isinstance(error, OvertakenError):
                self._runtime.pending_writes[self._id] = journal.prepare_write(state)
            raise
        if journal.failure:
            raise journal.failure
        if loop.dump_error and not run.is_paused:
            raise loop.dump_error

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
