"""Exported tools, for any of Pipecat's LLM services."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from weakref import WeakSet

from pipecat.adapters.llm.schemas.direct_function import tool_options
from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames.frames import Frame, FunctionCallResultProperties, TTSSpeakFrame
from pipecat.services.llm_service import FunctionCallParams

from toolspan import Tool
from toolspan.adapter import Caller, FunctionCall, Host, LiveSession, call_exported
from toolspan.adapter.actions import Action, Say
from toolspan.adapter.helpers import start_to_finish
from toolspan.adapter.schema import Schema, unroll
from toolspan.backends import Capabilities
from toolspan_pipecat.actions import frame_for
from toolspan_pipecat.private import siblings

_quiet_calls: WeakSet[object] = WeakSet()
"""Pipecat's tasks for the calls whose results ask for no reply."""


class _ServiceHost(Host):
    backend = "pipecat"
    capabilities = Capabilities(
        say="native", filler="emulated", uninterruptible="native", events="native"
    )
    native_actions = (Frame,)

    def __init__(self, params: FunctionCallParams) -> None:
        self._llm = params.llm

    def perform(self, action: Action) -> Awaitable[object] | None:
        frame = frame_for(action)
        if isinstance(action, Say) and isinstance(frame, TTSSpeakFrame):
            # It would follow the result, and some providers refuse a request that ends so.
            frame.append_to_context = False
        return self._llm.push_frame(frame) if frame else None


def exported(tool: Tool, parameters: Schema) -> FunctionSchema:
    """A schema that carries its handler."""
    shown = unroll(parameters)  # There is no place for `$defs`.
    properties, required = shown.get("properties", {}), shown.get("required", [])
    # Otherwise a payment would show as cancelled, and the model would make it again.
    handler = tool_options(partial(_handle, tool), cancel_on_interruption=False)
    return FunctionSchema(tool.name, tool.description, properties, required, handler)


async def _handle(tool: Tool, params: FunctionCallParams) -> None:
    caller, others = Caller(params.pipeline_worker.name), siblings(params)
    session = LiveSession(caller, _ServiceHost(params), params.app_resources)
    call = FunctionCall(params.tool_call_id, tool.name, params.arguments)
    running = call_exported(tool, call, session, native=params, is_userdata_fixed=True)
    outcome = await start_to_finish(running)
    await session.until_played()
    if outcome.reply:
        await params.result_callback(outcome.text)
        return
    _quiet_calls.add(asyncio.current_task())
    # Pipecat lets a batch's last result decide, so this one must not silence the others.
    is_last = all(each.settled for each in others.values())
    run_llm = is_last and any(task not in _quiet_calls for task in others)
    properties = FunctionCallResultProperties(run_llm=run_llm)
    # An empty result never runs the model. Pipecat would write this word in its place.
    await params.result_callback(outcome.text or "COMPLETED", properties=properties)
