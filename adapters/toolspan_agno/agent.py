"""The Agno `Agent` that `build` gives. Every way to run it leads to one async path."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NoReturn
from uuid import uuid4

from agno.agent import Agent
from agno.exceptions import InputCheckError
from agno.run.agent import RunOutput
from agno.run.requirement import RunRequirement

from toolspan import ConfigError
from toolspan.adapter import Conversation
from toolspan.adapter.helpers import run_sync
from toolspan_agno.record import Record
from toolspan_agno.runs import Run, Runtime
from toolspan_agno.turn import Turn

# Each would be ignored, or would repeat or rewind what a conversation has already done.
_REFUSED_ATTRIBUTES = (
    *("tool_hooks", "knowledge", "skills", "fallback_config", "retries", "compaction"),
    *("add_history_to_context", "cache_session", "team_id", "workflow_id"),
)
_REFUSED_OPTIONS = ("background", "fork", "regenerate", "additional_instructions")


class AppAgent(Agent):
    """A whole app as one Agno agent. Each session is a conversation."""

    runtime: Runtime

    def deep_copy(self, *, update: dict[str, Any] | None = None) -> "AppAgent":
        """AgentOS makes a copy for each request."""
        twin: Any = super().deep_copy(update=update)
        twin.runtime = self.runtime
        return twin  # type: ignore[no-any-return]

    def arun(self, input: Any, **options: Any) -> Any:
        # Agno would put every run that names no session into one.
        options["session_id"] = options.get("session_id") or self.session_id or str(uuid4())
        return self._start(options | {"input": input, "add_history_to_context": False}, None)

    def acontinue_run(self, run_response: RunOutput | None = None, **options: Any) -> Any:
        given = list(options.pop("requirements", None) or ())
        executions = list(options.pop("updated_tools", None) or ())
        if run_response:
            options |= {"run_id": run_response.run_id, "session_id": run_response.session_id}
            given += run_response.requirements or ()
            executions += run_response.tools or ()
        options["session_id"] = options.get("session_id") or self.session_id
        if not (options.get("run_id") and options["session_id"]):
            raise ValueError("continue_run needs the paused run, or its run_id and session_id.")
        if options.get("input") or options.get("continue_from", "end") != "end":
            raise InputCheckError("continue_run only answers a pause. Send a message as a new run.")
        return self._start(options, [*given, *map(RunRequirement, executions)])

    def run(self, input: Any, **options: Any) -> Any:
        return _blocking(self.arun(input, **options))

    def continue_run(self, run_response: RunOutput | None = None, **options: Any) -> Any:
        return _blocking(self.acontinue_run(run_response, **options))

    def fork_session(self, **options: Any) -> NoReturn:
        raise ValueError("A toolspan app cannot fork a session: both could use one approval.")

    afork_session = fork_session

    async def aget_conversation(self, session_id: str, **options: Any) -> Conversation:
        """A session's conversation as it is stored, to read its `agent` and `session.userdata`."""
        return (await self._stored(session_id, options))[1].conversation

    async def aend_conversation(self, session_id: str) -> None:
        """Hang up, which runs `on_exit` and `on_end`. Agno itself never ends a session."""
        async with self.runtime.lock(session_id):
            record, turn = await self._stored(session_id, {})
            if record.session and not turn.conversation.is_closed:
                await turn.conversation.close()
                await record.write(turn.dump())

    async def _stored(self, session_id: str, options: dict[str, Any]) -> tuple[Record, Turn]:
        assert self.db is not None
        record = await Record.read(self.db, session_id)
        turn = Turn(self.runtime.plan, self.runtime.settings, self)
        owner = {"user_id": record.session.user_id} if record.session else {}
        await self.runtime.open(turn, record, options | owner | {"session_id": session_id})
        return record, turn

    def _start(self, options: dict[str, Any], given: list[RunRequirement] | None) -> Any:
        for name in filter(options.get, _REFUSED_OPTIONS):
            raise InputCheckError(f"A toolspan app does not take {name}. Leave it out.")
        extra = ["tools"] if self.tools != [self.runtime.toolkit] else []
        for name in (*extra, *filter(vars(self).get, _REFUSED_ATTRIBUTES)):
            raise ConfigError(
                f"A built app cannot have its {name} set. Change the App, or use export_tools in "
                "an Agno agent of your own."
            )
        stream = options.get("stream")
        options["stream"] = bool(self.stream if stream is None else stream)
        options["user_id"] = options.get("user_id") or self.user_id
        run = Run(self.runtime, self, options, given)
        return _streamed(run) if options["stream"] else _whole(run)


async def _whole(run: Run) -> RunOutput:
    sent: list[RunOutput] = []
    try:
        await asyncio.shield(run.start(sent.append))
    finally:
        run.turn.abandoned = True
    return sent[0]


async def _streamed(run: Run) -> AsyncGenerator[Any, None]:
    events: asyncio.Queue[Any] = asyncio.Queue()
    task = run.start(events.put_nowait)
    task.add_done_callback(events.put_nowait)
    try:
        while (event := await events.get()) is not task:
            yield event
    finally:
        run.turn.abandoned = True
    task.result()


def _blocking(running: Any) -> Any:
    return _iterated(running) if isinstance(running, AsyncGenerator) else run_sync(running)


def _iterated(events: AsyncGenerator[Any, None]) -> Iterator[Any]:
    """If this is dropped half way, asyncio closes `events` on its loop."""

    async def following() -> Any:
        return await anext(events, None)

    while (event := run_sync(following())) is not None:
        yield event
