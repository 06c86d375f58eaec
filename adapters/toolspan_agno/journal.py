"""A run in progress, stored with its session, so that a crash forgets no call.

Agno stores a run only when it ends. Until then the session's row holds this run's messages. They
are written before each batch of calls starts, and again as results come in.
"""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from agno.agent import Agent
from agno.db.utils import CustomJSONEncoder
from agno.models.message import Message as AgnoMessage
from agno.run.agent import RunOutput
from agno.run.base import RunStatus

from toolspan import Outcome, StateError
from toolspan.adapter import Conversation, FunctionCall
from toolspan.adapter.model import CUT_SHORT
from toolspan_agno.keys import Keys
from toolspan_agno.messages import without_media
from toolspan_agno.record import Record
from toolspan_agno.transcript import Transcript

log = logging.getLogger("toolspan")

_RUN, _KEYS, _UNANSWERED = "run", "keys", "unanswered"
_RUN_FIELDS = (
    "run_id",
    "session_id",
    "agent_id",
    "agent_name",
    "user_id",
    "metadata",
    "created_at",
)
_CUT_SHORT = "The run was cut short, and its tools may have run. Send a new message."
_READ_AGAIN = "The tool was cut short. It changes nothing, so it may run again."


class Loop(Protocol):
    """What a journal reads of the run's loop."""

    agent: Agent
    conversation: Conversation
    run: RunOutput
    transcript: Transcript

    def dump(self) -> str: ...


class Journal:
    """Saves one run's progress, and gives its calls their idempotency keys."""

    def __init__(self, loop: Loop, record: Record) -> None:
        self._loop, self._record = loop, record
        self.keys = Keys(record.notes.get(_KEYS, {}))
        self._has_turn = False
        self._running: dict[str, str] = {}
        """By id, what the model is to read of each running call if the process dies."""
        self._saving: asyncio.Task[None] | None = None
        self._is_due = False
        self._one_write = asyncio.Lock()
        self.has_started_tools = False
        self.failure: StateError | None = None
        """Why a batch could not be recorded, and so did not start."""

    def begin_turn(self) -> None:
        """Call this after Agno's own checks, since input that they reject starts no turn."""
        # If the last turn's run failed or lost its client, the caller never got its question.
        if self._record.notes.get(_UNANSWERED):
            self._loop.conversation.withdraw_reply()
        self._has_turn = True

    async def begin(self, calls: Sequence[FunctionCall]) -> Mapping[str, str]:
        """Record calls, and give their keys. If this raises `StateError`, none may start.

        A batch that only reads needs no record, since it can simply be made again.
        """
        conversation = self._loop.conversation
        writes = [call for call in calls if not _is_read_only(call, conversation)]
        self._running = {call.id: CUT_SHORT if call in writes else _READ_AGAIN for call in calls}
        if not writes:
            return {}
        await self._stop_saving()
        before = self.keys.to_store()
        keys = {call.id: self.keys.take(call, conversation.paused_key(call)) for call in writes}
        try:
            if self._record.is_durable:
                await self.save()
            elif self.has_started_tools:
                # Core falls back on the last good dump if this batch makes the state too large.
                self._loop.dump()
        except StateError as error:
            self.failure, self.keys, self._running = error, Keys(before), {}
            raise
        self.has_started_tools = True
        return keys

    def finish(self, call: FunctionCall, outcome: Outcome) -> None:
        """A batch's last result waits for `save_soon`, so that its handoff is saved with it."""
        self.keys.finish(call, outcome)
        self._running.pop(call.id, None)
        if self._running or self._loop.conversation.session.ending:
            self.save_soon()

    def save_soon(self) -> None:
        """Save the results so far while the run goes on, so that the caller does not wait."""
        self._is_due = self.has_started_tools and self._record.is_durable
        if self._is_due and (self._saving is None or self._saving.done()):
            self._saving = asyncio.create_task(self._save_while_due())

    async def _save_while_due(self) -> None:
        while self._is_due:
            self._is_due = False
            try:
                await self.save()
            except StateError as error:  # The next write holds all that this one did.
                log.warning("Conversation %r: %s", self._loop.conversation.session.id, error)

    async def _stop_saving(self) -> None:
        self._is_due = False
        if self._saving and not self._saving.done():
            await asyncio.wait([self._saving])

    async def save_before_then(self) -> None:
        """Save, as a task's `then` may have side effects even if the call before it had none."""
        self._running = dict.fromkeys(self._running, CUT_SHORT)
        await self.save()
        self.has_started_tools = True

    async def save(self) -> None:
        """Store the state and the run so far, or raise `StateError`."""
        if self._record.is_durable:
            async with self._one_write:
                write = self.prepare_write(self._loop.dump())
                await write()

    def prepare_write(self, state: str) -> Callable[[], Awaitable[None]]:
        """A function that stores this state with the run as it is now."""
        loop = self._loop
        self._record.ensure_session(loop.run, loop.agent)
        messages = filter(lambda m: m.add_to_agent_memory, loop.transcript.so_far(self._running))
        run = {name: getattr(loop.run, name) for name in _RUN_FIELDS}
        run["messages"] = [without_media(each).to_dict() for each in messages]
        text = json.dumps(run, cls=CustomJSONEncoder, ensure_ascii=False)
        # Half of a surrogate pair could not be stored.
        notes = {_RUN: text.encode(errors="replace").decode(), _KEYS: self.keys.to_store()}
        return partial(self._record.write, state, notes=notes | {_UNANSWERED: True})

    async def end(self, state: str, run: RunOutput, *, has_answered: bool) -> None:
        """Store the finished run in place of the one in progress."""
        await self._stop_saving()
        notes: dict[str, Any] = {_RUN: None, _KEYS: self.keys.to_store(has_answered=has_answered)}
        if self._has_turn:
            notes[_UNANSWERED] = not has_answered
        await self._record.write(state, run, notes)


def _is_read_only(call: FunctionCall, conversation: Conversation) -> bool:
    try:
        tool = conversation.offered(call.name)
    except Exception:  # A toolset's `tools` is users' code. The call itself reports that.
        return False
    return bool(tool and tool.read_only)


async def recover(record: Record) -> bool:
    """Store the run that an earlier holder of the lock left unfinished. Says if there was one.

    If that process is still alive, this write stops it from saving or starting another tool.
    """
    if not (text := record.notes.get(_RUN)):
        return False
    fields: dict[str, Any] = json.loads(text, parse_constant=lambda name: None)
    messages = list(map(AgnoMessage.from_dict, fields.pop("messages")))
    run = record.run_with(fields["run_id"]) or RunOutput(**fields)
    tools = [each for each in run.tools or () if not each.is_paused]  # An approval is used up.
    run = replace(run, messages=messages, tools=tools, requirements=None)
    run.status, run.content = RunStatus.error, _CUT_SHORT
    assert record.state is not None
    await record.write(record.state, run, {_RUN: None})
    return True
