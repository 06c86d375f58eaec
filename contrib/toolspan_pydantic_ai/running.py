"""One call of an imported tool, with Pydantic AI's context, validation and retries."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pydantic_ai as pai
from pydantic import ValidationError
from pydantic_core import to_json

from toolspan import ToolError, ToolResult
from toolspan.adapter.helpers import in_thread, invalid_arguments
from toolspan_pydantic_ai.messages import as_list, attached, from_history, is_media

log = logging.getLogger("toolspan")

_DEFAULT_RETRIES = 1  # As on Pydantic AI's Agent.
_NO_MODEL: Any = None
_RETRIES = "pydantic_ai_retries"
_NO_MORE = "Do not call this tool again until the user has answered."


async def run(
    tool: pai.Tool[Any],
    function: Callable[..., Any],
    validator: Callable[..., Any] | None,
    ctx: Any,
    arguments: dict[str, Any],
) -> Any:
    """Run the tool, and turn its result or its exception into toolspan's."""
    context = _context(tool, ctx)
    if context.retry > context.max_retries:
        raise ToolError(f"The tool did not run: it has failed too often. {_NO_MORE}")
    schema = tool.function_schema
    try:
        values = schema.validator.validate_json(to_json(arguments))
    except ValidationError as error:
        raise invalid_arguments(error) from error
    try:
        if check := schema.adapt_args_validator(validator):
            await _awaitable(check)(context, **values)
        value = await replace(schema, function=_awaitable(function), is_async=True).call(
            values, context
        )
    except pai.ModelRetry as error:
        _note_retries(ctx, tool.name, context.retry + 1)
        is_last = context.retry == context.max_retries
        raise ToolError(f"{error.message} {_NO_MORE}" if is_last else error.message) from error
    except pai.ToolFailed as error:
        raise ToolError(error.message) from error
    except (pai.ApprovalRequired, pai.CallDeferred) as error:
        fix = "Declare it with requires_approval=True, or as a toolspan tool."
        log.error("Tool %s raised %s, but cannot pause. %s", tool.name, type(error).__name__, fix)
        raise ToolError(
            "The tool did not finish: it has to wait, and cannot do so here."
        ) from error
    if context.retry:
        _note_retries(ctx, tool.name, 0)
    return _result(value)


def _awaitable(function: Callable[..., Any]) -> Callable[..., Any]:
    return function if inspect.iscoroutinefunction(function) else partial(in_thread, function)


def _context(tool: pai.Tool[Any], ctx: Any) -> pai.RunContext[Any]:
    session = ctx.session
    turn, retries = session.notes.get(_RETRIES, {}).get(tool.name, (None, 0))
    return pai.RunContext(
        deps=ctx.userdata,
        model=_NO_MODEL,
        usage=pai.RunUsage(),
        messages=from_history(session.history) if tool.takes_ctx else [],
        tool_call_id=ctx.function_call.id,
        tool_name=tool.name,
        retry=retries if turn == session.turn else 0,
        max_retries=_DEFAULT_RETRIES if tool.max_retries is None else tool.max_retries,
        tool_call_approved=tool.requires_approval,
        conversation_id=session.id,
    )


def _note_retries(ctx: Any, name: str, count: int) -> None:
    """Store a tool's retries for this turn. A tool server has no turns, and so no limit."""
    if ctx.session.can("turns"):
        ctx.session.notes.setdefault(_RETRIES, {})[name] = [ctx.session.turn, count]


def _result(value: Any) -> ToolResult:
    extra = []
    if isinstance(value, pai.ToolReturn):
        value, extra = value.return_value, as_list(value.content)
    if extra or attached(value):
        items = [*as_list(value), *extra]
        rest = [each for each in items if not is_media(each)]
        is_text = all(isinstance(each, str) for each in rest)
        return ToolResult("\n".join(rest) if is_text else rest, attached(items))
    return ToolResult("" if value is None else value)  # Pydantic AI's model answers after None too.
