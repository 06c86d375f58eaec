"""Calls that wait for a resolver: nothing unapproved runs, and approval covers exact arguments."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from toolspan.agents.instances import is_enabled
from toolspan.calls.digests import digest, leaves
from toolspan.context.context import Context
from toolspan.context.threads import call_hook
from toolspan.tools.choices import checking_choices
from toolspan.tools.results import UNAPPROVED, outcome_of, unknown_outcome
from toolspan.tools.tool import Tool
from toolspan.types.calls import Outcome, ToolCall
from toolspan.types.context import RunContext
from toolspan.types.errors import ToolError

Resolver = Callable[[RunContext[Any], ToolCall], Awaitable[Any] | Any]

RESOLVER_SECONDS = 300.0


async def approved(
    tool: Tool, call: ToolCall, ctx: Context, resolver: Resolver | None, sent: set[str]
) -> dict[str, Any] | Outcome:
    """Ask the resolver. Gives the values that the tool may run with, or else the outcome.

    `sent` holds the leaves of the validated arguments, as they were before any middleware.
    """
    if resolver is None:
        raise ToolError(UNAPPROVED)
    # A copy, so that what the resolver was shown is what runs.
    shown = copy.deepcopy(call.arguments)
    # The digest covers the model's arguments and what middleware changed. It leaves out generated
    # defaults and the call's key, which differ on each try.
    changed = (each.replace(ctx.idempotency_key, "") for each in set(leaves(call.arguments)) ^ sent)
    mark = digest(leaves(ctx.function_call.parsed_arguments()), changed)
    request = ToolCall(call.id, tool.name, shown, tool.needs, tool.requires_user_input, mark)
    seconds = tool.approval_timeout or tool.timeout or RESOLVER_SECONDS
    try:
        async with asyncio.timeout(seconds):
            answer = await call_hook(resolver, ctx, request)
    except TimeoutError:
        if tool.external_execution:
            return unknown_outcome(tool.name)
        raise ToolError("The tool did not run: its approval did not come in time.") from None
    if tool.external_execution:
        return outcome_of(tool.name, answer)
    if not is_enabled(tool, ctx):  # The answer may have taken minutes.
        raise ToolError("The tool did not run: it is no longer available.")
    if tool.has_choices:
        tool.parse(ctx.function_call.arguments, ctx)  # It raises if a value is no longer allowed.
    if tool.requires_confirmation and answer is True:
        return call.arguments
    if tool.requires_user_input and isinstance(answer, Mapping):
        supplied = {name: answer[name] for name in request.fields if name in answer}
        with checking_choices(ctx):
            return tool.signature.arguments.check(call.arguments | supplied, request.fields)
    raise ToolError(UNAPPROVED)
