"""Every name that Pipecat does not export, and that the adapter needs."""

import asyncio
from typing import Any

from pipecat.services.llm_service import FunctionCallParams, FunctionCallRunnerItem


def siblings(params: FunctionCallParams) -> dict[asyncio.Task[Any], FunctionCallRunnerItem]:
    """The other running calls whose results the model will answer together with this one's."""
    running = {task: call for task, call in params.llm._function_call_tasks.items() if task}
    groups = {
        call.group_id for call in running.values() if call.tool_call_id == params.tool_call_id
    }
    return {
        task: call
        for task, call in running.items()
        if call.group_id and call.group_id in groups and call.tool_call_id != params.tool_call_id
    }
