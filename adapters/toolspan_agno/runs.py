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
from toolspan_agno.importing import takes_context
from toolspan_agno.locks import Lock
from toolspan_agno.messages import history_of
from toolspan_agno.pausing import answers_to
from toolspan_agno.record import Record
from toolspan_agno.runner import Runner
from toolspan_agno.settings import AgnoSettings
from toolspan_agno.turn import SESSION_STATE, Turn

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

    async def open(self, turn: Turn, record: Record, options: Mapping[str, Any]) -> None:
        """Give the turn its conversation, as the record has it."""
        first = record.runs[0].metadata if record.runs else None
        metadata = {**(first or {}), **(options.get("metadata") or {})}
        number = metadata.pop("caller", None)
        caller = Caller(options["session_id"], options.get("user_id"), number, metadata)
        turn.past = history_of(r for r in record.runs if r.run_id != options.get("run_id"))
        stored, unsaved = self.unsaved.get(caller.id, (None, None))
        state = unsaved if unsaved and stored == record.state else record.state
        turn.conversation = await self.plan.open(caller, turn, state)
        private = turn.conversation.session.adapter_data
        if SESSION_STATE not in private:
            private[SESSION_STATE] = copy.deepcopy(turn.agent.session_state or {})
            if state and record.session and any(map(takes_context, self.plan.tools)):
                # Format 1 left it where Agno keeps it, which is where clients can read it.
                private[SESSION_STATE] |= (record.session.session_data or {}).pop(SESSION_STATE, {})

    async def drain(self) -> None:
        """Let this loop's runs finish and be saved, even those whose client has gone."""
        loop = asyncio.get_running_loop()
        while running := [task for task in list(self.running) if task.get_loop() is loop]:
            await asyncio.wait(running)
        await self.plan.drain()


class Run:
    """A new run, or with `given` answers, a paused one. `options` are Agno's own."""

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
        self.turn = Turn(runtime.plan, runtime.settings, agent)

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
            async with self._runtime.lock(self._options["session_id"]):
                await self._read()
                await (self._begin(send) if self._given is None else self._resume(send))
        except ToolspanError as error:
            # Not its cause: a database's message may quote the data.
            log.error("Conversation %r: %s", self._options["session_id"], error)
            if self._runtime.plan.emit and error is not self.turn.unsaved:
                self._runtime.plan.emit(Failed(error))
            run = getattr(self.turn, "run", None) or self._blank_run()
            shown = str(error).partition(": ")[0]  # The details may quote the state.
            run.status, run.content = RunStatus.error, shown
            self._send_whole(send, run, create_run_error_event(run, shown, type(error).__name__))

    async def _read(self) -> None:
        options = self._options
        assert self._agent.db is not None
        self._record = await Record.read(self._agent.db, options["session_id"])
        if (session := self._record.session) and session.user_id:
            if options["user_id"] not in (None, session.user_id):
                raise UnsupportedError("The session belongs to another user.")
            options["user_id"] = session.user_id
        elif session:
            session.user_id = options["user_id"]

    async def _open(self) -> Runner:
        await self._runtime.open(self.turn, self._record, self._options)
        if self.turn.conversation.is_closed:
            raise UnsupportedError("The conversation has ended. Start another session.")
        return Runner.standing_in(self._agent, self.turn, self._record)

    async def _begin(self, send: Callable[[Any], None]) -> None:
        runner = await self._open()
        if run_id := self._options.get("run_id"):
            # Spent before anything runs. Agno keys runs by it alone, whatever their session.
            async with self._runtime.lock(run_id, "run"):
                if self._stored_run() or not await self._record.claim(self._blank_run()):
                    raise UnsupportedError("A run with that id exists. Give each message its own.")
        await self._relay(runner, runner.arun(**self._options), send)

    async def _resume(self, send: Callable[[Any], None]) -> None:
        """Only the stored run counts. A client supplies the answers, and nothing else."""
        if (run := copy.deepcopy(self._stored_run())) is None:
            raise RunNotFoundError("The session has no such run.")
        answers = answers_to(run.tools or (), self._given or ())
        if not (run.is_paused and answers):
            return self._send_whole(send, run, _last_event(run))
        self.turn.answers = answers
        runner = await self._open()
        if run.agent_name != self.turn.conversation.agent:
            raise UnsupportedError("The answer is too late, as another agent has taken over.")
        run.tools = [each for each in run.tools if not each.is_paused]
        run.status, run.content, run.requirements = RunStatus.running, None, None
        await self._record.write(run=run)  # Spent before anything runs, even if this process dies.
        return await self._relay(runner, runner.acontinue_run(run, **self._options), send)

    def _blank_run(self) -> RunOutput:
        given: Any = {
            k: self._options.get(k) for k in ("run_id", "session_id", "user_id", "metadata")
        }
        return RunOutput(agent_id=self._agent.id, agent_name=self._agent.name, **given)

    def _stored_run(self) -> Any:
        run_id = self._options.get("run_id")
        return next((each for each in self._record.runs if each.run_id == run_id), None)

    async def _relay(self, runner: Runner, running: Any, send: Callable[[Any], None]) -> None:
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
            await self._save(runner)
            for event in held:
                send(event)

    async def _save(self, runner: Runner) -> None:
        turn, run = self.turn, self._record.finished
        if playing := runner.model.playing:  # A cancelled stream's tools are still running.
            turn.abandoned = True
            await asyncio.gather(playing, return_exceptions=True)
        if run is None:
            return
        state = await turn.finish()
        run.messages = turn.messages or run.messages
        if run.is_paused:
            run.agent_name = turn.conversation.agent
        elif turn.unsaved:
            run.status = RunStatus.error
        unsaved, session_id = self._runtime.unsaved, self._options["session_id"]
        unsaved[session_id] = (self._record.state, state)
        await self._record.write(state, run)
        del unsaved[session_id]
        if turn.unsaved and not run.is_paused:
            raise turn.unsaved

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
