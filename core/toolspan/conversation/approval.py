"""Calls that wait for a resolver: nothing unapproved runs, and approval covers exact arguments."""

import asyncio
import copy
import dataclasses
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from toolspan.context.context import Context
from toolspan.context.threads import call_hook
from toolspan.tools.results import UNAPPROVED, outcome_of, unknown_outcome
from toolspan.tools.tool import Tool
from toolspan.types.calls import Outcome, ToolCall
from toolspan.types.context import RunContext
from toolspan.types.errors import ToolError

Resolver = Callable[[RunContext[Any], ToolCall], Awaitable[Any] | Any]

RESOLVER_SECONDS = 300.0
CONSENT_TURNS = 3  # The caller may ask a question or two before saying yes.


async def run_approved(
    tool: Tool, call: ToolCall, ctx: Context, resolver: Resolver | None
) -> Outcome:
    """Ask the resolver, and then do only what it allowed."""
    if resolver is None:
        raise ToolError(UNAPPROVED)
    # A copy, so that what the resolver was shown is what runs.
    shown = copy.deepcopy(call.arguments)
    request = ToolCall(call.id, tool.name, shown, tool.needs, tool.requires_user_input)
    seconds = tool.timeout or RESOLVER_SECONDS
    try:
        async with asyncio.timeout(seconds):
            answer = await call_hook(resolver, ctx, request)
    except TimeoutError:
        if tool.external_execution:
            return unknown_outcome(tool.name)
        raise ToolError("The tool did not run: its approval did not come in time.") from None
    if tool.external_execution:
        return outcome_of(tool.name, answer)
    if tool.requires_confirmation and answer is True:
        return await tool.run(call.arguments, ctx)
    if tool.requires_user_input and isinstance(answer, Mapping):
        supplied = {name: answer[name] for name in request.fields if name in answer}
        values = tool.signature.arguments.check(call.arguments | supplied, request.fields)
        return await tool.run(values, ctx)
    raise ToolError(UNAPPROVED)


class _Question(NamedTuple):
    """A call that the caller is being asked about. Its arguments are kept as two digests."""

    tool: str
    sent: str
    validated: str
    turn: int

    def is_about(self, other: "_Question") -> bool:
        """Equal values can be spelt two ways, and equal text can get a new generated id."""
        is_same = self.sent == other.sent or self.validated == other.validated
        return self.tool == other.tool and is_same


class SpokenConfirmation:
    """See `spoken_confirmation`."""

    async def __call__(self, ctx: Any, call: ToolCall) -> bool:
        session = ctx.session
        sent = _digest(ctx.function_call.parsed_arguments())
        new = _Question(
            f"{ctx.agent.name}.{call.name}", sent, _digest(call.arguments), session.turn
        )
        stored = map(_Question._make, session.notes.get("confirmations", ()))
        asked = [each for each in stored if session.turn - each.turn <= CONSENT_TURNS]
        answered = [each for each in asked if each.turn < new.turn and each.is_about(new)]
        if answered:
            session.notes["confirmations"] = [each for each in asked if not each.is_about(new)]
            return True
        # Other arguments withdraw what was asked in earlier turns: the caller changed their mind.
        kept = [each for each in asked if each.tool != new.tool or each.turn == new.turn]
        session.notes["confirmations"] = list(dict.fromkeys([*kept, new]))
        raise ToolError(
            "The tool has not run yet. Tell the caller exactly what it will do, and ask them to "
            "confirm. If they then agree, call it again with the same arguments."
        )


def spoken_confirmation() -> Resolver:
    """A resolver for `requires_confirmation` on calls, where the caller confirms by voice.

    The first call runs nothing and has the agent ask. The same call runs, once, if the model
    repeats it within the caller's next three turns. That is consent as the model reports it. It
    is not authorisation.
    """
    return SpokenConfirmation()


def _digest(arguments: Any) -> str:
    return hashlib.sha256(_spelt_out(arguments).encode()).hexdigest()[:32]


def _spelt_out(value: Any) -> str:
    """Text that is the same for equal arguments, in any process, and hides no secret's value."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    if isinstance(value, Mapping):
        return f"{{{','.join(sorted(map(_spelt_out, value.items())))}}}"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(map(_spelt_out, value)))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spelt_out, value))}]"
    return repr(value)
