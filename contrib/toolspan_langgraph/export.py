"""toolspan's tools as LangChain's, for `create_agent` or a `ToolNode`."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, ConfigDict

from toolspan import DefinitionError, Outcome, Tool
from toolspan.adapter import Exporter, FunctionCall, Settings, call_exported
from toolspan.adapter.helpers import call_before_storing, digest, run_sync
from toolspan_langgraph.approval import Approval
from toolspan_langgraph.importing import original_of
from toolspan_langgraph.private import is_own_task
from toolspan_langgraph.session import GraphSession, messages_in
from toolspan_langgraph.userdata import KEY, Draft, async_draft_of, draft_of

_NO_RUNTIME: Any = None


class LangChainExporter(Exporter[Settings]):
    def export(self, tools: Sequence[Tool]) -> list[BaseTool]:
        for tool in tools:
            if tool.needs not in (None, "confirmation"):
                raise DefinitionError(
                    f"Tool {tool.name!r} needs more than a yes, which its export to langchain "
                    "cannot ask for. Use requires_confirmation=True, or run it in an App."
                )
        return [original_of(tool) or ExportedTool.of(tool) for tool in tools]


class _Injected(BaseModel):
    """Tells a `ToolNode` to pass its runtime, under a name that no tool's parameter has."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    toolspan_runtime: ToolRuntime


class ExportedTool(BaseTool):
    """One tool. Its schema is ready, and core validates."""

    toolspan_tool: Any

    @classmethod
    def of(cls, tool: Tool) -> "ExportedTool":
        return cls(
            toolspan_tool=tool,
            name=tool.name,
            description=tool.description,
            args_schema=tool.parameters,
            handle_tool_error=True,
        )

    def get_input_schema(self, config: Any = None) -> type[BaseModel]:
        return _Injected

    def _run(self, /, toolspan_runtime: ToolRuntime = _NO_RUNTIME, **arguments: Any) -> Any:
        if not _is_in_graph(toolspan_runtime):
            return run_sync(self._call_alone(arguments))
        return run_sync(self._call(arguments, toolspan_runtime, draft_of(toolspan_runtime.config)))

    async def _arun(self, /, toolspan_runtime: ToolRuntime = _NO_RUNTIME, **arguments: Any) -> Any:
        if not _is_in_graph(toolspan_runtime):
            return await self._call_alone(arguments)
        draft = await async_draft_of(toolspan_runtime.config)
        return await self._call(arguments, toolspan_runtime, draft)

    async def _call_alone(self, arguments: dict[str, Any]) -> str:
        session = GraphSession(None, None, None, None)
        call = FunctionCall("", self.name, arguments)
        outcome = await call_exported(self.toolspan_tool, call, session)
        if session.fault:
            raise session.fault
        if outcome.is_error:
            raise ToolException(outcome.text)
        return outcome.text

    async def _call(self, arguments: dict[str, Any], runtime: Any, draft: Draft | None) -> Any:
        session = GraphSession(
            runtime.execution_info.thread_id, runtime.state, runtime.context, draft
        )
        call = FunctionCall(runtime.tool_call_id or "", self.name, arguments)
        asked = next((e for e in reversed(messages_in(runtime.state)) if e.type == "ai"), None)
        is_batch = len(getattr(asked, "tool_calls", ())) > 1
        approval = Approval(shares_task=is_batch and not is_own_task(runtime.config))
        outcome = await (call_before_storing if draft else call_exported)(
            self.toolspan_tool,
            call,
            session,
            native=runtime,
            idempotency_key=_key(call, getattr(asked, "id", None), runtime.execution_info),
            resolver=approval,
        )
        if error := approval.pause or session.fault:
            raise error
        message = _message(call, outcome)
        if draft and session.has_used_userdata:
            return Command(update={"messages": [message], KEY: draft.write()})
        return message


def _is_in_graph(runtime: Any) -> bool:
    return isinstance(runtime, ToolRuntime) and runtime.execution_info is not None


def _key(call: FunctionCall, message_id: str | None, task: Any) -> str:
    """The same when LangGraph replays the call, after a pause or a crash or from a checkpoint."""
    place = [task.thread_id, message_id] if task.thread_id and message_id else [task.task_id]
    return digest([json.dumps([*place, *call], sort_keys=True, default=str)])


def _message(call: FunctionCall, outcome: Outcome) -> ToolMessage:
    status = "error" if outcome.is_error else "success"
    return ToolMessage(outcome.text, tool_call_id=call.id, name=call.name, status=status)
