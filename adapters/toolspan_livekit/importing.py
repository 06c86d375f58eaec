"""LiveKit's own function tools and toolsets, as toolspan tools."""

import functools
import inspect
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, get_origin, get_type_hints

from livekit.agents import Agent, RunContext, llm

from toolspan import DefinitionError, Tool, ToolError, ToolFlag, ToolResult, function_tool
from toolspan.adapter.helpers import in_thread

_CHANGE = "Change its import of RunContext to `from toolspan import RunContext`."


def imported(source: Any) -> Iterator[Tool]:
    """The tools in a native tool or toolset."""
    if isinstance(source, llm.FunctionTool | llm.RawFunctionTool):
        yield _tool(source)
    elif isinstance(source, llm.Toolset):
        members = [*source.tools, *(each for _, each in inspect.getmembers_static(source))]
        if any(isinstance(each, Tool) for each in members):
            raise DefinitionError(
                f"The toolset {source.id!r} is LiveKit's, which cannot hold toolspan's tools. "
                "Change the import to `from toolspan import Toolset`."
            )
        if not source.tools and type(source).setup is not llm.Toolset.setup:
            raise DefinitionError(
                f"LiveKit's toolset {source.id!r} has no tools until its setup() has run, which "
                "toolspan does not do. Write it as a toolspan Toolset."
            )
        for member in source.tools:
            for tool in imported(member):
                tool.toolkit = source if tool.toolkit is None else tool.toolkit
                yield tool
    else:
        raise DefinitionError(
            f"{type(source).__name__} is not a function tool or a toolset, so it cannot be "
            "imported from LiveKit. Take it out of tools=[...]."
        )


def _tool(source: Any) -> Tool:
    info = source.info
    if info.on_duplicate != "allow":
        raise DefinitionError(
            f"Tool {info.name!r} relies on on_duplicate={info.on_duplicate!r}, which toolspan "
            "cannot keep. Remove it, and guard against a repeat with ctx.userdata."
        )
    if llm.ToolFlag.CANCELLABLE in info.flags:
        raise DefinitionError(
            f"Tool {info.name!r} is CANCELLABLE, but toolspan runs every tool to its end. Remove "
            "the flag, and use toolspan's function_tool(timeout=...) or background=True."
        )
    withheld = llm.ToolFlag.IGNORE_ON_ENTER in info.flags
    flags = ToolFlag.IGNORE_ON_ENTER if withheld else ToolFlag.NONE
    parameters = inspect.signature(source).parameters
    native = [name for name, each in parameters.items() if _is_native_context(each, source)]
    body = _translated(source)
    if isinstance(source, llm.RawFunctionTool):
        contexts = [name for name in parameters if name != "raw_arguments"]

        async def run(ctx: Any, arguments: dict[str, Any]) -> Any:
            given = {name: ctx.native if name in native else ctx for name in contexts}
            return await body(raw_arguments=arguments, **given)

        schema = info.raw_schema
        description = schema.get("description") or ""
        accepted = schema["parameters"] or {"type": "object"}
        tool = Tool.from_schema(run, accepted, name=info.name, description=description, flags=flags)
    else:
        # LiveKit's own reading of a docstring drops the lines after the parameters.
        from_docstring = llm.function_tool(inspect.unwrap(source), name=info.name).info.description
        description = None if info.description == from_docstring else info.description
        tool = function_tool(body, name=info.name, description=description, flags=flags)
        tool.injected = dict.fromkeys(native, attrgetter("native"))
    owners = (each for each in vars(source).values() if isinstance(each, llm.Toolset))
    tool.toolkit = next(owners, None)
    if native:
        tool.platform = ("livekit", _CHANGE)
    return tool


def _is_native_context(parameter: inspect.Parameter, source: Any) -> bool:
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        kind = get_type_hints(holder, getattr(inspect.unwrap(source), "__globals__", {}))["value"]
    except NameError:  # It is imported only for type checkers.
        return "RunContext" in str(parameter.annotation)
    kind = get_origin(kind) or kind
    return isinstance(kind, type) and issubclass(kind, RunContext)


def _translated(source: Any) -> Callable[..., Any]:
    """The same function, with LiveKit's errors and results turned into toolspan's."""
    is_async = inspect.iscoroutinefunction(inspect.unwrap(source))
    run = source if is_async else functools.partial(in_thread, source)

    @functools.wraps(source)
    async def body(*args: Any, **kwargs: Any) -> Any:
        try:
            value = await run(*args, **kwargs)
        except llm.ToolError as error:
            raise ToolError(error.message) from None
        except llm.StopResponse:
            return None
        if isinstance(value, llm.ToolResult):
            return ToolResult(value.output, reply=value.reply_required)
        if any(isinstance(each, Agent) for each in (value if type(value) is tuple else [value])):
            raise ToolError(
                "The tool ran, but its handoff failed: it returned LiveKit's Agent. Change the "
                "import to `from toolspan import Agent`."
            )
        return value

    return body
