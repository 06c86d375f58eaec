"""Calls that need approval, as Agno's paused tool executions, and the answers to those."""

from collections.abc import Callable, Iterable
from typing import Any

from agno.models.response import ToolExecution
from agno.run.requirement import RunRequirement
from agno.tools.function import UserInputField
from pydantic_core import to_jsonable_python

from toolspan import RunContext, ToolCall, ToolError
from toolspan.adapter import Conversation, FunctionCall

Resolver = Callable[[RunContext[Any], ToolCall], Any]


def input_fields(names: Iterable[str]) -> list[UserInputField] | None:
    """The fields to ask the user for. Core converts the text to each parameter's type."""
    return [UserInputField(name, str) for name in names] or None


async def pause_for(
    conversation: Conversation, call: FunctionCall, **context: Any
) -> ToolExecution | None:
    """The pause that a call needs. Nobody is asked about one that would be refused anyway."""
    if (asked := await conversation.question(call, **context)) is None:
        return None
    return ToolExecution(
        call.id,
        call.name,
        to_jsonable_python(asked.arguments, serialize_unknown=True, bytes_mode="base64"),
        requires_confirmation=asked.needs == "confirmation" or None,
        requires_user_input=bool(asked.fields) or None,
        user_input_schema=input_fields(asked.fields),
        external_execution_required=asked.needs == "external_execution" or None,
    )


def answers_to(
    asked: Iterable[ToolExecution], given: Iterable[RunRequirement]
) -> dict[str | None, Resolver]:
    """A resolver for each stored pause that has an answer about those very arguments."""
    by_id = {each.tool_call_id: each for each in asked if each.is_paused}
    resolvers: dict[str | None, Resolver] = {}
    for requirement in given:
        reply = requirement.tool_execution
        if reply is None or (pause := by_id.get(reply.tool_call_id)) is None:
            continue
        is_same = reply.tool_name == pause.tool_name and reply.tool_args in (None, pause.tool_args)
        if is_same and (resolver := _resolver(pause, reply, requirement)):
            resolvers.setdefault(pause.tool_call_id, resolver)
    return resolvers


def _resolver(
    pause: ToolExecution, reply: ToolExecution, requirement: RunRequirement
) -> Resolver | None:
    answer: Any
    if reply.confirmed is False:
        return refusal(reply.confirmation_note)
    if pause.requires_confirmation:
        answer = True if reply.confirmed is True else None
    elif pause.requires_user_input:
        fields = [*(requirement.user_input_schema or ()), *(reply.user_input_schema or ())]
        answer = {each.name: each.value for each in fields if each.value is not None} or None
    else:
        answer = reply.result

    return None if answer is None else lambda ctx, call: answer


def refusal(note: str | None = None) -> Resolver:
    """A resolver that says no."""

    def refuse(ctx: RunContext[Any], call: ToolCall) -> None:
        raise ToolError(f"The tool did not run: it was not approved. {note or ''}".rstrip())

    return refuse
