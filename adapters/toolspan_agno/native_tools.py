"""Agno's own tool machinery inside core's loop: the tools that it adds, its hooks and its spans."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from agno.agent import Agent
from agno.exceptions import AgentRunException
from agno.run import RunContext
from agno.tools.function import Function, ToolResult
from agno.tools.function import FunctionCall as AgnoCall

from toolspan import Outcome, Tool, ToolCall, ToolError
from toolspan_agno.messages import as_json
from toolspan_agno.private import bind

# Not core's pool: a hook waits for its tool, which may need a thread there.
_HOOK_THREADS = ThreadPoolExecutor(256, thread_name_prefix="toolspan-agno")


def as_tool(function: Function) -> Tool:
    """A tool that Agno made for this run, such as the one that searches its knowledge."""

    async def run(ctx: Any, arguments: dict[str, Any]) -> Any:
        call = AgnoCall(function=function, arguments=arguments, call_id=ctx.function_call.id)
        result = await _execute(call)
        return result.content if isinstance(result, ToolResult) else result

    return Tool.from_schema(
        run,
        function.parameters_with_nullable_optionals(),
        name=function.name,
        description=function.description or "",
        requires_confirmation=bool(function.requires_confirmation),
    )


def is_traced() -> bool:
    """Whether a tracer has wrapped Agno's calls. Going through them is slow."""
    return hasattr(AgnoCall.aexecute, "__wrapped__")


async def through_hooks(
    tool: Tool,
    call: ToolCall,
    proceed: Callable[[ToolCall], Awaitable[Outcome]],
    agent: Agent,
    context: RunContext,
) -> Any:
    """Run one of the app's tools as Agno's `FunctionCall`, which is what hooks and traces wrap."""
    loop, outcomes = asyncio.get_running_loop(), []
    shown = as_json(call.arguments)

    async def run(**passed: Any) -> str:
        # Agno drops some names on the way, so only what a hook has changed is taken from it.
        changed = {name: each for name, each in passed.items() if each != shown.get(name, ...)}
        outcomes.append(await proceed(replace(call, arguments=call.arguments | changed)))
        if outcomes[-1].is_error:
            raise AgentRunException(outcomes[-1].text)
        return outcomes[-1].text

    def run_from_thread(**passed: Any) -> str:
        return asyncio.run_coroutine_threadsafe(run(**passed), loop).result()

    hooks = agent.tool_hooks or None
    # A sync hook expects a result from the function that it calls, not a coroutine.
    is_sync = hooks and not any(map(inspect.iscoroutinefunction, hooks))
    function = Function(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters,
        entrypoint=run_from_thread if is_sync else run,
        tool_hooks=hooks,
    )
    bind(function, agent, context)
    try:
        arguments = as_json(call.arguments)
        result = await _execute(AgnoCall(function=function, arguments=arguments, call_id=call.id))
    except ToolError as error:
        if outcomes and outcomes[-1].is_error and str(error) == outcomes[-1].text:
            return outcomes[-1]
        raise
    if outcomes and isinstance(result, str):  # The handoff and the media stay.
        return replace(outcomes[-1], text=result, is_error=False)
    return result


async def _execute(call: AgnoCall) -> Any:
    """The call's result. As in Agno, the model reads why a hook or one of Agno's tools failed."""
    functions = [call.function.entrypoint, *(call.function.tool_hooks or ())]
    try:
        if any(map(inspect.iscoroutinefunction, functions)):
            done = await call.aexecute()
        else:
            done = await asyncio.get_running_loop().run_in_executor(
                _HOOK_THREADS, contextvars.copy_context().run, call.execute
            )
    except AgentRunException as error:
        if error.stop_execution:
            return Outcome(str(error), is_error=True, reply=False)
        raise ToolError(str(error)) from None
    if done.status != "success":
        raise ToolError(done.error or "The tool failed.")
    return done.result
