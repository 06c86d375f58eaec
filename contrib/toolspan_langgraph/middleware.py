"""What a LangChain agent or a graph adds, so that exported tools have their conversation."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest

from toolspan.adapter.helpers import offers_exported, shown_exported
from toolspan_langgraph.export import ExportedTool
from toolspan_langgraph.session import GraphSession
from toolspan_langgraph.userdata import KEY, Draft, Userdata

__all__ = ["ToolspanMiddleware", "Userdata"]


class _State(AgentState[Any]):
    userdata: Annotated[Any, Userdata]


class ToolspanMiddleware(AgentMiddleware[Any, Any]):
    """Keeps `userdata` in the state, and shows the model what `enabled=` and `Choices` allow."""

    state_schema = _State

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(_with_current_tools(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        return await handler(_with_current_tools(request))


def _with_current_tools(request: ModelRequest[Any]) -> ModelRequest[Any]:
    state, runtime = request.state, request.runtime
    thread_id = runtime.execution_info.thread_id if runtime.execution_info else None
    session = GraphSession(thread_id, state, runtime.context, Draft(state.get(KEY)))
    tools = []
    for each in request.tools:
        if not isinstance(each, ExportedTool):
            tools.append(each)
        elif offers_exported(tool := each.toolspan_tool, session):
            shown = shown_exported(tool, session)
            tools.append(each if shown is tool else ExportedTool.of(shown))
    return request.override(tools=tools)
