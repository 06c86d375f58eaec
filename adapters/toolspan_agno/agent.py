"""The Agno `Agent` that `build` gives. Every way to run it leads to one async path."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NoReturn
from uuid import uuid4

from agno.db.base import BaseDb
from agno.exceptions import InputCheckError
from agno.run.agent import RunOutput
from agno.run.requirement import RunRequirement

from toolspan.adapter import Conversation
from toolspan.adapter.helpers import run_sync
from toolspan.adapter.model import OVERRUN_WAIT_SECONDS
from toolspan_agno.allowed import check_attributes, check_options
from toolspan_agno.loop import AgnoLoop
from toolspan_agno.off_loop import OffLoopDb
from toolspan_agno.private import NoticesAgentOS
from toolspan_agno.record import Record
from toolspan_agno.request import RunRequest
from toolspan_agno.runtime import SharedRuns


class AppAgent(NoticesAgentOS):
    """A whole app as one Agno agent. Each session is a conversation."""

    runtime: SharedRuns

    def deep_copy(self, *, update: dict[str, Any] | None = None) -> "AppAgent":
        """A copy that shares the locks and late work. AgentOS makes one for each request."""
        twin: Any = super().deep_copy(update=update)
        twin.runtime = self.runtime
        for name in {"add_history_to_context", "num_history_runs"} - set(update or ()):
            setattr(twin, name, getattr(self, name))  # Agno gives each a default in place of None.
        # AgentOS would call a sync database on the event loop, and block it.
        if self.is_in_agent_os and isinstance(twin.db, BaseDb):
            twin.db = OffLoopDb(twin.db)
        return twin  # type: ignore[no-any-return]

    def on_joining_agent_os(self) -> None:
        self.runtime.check_server()

    def arun(self, input: Any, **options: Any) -> Any:
        # Agno would put every run that names no session into one.
        options["session_id"] = options.get("session_id") or self.session_id or str(uuid4())
        return self._start(options | {"input": input}, None)

    def acontinue_run(self, run_response: RunOutput | None = None, **options: Any) -> Any:
        answers = list(options.pop("requirements", None) or ())
        executions = list(options.pop("updated_tools", None) or ())
        if run_response:
            options |= {"run_id": run_response.run_id, "session_id": run_response.session_id}
            answers += run_response.requirements or ()
            executions += run_response.tools or ()
        options["session_id"] = options.get("session_id") or self.session_id
        if not (options.get("run_id") and options["session_id"]):
            raise ValueError("continue_run needs the paused run, or its run_id and session_id.")
        if options.get("input") or options.get("continue_from", "end") != "end":
            raise InputCheckError("continue_run only answers a pause. Send a message as a new run.")
        return self._start(options, [*answers, *map(RunRequirement, executions)])

    def run(self, input: Any, **options: Any) -> Any:
        return _blocking(self.arun(input, **options))

    def continue_run(self, run_response: RunOutput | None = None, **options: Any) -> Any:
        return _blocking(self.acontinue_run(run_response, **options))

    def fork_session(self, **options: Any) -> NoReturn:
        raise ValueError("A toolspan app cannot fork a session: both could use one approval.")

    afork_session = fork_session

    async def aget_conversation(self, session_id: str, **options: Any) -> Conversation:
        """A session's conversation as it is stored, to read its `agent` and `session.userdata`."""
        assert self.db is not None
        record = await Record.read(self.db, session_id)
        loop = await self._opened(record, options | {"session_id": session_id}, is_locked=False)
        return loop.conversation

    async def aend_conversation(self, session_id: str) -> None:
        """Hang up, which runs `on_exit` and `on_end`. Agno itself never ends a session."""
        await self.runtime.wait_for_late_work(session_id, OVERRUN_WAIT_SECONDS)
        async with self.runtime.locked(self.db, session_id) as record:
            loop = await self._opened(record, {"session_id": session_id}, is_locked=True)
            if record.session and not loop.conversation.is_closed:
                await loop.conversation.close()
                await record.write(loop.dump())

    async def _opened(self, record: Record, options: dict[str, Any], is_locked: bool) -> AgnoLoop:
        loop = AgnoLoop(self.runtime.plan, self.runtime.settings, self)
        owner = {"user_id": record.session.user_id} if record.session else {}
        await self.runtime.open(loop, record, options | owner, is_locked=is_locked)
        return loop

    def _start(self, options: dict[str, Any], pause_answers: list[RunRequirement] | None) -> Any:
        # AgentOS passes these, even to a workflow's agent that it did not see when it was made.
        if options.get("background_tasks") is not None:
            self.runtime.check_server()
        check_options(options)
        check_attributes(self, [self.runtime.toolkit])
        stream = options.get("stream")
        options["stream"] = bool(self.stream if stream is None else stream)
        options["user_id"] = options.get("user_id") or self.user_id
        request = RunRequest(self.runtime, self, options, pause_answers)
        return _streamed(request) if options["stream"] else _run_to_output(request)


async def _run_to_output(request: RunRequest) -> RunOutput:
    sent: list[RunOutput] = []
    try:
        await asyncio.shield(request.start(sent.append))
    finally:
        request.loop.abandoned = True
    return sent[0]


async def _streamed(request: RunRequest) -> AsyncGenerator[Any, None]:
    events: asyncio.Queue[Any] = asyncio.Queue()
    task = request.start(events.put_nowait)
    task.add_done_callback(events.put_nowait)
    try:
        while (event := await events.get()) is not task:
            yield event
    finally:
        request.loop.abandoned = True
    task.result()


def _blocking(running: Any) -> Any:
    return _iterated(running) if isinstance(running, AsyncGenerator) else run_sync(running)


def _iterated(events: AsyncGenerator[Any, None]) -> Iterator[Any]:
    """If this is dropped half way, asyncio closes `events` on its loop."""

    async def next_event() -> Any:
        return await anext(events, None)

    while (event := run_sync(next_event())) is not None:
        yield event
