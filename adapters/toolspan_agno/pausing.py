"""Calls that need approval, as Agno's paused tool executions, and the answers to those."""

from collections.abc import Callable, Collection, Iterable
from itertools import zip_longest
from typing import Any

from agno.models.response import ToolExecution
from agno.run.requirement import RunRequirement
from agno.tools.function import UserInputField

from toolspan import ToolCall, ToolError
from toolspan.adapter.helpers import is_secret, may_name_secret
from toolspan_agno.messages import as_json

_MASK = "**********"  # As a `SecretStr` is shown.


def input_fields(names: Iterable[str]) -> list[UserInputField] | None:
    """The fields to ask the user for. Core converts the text to each parameter's type."""
    return [UserInputField(name, str) for name in names] or None


def as_pause(
    asked: ToolCall, written: dict[str, Any], key: str | None, secrets: Collection[str]
) -> ToolExecution:
    """What core would ask a resolver, in the form that Agno shows to the client.

    `written` holds the arguments as the model wrote them. `key` is the call's idempotency key,
    which is no secret under any name, and `secrets` are the program's own keys.
    """

    def is_hidden(name: str, text: str) -> bool:
        looks_secret = may_name_secret(name) or is_secret(name, text)
        return text != key and (looks_secret or any(each in text for each in secrets))

    arguments = as_json(asked.arguments)
    if asked.needs != "external_execution":  # A client that runs the tool needs the real values.
        arguments = _masked("", arguments, written, is_hidden)
    return ToolExecution(
        asked.id,
        asked.name,
        arguments,
        requires_confirmation=asked.needs == "confirmation" or None,
        requires_user_input=bool(asked.fields) or None,
        user_input_schema=input_fields(asked.fields),
        external_execution_required=asked.needs == "external_execution" or None,
    )


def _masked(name: str, value: Any, written: Any, is_hidden: Callable[[str, str], bool]) -> Any:
    """The value, with a mask over each secret in it that the model did not write."""
    if value == written:
        return value
    if isinstance(value, dict):
        given = written if isinstance(written, dict) else {}
        return {key: _masked(key, each, given.get(key), is_hidden) for key, each in value.items()}
    if isinstance(value, list):
        pairs = zip_longest(value, written[: len(value)] if isinstance(written, list) else ())
        return [_masked(name, each, given, is_hidden) for each, given in pairs]
    return _MASK if value and isinstance(value, str) and is_hidden(name, value) else value


def answers_to(asked: Iterable[ToolExecution], given: Iterable[RunRequirement]) -> dict[str, Any]:
    """By call id, the answer to each stored pause that has one about those very arguments."""
    by_id = {each.tool_call_id: each for each in asked if each.is_paused}
    answers: dict[str, Any] = {}
    for requirement in given:
        reply = requirement.tool_execution
        if reply is None or (pause := by_id.get(reply.tool_call_id)) is None:
            continue
        is_same = reply.tool_name == pause.tool_name and reply.tool_args in (None, pause.tool_args)
        if is_same and (answer := _answer(pause, reply, requirement)) is not None:
            answers.setdefault(str(pause.tool_call_id), answer)
    return answers


def _answer(pause: ToolExecution, reply: ToolExecution, requirement: RunRequirement) -> Any:
    if reply.confirmed is False:
        note = reply.confirmation_note or ""
        return ToolError(f"The tool did not run: it was not approved. {note}".rstrip())
    if pause.requires_confirmation:
        return True if reply.confirmed is True else None
    if pause.requires_user_input:
        fields = [*(requirement.user_input_schema or ()), *(reply.user_input_schema or ())]
        return {each.name: each.value for each in fields if each.value is not None} or None
    return reply.result
