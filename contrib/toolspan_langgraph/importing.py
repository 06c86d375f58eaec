"""LangChain's tools and toolkits as toolspan's tools. It needs only langchain-core."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, get_args, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, BaseToolkit, InjectedToolArg, InjectedToolCallId
from langchain_core.utils.function_calling import convert_to_openai_function

from toolspan import DefinitionError, Tool
from toolspan.adapter.helpers import is_mutable
from toolspan_langgraph.running import run

_USE_CONTEXT = "Write it as a toolspan tool, which takes `ctx: RunContext` and uses ctx.userdata."


def import_tools(source: Any) -> list[Tool] | None:
    """The tools in one of LangChain's objects, or None if it is not a kind that holds any."""
    if isinstance(source, BaseTool):
        return [_imported(source, None)]
    if isinstance(source, BaseToolkit):
        members = source.get_tools()
        _refuse_loose_data(source, members)
        return [_imported(each, source) for each in members]
    if inspect.isroutine(source):
        for name, hint in _hints(source).items():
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
    functions = {name: f for name in ("func", "coroutine") if (f := getattr(source, name, None))}
    owner, find = _owner(source, toolkit, functions)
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


def _owner(
    source: BaseTool, toolkit: BaseToolkit | None, functions: dict[str, Any]
) -> tuple[Any, Callable[[], BaseTool]]:
    """What holds the tool's data, and a function that gives the tool which works on that.

    Core points the partial at each conversation's copy of the holder.
    """
    if functions:
        bound = (getattr(each, "__self__", None) for each in functions.values())
        owner = toolkit or next((each for each in bound if isinstance(each, BaseToolkit)), None)
        return owner, partial(_with_functions, source, **functions)
    if toolkit and _data_of(source).keys() & {id(toolkit), *_data_of(toolkit)}:
        return toolkit, partial(_member, toolkit, source.name)
    return source, partial(_with_functions, source)


def _with_functions(source: BaseTool, **functions: Any) -> BaseTool:
    is_same = all(getattr(source, name) is each for name, each in functions.items())
    return source if is_same else source.model_copy(update=functions)


def _member(toolkit: BaseToolkit, name: str) -> BaseTool:
    return next(each for each in toolkit.get_tools() if each.name == name)


def _data_of(model: Any) -> dict[int, str]:
    """The name of each attribute that holds changeable data, by the id of that data."""
    attributes = vars(model) | (model.__pydantic_private__ or {})
    return {
        id(value): name
        for name, value in attributes.items()
        if name not in BaseTool.model_fields
        and (isinstance(value, BaseToolkit) or is_mutable(value))
    }


def _refuse_loose_data(toolkit: BaseToolkit, members: list[BaseTool]) -> None:
    """A toolkit's data is copied whole, so it must not be split between it and its tools."""
    kept, seen = {id(toolkit), *_data_of(toolkit)}, set[int]()
    for member in members:
        data = _data_of(member)
        loose = data.keys() - kept
        if split := loose if data.keys() & kept else loose & seen:
            raise DefinitionError(
                f"Tool {member.name!r} has data in `{data[min(split)]}` that its toolkit does not "
                f"hold, so a conversation could not keep it. Make it a field of "
                f"{type(toolkit).__name__}, and pass it to the tool in get_tools()."
            )
        seen |= loose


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
                if "langgraph.types.Command" in str(hint):
                    yield f"It returns a Command. {_USE_CONTEXT}"
            elif _is_unfilled(hint, parameters.get(name)):
                yield f"Only LangChain fills its parameter `{name}`. {_USE_CONTEXT}"


def _is_unfilled(hint: Any, parameter: inspect.Parameter | None) -> bool:
    marks = _marks(hint)
    has_default = parameter is not None and parameter.default is not parameter.empty
    if marks == [InjectedToolCallId] or (marks == [InjectedToolArg] and has_default):
        return False
    return bool(marks) or _is_runtime(hint)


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
