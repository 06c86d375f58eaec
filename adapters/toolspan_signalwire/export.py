"""Tools out: functions for an `AgentBase` that was built by hand."""

import copy
import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from toolspan import Tool
from toolspan.adapter import FunctionCall, LiveSession, StoreError, call_exported
from toolspan.adapter.helpers import new_id
from toolspan_signalwire.actions import SwaigAction
from toolspan_signalwire.answers import (
    RESTARTED,
    UNCHECKED,
    UNKNOWN,
    Answers,
    Run,
    given_again,
    moving_on,
    plain_answer,
)
from toolspan_signalwire.call_log import table
from toolspan_signalwire.delivery import ANSWER_KEY, Delivery
from toolspan_signalwire.functions import Function, aliases
from toolspan_signalwire.host import CallHost
from toolspan_signalwire.livewire import DefineToolArguments
from toolspan_signalwire.restarts import may_have_run_before
from toolspan_signalwire.sdk import as_handler
from toolspan_signalwire.templates import literal

log = logging.getLogger("toolspan")


def exported(tools: Sequence[Tool], answers: Answers) -> list[dict[str, Any]]:
    """The arguments of `define_tool` for each tool."""
    names = aliases(tools)
    named = [(tool, names[tool.origin]) for tool in tools]
    return [
        DefineToolArguments(
            Function(name, [tool]).definition(),
            handler=as_handler(partial(_answer, answers, tool, name)),
        )
        for tool, name in named
    ]


async def _answer(
    answers: Answers, tool: Tool, name: str, args: Any, body: dict[str, Any] | None = None
) -> Any:
    """Run the tool, or give a redelivery the first delivery's answer."""
    body = body or {}
    fillers = [literal(each).strip() for each in tool.fillers]
    delivery = Delivery(str(body.get("call_id") or new_id()), name, body, args, fillers)
    identities = delivery.identities()
    run: Run = partial(_run, tool, delivery, identities)
    key = next(iter(identities))
    if not (answers.store.shared or tool.read_only) and may_have_run_before(body, None):
        run = _restarted
    try:
        answer = await answers.once(identities, run, partial(given_again, delivery=delivery))
    except StoreError as error:
        log.error("Function %s of conversation %r failed. %s", name, delivery.call_id, error)
        answer = UNCHECKED
    if answer == UNKNOWN:
        answer = await run(key) if tool.read_only else moving_on(answer, key)
    return json.loads(answer)


async def _restarted(key: str) -> str:
    return moving_on(plain_answer(RESTARTED), key)


async def _run(tool: Tool, delivery: Delivery, identities: dict[str, str], key: str) -> str:
    body = delivery.body
    host, before = CallHost(body), dict(table(body, "global_data"))
    before.pop(ANSWER_KEY, None)
    session = LiveSession(delivery.caller(), host, copy.deepcopy(before))
    session.steers_replies = True
    call = FunctionCall(identities[key], tool.name, delivery.arguments)
    outcome = await call_exported(tool, call, session, native=body, idempotency_key=key)
    outcome = host.with_news(outcome)
    reply = host.reply(outcome, _changes(before, session.userdata, {ANSWER_KEY: key}))
    if session.reply_instructions:  # The prompt is the host's, so they go beside the result.
        prompt = literal("\n".join(session.reply_instructions))
        reply["response"] = {"tool_result": literal(outcome.text), "tool_prompt": prompt}
    return json.dumps(reply)


def _changes(
    before: dict[str, Any], after: dict[str, Any], mark: dict[str, str]
) -> list[SwaigAction]:
    """The mark goes in `meta_data` too, as the host may have turned `set_global_data` off."""
    changed: dict[str, Any] = dict(mark)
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
    actions = {"set_global_data": changed, "unset_global_data": removed, "set_meta_data": mark}
    return [{name: value} for name, value in actions.items() if value]
