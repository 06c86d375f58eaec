"""toolspan's tools as Pydantic AI's, for `Agent(tools=...)` or a `FunctionToolset`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pydantic_ai as pai
from pydantic_ai.tools import ToolAnnotations
from pydantic_core import SchemaValidator, core_schema

from toolspan import DefinitionError, Tool
from toolspan.adapter import (
    Caller,
    Exporter,
    FunctionCall,
    Host,
    LiveSession,
    Message,
    Settings,
    call_exported,
)
from toolspan.adapter.helpers import (
    digest,
    new_id,
    offers_exported,
    shown_exported,
)
from toolspan_pydantic_ai import CAPABILITIES
from toolspan_pydantic_ai.messages import as_history, attached, to_content

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class PydanticAIExporter(Exporter[Settings]):
    def export(self, tools: Sequence[Tool]) -> list[pai.Tool[Any]]:
        return [getattr(tool, "pydantic_ai_tool", None) or _exported(tool) for tool in tools]


class RunHost(Host):
    """An agent of the user's own. It carries media, and offers no way to speak."""

    capabilities = CAPABILITIES
    backend = "pydantic-ai"

    def __init__(self, run: pai.RunContext[Any]) -> None:
        self._run = run

    def history(self) -> Sequence[Message]:
        return as_history(self._run.messages)


def _exported(tool: Tool) -> pai.Tool[Any]:
    if tool.requires_user_input:
        raise DefinitionError(
            f"Tool {tool.name!r} needs user input, which its export to pydantic-ai cannot ask for. "
            "Use requires_confirmation=True, or run it in an App."
        )
    exported = pai.Tool.from_schema(
        partial(_call, tool),
        tool.name,
        tool.description,
        tool.parameters,
        takes_ctx=True,
        prepare=partial(_prepare, tool) if tool.enabled or tool.has_choices else None,
        annotations=ToolAnnotations(read_only=True) if tool.read_only else None,
    )
    # Its own validator would abort the run on arguments that are not an object.
    exported.function_schema.validator = _ANY_OBJECT
    vars(exported)["toolspan_tool"] = tool
    return exported


def _prepare(
    tool: Tool, run: pai.RunContext[Any], definition: pai.ToolDefinition
) -> pai.ToolDefinition | None:
    session = _session(run)
    if not offers_exported(tool, session, agent=run.agent):
        return None
    shown = shown_exported(tool, session, agent=run.agent)
    return replace(definition, parameters_json_schema=shown.parameters)


async def _call(tool: Tool, run: pai.RunContext[Any], /, **arguments: Any) -> Any:
    is_waiting = False

    async def resolve(ctx: object, call: object) -> bool:
        nonlocal is_waiting
        is_waiting = tool.external_execution or not run.tool_call_approved
        return not is_waiting

    session = _session(run)
    call = FunctionCall(run.tool_call_id or "", tool.name, arguments)
    outcome = await call_exported(
        tool,
        call,
        session,
        agent=run.agent,
        native=run,
        media=attached(run.prompt),
        idempotency_key=_key(call, run),
        resolver=resolve,
        is_userdata_fixed=True,
    )
    if is_waiting:
        raise pai.CallDeferred if tool.external_execution else pai.ApprovalRequired
    if outcome.is_error:  # Not ModelRetry, which aborts the run after max_retries.
        raise pai.ToolFailed(outcome.text)
    if outcome.media:
        return pai.ToolReturn(outcome.text, content=list(map(to_content, outcome.media)))
    return outcome.text


def _session(run: pai.RunContext[Any]) -> LiveSession:
    caller = Caller(run.conversation_id or new_id(), run.user_id, None, run.metadata or {})
    return LiveSession(caller, RunHost(run), run.deps, run.deps)


def _key(call: FunctionCall, run: pai.RunContext[Any]) -> str:
    """The same whenever a run goes on from the history that holds this call."""
    asked = next((each for each in reversed(run.messages) if each.kind == "response"), None)
    place = [asked.run_id, asked.timestamp.timestamp()] if asked else [run.run_id or new_id()]
    return digest([json.dumps([*place, *call], sort_keys=True, default=str)])
