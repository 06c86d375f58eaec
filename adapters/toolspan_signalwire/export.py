"""Tools out: functions for an `AgentBase` that was built by hand."""

import asyncio
import copy
import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from toolspan import Tool
from toolspan.adapter import FunctionCall, LiveSession, call_exported
from toolspan.adapter.helpers import new_id
from toolspan_signalwire.delivery import ANSWER_SECONDS, Delivery, table
from toolspan_signalwire.functions import Function, aliases
from toolspan_signalwire.host import CallHost, Reply, SwaigAction
from toolspan_signalwire.sdk import as_handler
from toolspan_signalwire.templates import literal

log = logging.getLogger("toolspan")


def exported(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    """The arguments of `define_tool` for each tool."""
    names = aliases(tools)
    named = [(tool, names[tool.origin]) for tool in tools]
    return [
        Function(name, [tool]).definition() | {"handler": as_handler(_Handler(tool, name).answer)}
        for tool, name in named
    ]


class _Handler:
    """Gives a redelivery the first delivery's answer, as far as it can be told from a new call."""

    def __init__(self, tool: Tool, name: str) -> None:
        self._tool, self._name = tool, name
        self._answers: dict[object, asyncio.Task[Reply]] = {}

    async def answer(self, args: Any, body: dict[str, Any] | None = None) -> Reply:
        body, loop = body or {}, asyncio.get_running_loop()
        delivery = Delivery(str(body.get("call_id") or new_id()), self._name, body, args)
        if len(delivery.asked) > 1:  # The model made this very call twice in one batch.
            return await _run(self._tool, delivery)
        key = (loop, *delivery.identities())
        if key not in self._answers:
            self._answers[key] = task = loop.create_task(_run(self._tool, delivery))
            forget = partial(self._answers.pop, key)
            # Unless the log names the call, the same request after its answer is a second call.
            task.add_done_callback(
                lambda _: loop.call_later(ANSWER_SECONDS, forget) if delivery.asked else forget()
            )
        return await asyncio.shield(self._answers[key])


async def _run(tool: Tool, delivery: Delivery) -> Reply:
    body = delivery.body
    host, before = CallHost(body), table(body, "global_data")
    session = LiveSession(delivery.caller(), host, copy.deepcopy(before))
    session.steers_replies = True
    # Only the log can tell a redelivery from a second call here, as we store no state.
    key, id = next(iter(delivery.identities().items())) if len(delivery.asked) == 1 else (None, "")
    call = FunctionCall(id, tool.name, delivery.arguments)
    outcome = await call_exported(tool, call, session, native=body, idempotency_key=key)
    reply = host.reply(outcome, _changes(before, session.userdata))
    if session.reply_instructions:  # The prompt is the host's, so they go beside the result.
        prompt = literal("\n".join(session.reply_instructions))
        reply["response"] = {"tool_result": literal(outcome.text), "tool_prompt": prompt}
    return reply


def _changes(before: dict[str, Any], after: dict[str, Any]) -> list[SwaigAction]:
    changed = {}
    for key, value in after.items():
        try:
            text = json.dumps({key: value}, allow_nan=False, ensure_ascii=False).encode()
            stored = json.loads(text)
        except (TypeError, ValueError):
            stored = None
        if stored != {key: value}:
            log.error("userdata[%r] was not stored: global_data holds only plain JSON", key)
        elif key not in before or repr(before[key]) != repr(value):  # As 1 == True.
            changed[key] = value
    removed = [key for key in before if key not in after]
    actions = {"set_global_data": changed, "unset_global_data": removed}
    return [{name: value} for name, value in actions.items() if value]
