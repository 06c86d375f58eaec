"""Tools out: functions for an `AgentBase` that was built by hand."""

import asyncio
import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from toolspan import DefinitionError, Outcome, Tool
from toolspan.adapter import FunctionCall, LiveSession, StoreError, call_exported
from toolspan.adapter.helpers import new_id
from toolspan_signalwire.answers import (
    OUTCOME_UNKNOWN,
    RESTARTED,
    STORE_DOWN,
    Answers,
    Run,
    plain_answer,
    repeated_answer,
    with_new_marker,
)
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.functions import Function, aliases
from toolspan_signalwire.host import CallHost
from toolspan_signalwire.protocol import ANSWER_KEY
from toolspan_signalwire.restarts import RenderTime, latest_stamp, may_have_run_before, stamped
from toolspan_signalwire.revisions import UNSENT
from toolspan_signalwire.sdk import as_handler, is_serverless
from toolspan_signalwire.templates import literal
from toolspan_signalwire.userdata import SharedUserdata, carried_userdata

log = logging.getLogger("toolspan")

_REVISION_LENGTH = 8  # Of a request's key. `global_data` should stay small.


class DefineToolArguments(dict[str, Any]):
    """The `signalwire` export of a tool. livewire would skip a plain dict without a word."""

    def __call__(self) -> NoReturn:
        raise DefinitionError(
            f"The signalwire export of {self['name']!r} is for AgentBase.define_tool(**each). "
            'For livewire\'s Agent, use export_tools(tools, "livewire").'
        )

    _livewire_tool = property(__call__)  # livewire reads this of each tool that is callable.


def exported(tools: Sequence[Tool], answers: Answers) -> list[dict[str, Any]]:
    """The arguments of `define_tool` for each tool."""
    names, handler = aliases(tools), _Handler(answers)
    named = [(tool, names[tool.origin]) for tool in tools]
    return [
        DefineToolArguments(
            Function(name, [tool]).definition(),
            handler=as_handler(partial(handler.answer, tool, name)),
            meta_data=RenderTime(),
        )
        for tool, name in named
    ]


class _SharingSession(LiveSession):
    """A session in which `ctx.userdata = ...` also reaches the tool calls that overlap."""

    def __init__(self, delivery: Delivery, host: CallHost, shared: SharedUserdata) -> None:
        self._shared = shared
        super().__init__(delivery.caller(), host, shared.values)

    @property
    def userdata(self) -> Any:
        return self._shared.values

    @userdata.setter
    def userdata(self, values: Any) -> None:
        if not isinstance(values, dict):
            raise TypeError("An exported tool's userdata is global_data, so it must be a dict.")
        self._shared.values = values


class _Handler:
    """Answers the webhooks of the tools that were exported together."""

    def __init__(self, answers: Answers) -> None:
        self._answers = answers
        self._userdata: dict[tuple[object, str], SharedUserdata] = {}
        self._late: set[asyncio.Future[Any]] = set()

    async def answer(
        self, tool: Tool, name: str, args: Any, body: dict[str, Any] | None = None
    ) -> Any:
        """Run the tool, or give a redelivery the first delivery's answer."""
        body = body or {}
        fillers = [literal(each).strip() for each in tool.fillers]
        delivery = Delivery(str(body.get("call_id") or new_id()), name, body, args, fillers)
        identities = delivery.identities()
        run: Run = partial(self._run, tool, delivery, identities)
        key = next(iter(identities))
        if not tool.read_only and self._may_have_run_before(body):
            run = _restarted
        try:
            answer = await self._answers.once(identities, run, partial(repeated_answer, delivery))
        except StoreError as error:
            log.error("Function %s of conversation %r failed. %s", name, delivery.call_id, error)
            answer = STORE_DOWN
        if answer == OUTCOME_UNKNOWN:
            answer = await run(key) if tool.read_only else with_new_marker(answer, stamped(key))
        return json.loads(answer)

    def _may_have_run_before(self, body: dict[str, Any]) -> bool:
        if self._answers.store.shared or not may_have_run_before(body, latest_stamp(body)):
            return False
        return not is_serverless()  # There, a new process is no sign that another has died.

    async def _run(
        self, tool: Tool, delivery: Delivery, identities: dict[str, str], key: str
    ) -> str:
        body, host = delivery.body, CallHost(delivery.body)
        call = FunctionCall(identities[key], tool.name, delivery.arguments)
        if not (tool.signature.contexts or tool.injected):  # It cannot write, so it need not wait.
            session = LiveSession(delivery.caller(), host, carried_userdata(body))
            return _reply(session, host, await _call(tool, call, session, body, key), key, {}, [])
        place = asyncio.get_running_loop(), f"{delivery.call_id}:{body.get('ai_session_id')}"
        if not (shared := self._userdata.get(place)):
            shared = self._userdata[place] = SharedUserdata(self._answers, place[1])
        shared.users += 1
        try:
            await shared.join(delivery)
            session = _SharingSession(delivery, host, shared)
            outcome = await _call(tool, call, session, body, key)
            # With a shared store, a hung tool would keep the lock from every other process.
            if session.overrunning and not self._answers.store.shared:
                shared.users += 1
                saving = self._save_after(set(session.overrunning), place)
                LiveSession.watch(asyncio.create_task(saving), self._late)
            return _reply(session, host, outcome, key, *await shared.save(key[:_REVISION_LENGTH]))
        except StoreError as error:  # Only `join` raises it, so the tool has not run.
            log.error("Tool %s of conversation %r failed. %s", tool.name, delivery.call_id, error)
            return with_new_marker(STORE_DOWN, stamped(key))
        finally:
            await self._leave(place)

    async def _save_after(self, work: set[asyncio.Future[Any]], place: tuple[object, str]) -> None:
        """Store what a tool changes after its timeout, for the next reply to carry."""
        try:
            await asyncio.wait(work)
            if self._userdata[place].users == 1:  # Otherwise a running tool's reply carries it.
                await self._userdata[place].save(UNSENT)
        finally:
            await self._leave(place)

    async def _leave(self, place: tuple[object, str]) -> None:
        self._userdata[place].users -= 1
        if not self._userdata[place].users:
            await self._userdata.pop(place).close()


async def _restarted(key: str) -> str:
    return with_new_marker(plain_answer(RESTARTED), stamped(key))


async def _call(
    tool: Tool, call: FunctionCall, session: LiveSession, body: Any, key: str
) -> Outcome:
    session.steers_replies = True
    return await call_exported(tool, call, session, native=body, idempotency_key=key)


def _reply(
    session: LiveSession,
    host: CallHost,
    outcome: Outcome,
    key: str,
    written: dict[str, Any],
    removed: list[str],
) -> str:
    """The answer. Its marker is also in `meta_data`, as `set_global_data` may be turned off."""
    outcome, marker = host.with_extra_text(outcome), {ANSWER_KEY: stamped(key)}
    changes = {"set_global_data": written | marker, "unset_global_data": removed}
    actions = [{name: value} for name, value in changes.items() if value]
    reply = host.reply(outcome, [*actions, {"set_meta_data": marker}])
    if session.reply_instructions:  # The prompt is the agent's own, so they go beside the result.
        prompt = literal("\n".join(session.reply_instructions))
        reply["response"] = {"tool_result": literal(outcome.text), "tool_prompt": prompt}
    return json.dumps(reply)
