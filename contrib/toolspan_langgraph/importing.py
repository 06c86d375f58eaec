"""LangChain's tools and toolkits as toolspan's tools. It needs only langchain-core."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, get_args, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, BaseToolkit, InjectedToolArg, InjectedToolCallId
from langchain_core.utils.function_calling import convert_to_openai_function

from toolspan import DefinitionError, Tool
from toolspan_langgraph.running import run
from toolspan_langgraph.toolkits import functions_of, owner_of, refuse_loose_data

_USE_CONTEXT = "Write it as a toolspan tool, which takes `ctx: RunContext` and uses ctx.userdata."


def import_tools(source: Any) -> list[Tool] | None:
    """The tools in one of LangChain's objects, or None if it is not a kind that holds any."""
    if isinstance(source, BaseTool):
        return [_imported(source, None)]
    if isinstance(source, BaseToolkit):
        members = source.get_tools()
        refuse_loose_data(source, members)
        return [_imported(each, source) for each in members]
    if inspect.isroutine(source):
        for name, hint in _hints(source).items():
            if name == "return" and _is_command(hint):
                raise DefinitionError(
                    f"Tool {source.__name__!r} returns a Command, which only LangGraph carries "
                    f"out. {_USE_CONTEXT}"
                )
            if hint is RunnableConfig or _marks(hint) or _is_runtime(hint):
                raise DefinitionError(
                    f"Tool {source.__name__!r} has the parameter {name!r}, which only LangChain "
                    f"fills. {_USE_CONTEXT}"
                )
    return None


def original_of(tool: Tool) -> BaseTool | None:
    """The LangChain tool that this was imported from, if any."""
    return getattr(tool, "langchain_tool", None)


def _imported(source: BaseTool, toolkit: BaseToolkit | None) -> Tool:
    if exported := getattr(source, "toolspan_tool", None):
        return exported  # type: ignore[no-any-return]
    functions = functions_of(source)
    owner, find = owner_of(source, toolkit, functions)
    tool = Tool.from_schema(
        partial(run, find),
        convert_to_openai_function(source).get("parameters") or {"type": "object"},
        name=source.name,
        description=source.description,
    )
    tool.toolkit = owner
    vars(tool)["langchain_tool"] = source
    if change := next(_changes_needed(source, functions), None):
        tool.platform = ("langchain", change)
    return tool


def _changes_needed(source: BaseTool, functions: dict[str, Any]) -> Iterator[str]:
    """What the tool has that only LangChain can serve, each with its fix."""
    if source.response_format != "content":
        yield "Remove response_format, and return only the content. Nothing here keeps an artifact."
    if source.extras:
        yield "Remove extras, which only LangChain's models read."
    schema = source.args_schema
    declared = _hints(schema) if isinstance(schema, type) else {}
    for body in functions.values() or (source._run, source._arun):
        parameters = inspect.signature(body).parameters
        for name, hint in (declared | _hints(body)).items():
            if name == "return":
                if _is_command(hint):
                    yield f"It returns a Command. {_USE_CONTEXT}"
            elif _is_unfilled(hint, parameters.get(name)):
                yield f"Only LangChain fills its parameter `{name}`. {_USE_CONTEXT}"


def _is_unfilled(hint: Any, parameter: inspect.Parameter | None) -> bool:
    marks = _marks(hint)
    has_default = parameter is not None and parameter.default is not parameter.empty
    if marks == [InjectedToolCallId] or (marks == [InjectedToolArg] and has_default):
        return False
    return bool(marks) or _is_runtime(hint)


def _is_command(hint: Any) -> bool:
    """Goes by the name, as does `_is_runtime`, since LangGraph may not be installed."""
    return "langgraph.types.Command" in str(hint)


def _is_runtime(hint: Any) -> bool:
    return "langgraph.prebuilt.tool_node.ToolRuntime" in str(hint)


def _marks(hint: Any) -> list[type]:
    """The kinds of injection that an annotation asks for, at any depth."""
    kind = hint if isinstance(hint, type) else type(hint)
    if issubclass(kind, InjectedToolArg):
        return [kind]
    return [mark for each in get_args(hint) for mark in _marks(each)]


def _hints(holder: Any) -> dict[str, Any]:
    with suppress(NameError, TypeError):
        return get_type_hints(holder, include_extras=True)
    return {}
