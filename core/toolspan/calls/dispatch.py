"""One call's way to its tool: validation, then middleware, then approval."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from toolspan.calls.approval import Resolver, approved
from toolspan.calls.digests import leaves
from toolspan.calls.tasks import finish_tasks
from toolspan.context.context import Context
from toolspan.context.threads import Unwind, is_cancellation
from toolspan.tools.results import failure_of, outcome_of, unknown_outcome, unshown
from toolspan.tools.tool import Tool
from toolspan.types.actions import Native
from toolspan.types.calls import Outcome, ToolCall, ToolResult
from toolspan.types.context import RunContext
from toolspan.types.errors import ToolError, UnsupportedError

log = logging.getLogger("toolspan")

Next = Callable[[RunContext[Any], ToolCall], Awaitable[Outcome]]
Middleware = Callable[[RunContext[Any], ToolCall, Next], Awaitable[Any]]


async def dispatch(
    tool: Tool,
    ctx: Context,
    middleware: Sequence[Middleware] = (),
    resolver: Resolver | None = None,
    shown: Mapping[str, Any] | None = None,
    on_begin: Callable[[], object] | None = None,
) -> Outcome:
    """The outcome of the context's call. Whatever goes wrong, there is one.

    `shown` holds the arguments as a user saw them when they were asked for approval.
    `on_begin` is for a background tool, and is called once nothing else can refuse the call.
    """

    async def run(values: dict[str, Any], ctx: Context) -> Outcome:
        try:
            if on_begin:
                on_begin()
        except ToolError as refusal:
            return failure_of(tool.name, refusal)
        outcome = await tool.run(values, ctx)
        if outcome.handoff is None or on_begin:  # A background tool cannot finish a task.
            return outcome
        return await finish_tasks(outcome, ctx)

    try:
        values = tool.parse(ctx.function_call.arguments, ctx)
    except BaseException as error:  # A validator is users' code.
        return failure_of(tool.name, error)
    if shown:
        values |= {name: each for name, each in shown.items() if name in values}
    if middleware or tool.needs:
        outcome = await _through_middleware(tool, values, ctx, middleware, resolver, run)
    else:
        outcome = await run(values, ctx)
    if outcome.native is not None:
        await _perform_native(tool, outcome, ctx)
    if outcome.media and not ctx.session.host.can("media"):
        log.warning("Tool %s returned media, which this backend cannot carry", tool.name)
        outcome.text += "\n(The tool also returned media, which cannot be shown here.)"
        outcome.media = ()
    if ctx.session.call_end.transferring:
        await ctx.session.call_end.report_transfer(outcome)
    return outcome


async def _perform_native(tool: Tool, outcome: Outcome, ctx: Context) -> None:
    session, action, outcome.native = ctx.session, outcome.native, None
    try:
        if not isinstance(action, session.host.native_actions):
            raise UnsupportedError(
                f"{session.backend or 'This backend'} has no action of the type "
                f"{type(action).__qualname__}. Look at ctx.session.backend first."
            )
        if doing := session.host.perform(Native(action)):
            await doing
    except Exception as error:
        log.error("The native action of tool %s failed: %s", tool.name, error)
        why = f" {error}" if isinstance(error, UnsupportedError) else ""
        outcome.text = f"The tool ran, but its action on the platform was not carried out.{why}"
        outcome.is_error = outcome.reply = True


class _Asked(Unwind):
    """Raised at the resolver, so that middleware sees no outcome that it could cache or log."""


async def run_until_approval(
    tool: Tool, ctx: Context, middleware: Sequence[Middleware], values: Mapping[str, Any]
) -> ToolCall | Outcome:
    """What a resolver would be asked, or the outcome of a call that does not get that far."""
    found: list[ToolCall | Outcome] = []

    async def note(ctx: object, request: ToolCall) -> None:
        found.append(request)
        raise _Asked

    try:
        found.append(await dispatch(tool, ctx, middleware, note, values))
    except* _Asked:
        pass
    return found[0]


async def _through_middleware(
    tool: Tool,
    values: dict[str, Any],
    ctx: Context,
    middleware: Sequence[Middleware],
    resolver: Resolver | None,
    run: Callable[[dict[str, Any], Context], Awaitable[Outcome]],
) -> Outcome:
    ran: list[Outcome] = []
    was_cut_short = False
    sent = set(leaves(values)) if tool.needs else set()

    async def proceed(depth: int, ctx: Any, call: ToolCall) -> Outcome:
        if depth == len(middleware):
            return await approve_and_run(ctx, call)
        inner: list[Outcome] = []

        async def call_next(ctx: Any, call: ToolCall) -> Outcome:
            inner.append(await proceed(depth + 1, ctx, call))
            return inner[-1]

        value = middleware[depth](ctx, call, call_next)
        if inspect.isawaitable(value):  # A sync one may answer by itself.
            value = await value
        return _answer_of_middleware(tool.name, value, inner[-1] if inner else None)

    async def approve_and_run(ctx: Any, call: ToolCall) -> Outcome:
        nonlocal was_cut_short
        try:
            given = call.arguments
            if changed := [
                k for k in given | values if given.get(k, ...) is not values.get(k, ...)
            ]:
                call = ToolCall(call.id, call.name, tool.signature.arguments.check(given, changed))
            found = (
                await approved(tool, call, ctx, resolver, sent) if tool.needs else call.arguments
            )
            outcome = found if isinstance(found, Outcome) else await run(found, ctx)
        except BaseException as error:
            was_cut_short = isinstance(error, asyncio.CancelledError)  # By a middleware's timeout.
            return failure_of(tool.name, error)
        if not outcome.is_error:
            ran.append(outcome)
            was_cut_short = False
        return outcome

    try:
        outcome = await proceed(0, ctx, ToolCall(ctx.function_call.id, tool.name, dict(values)))
    except BaseException as error:
        if is_cancellation(error):
            raise
        if was_cut_short:
            return unknown_outcome(tool.name, read_only=tool.read_only)
        if ran and isinstance(error, ToolError):
            outcome = outcome_of(tool.name, f"The tool did run. {error}")
        elif ran:
            outcome = replace(unshown(tool.name, error), handoff=ran[-1].handoff)
        else:
            return failure_of(tool.name, error)
    # However middleware words the result, a retry may need this call's idempotency key.
    is_unknown = was_cut_short or bool(ran and ran[-1].is_unknown)
    return replace(outcome, is_unknown=True) if is_unknown else outcome


def _answer_of_middleware(name: str, value: Any, inner: Outcome | None) -> Outcome:
    """The outcome for what a middleware returned. `inner` is what its `next` gave, if it asked."""
    if inner and value is None:
        return inner
    outcome = outcome_of(name, value)
    if inner and not isinstance(value, Outcome | ToolResult):  # It only reworded the result.
        if outcome.handoff is None:
            outcome.handoff, outcome.farewell = inner.handoff, inner.farewell
        outcome.native = inner.native
        if bool(outcome.text) == bool(inner.text):
            outcome.reply = inner.reply
    return outcome


def unavailable(name: str, offered: Iterable[str] = ()) -> Outcome:
    """The outcome of a call to a tool that is not on offer, with the nearest one that is."""
    text = f"The tool {name[:64]!r} is not available now, and did not run."
    # Models often add a namespace, as in `functions.pay`.
    nearest = get_close_matches(name[:128].rpartition(".")[2].lower(), list(offered), n=1)
    return Outcome(f"{text} Did you mean {nearest[0]!r}?" if nearest else text, is_error=True)
