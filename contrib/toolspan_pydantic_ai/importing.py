"""Pydantic AI's tools and toolsets as toolspan's tools."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any

import pydantic_ai as pai

from toolspan import DefinitionError, Tool
from toolspan.adapter.helpers import RESOLVER_SECONDS
from toolspan_pydantic_ai.running import run

_CHOOSE = "Write it as a toolspan tool, with enabled= or Choices."
_UNSUPPORTED = {
    "prepare": _CHOOSE,
    "sequential": "Remove it, and have the tool hold a lock.",
    "strict": 'Remove it, and set tool_schema = "strict" for the backend.',
    "defer_loading": "Remove it, or hold the tool back with toolspan's enabled=.",
    "include_return_schema": "Remove it, and describe the result in the docstring.",
    "tool_kind": "Remove it.",
    "durable": "Remove it, and pass ctx.idempotency_key to the service from a toolspan tool.",
}
_RUN_METHODS = (
    "get_tools",
    "call_tool",
    "get_instructions",
    "for_run",
    "for_run_step",
    "__aenter__",
)

Member = tuple[pai.Tool[Any], Any]
"""A tool, with the options that its toolsets give it, and the toolset that holds its data."""


def import_tools(source: Any) -> list[Tool] | None:
    """The tools in one of Pydantic AI's objects, or None if it is not a kind that holds any."""
    if isinstance(source, pai.Tool):
        return [_imported(source, None)]
    if isinstance(source, pai.AbstractToolset):
        return [_imported(*member) for member in _members(source)]
    return None


def _members(toolset: Any) -> Iterator[Member]:
    if _works_as(toolset, pai.FunctionToolset):
        if toolset._instructions:  # The public way to read them needs a run.
            raise _refusal(toolset, "has instructions. Move them to the agent's own.")
        # Only a subclass has data of its own.
        owner = None if type(toolset) is pai.FunctionToolset else toolset
        for tool in toolset.tools.values():
            yield _changed(tool, timeout=tool.timeout or toolset.timeout), owner
    elif _works_as(toolset, pai.CombinedToolset):
        for each in toolset.toolsets:
            yield from _members(each)
    elif _works_as(toolset, pai.PrefixedToolset):
        for tool, owner in _members(toolset.wrapped):
            yield _changed(tool, name=f"{toolset.prefix}_{tool.name}"), owner
    elif _works_as(toolset, pai.RenamedToolset):
        names = {old: new for new, old in toolset.name_map.items()}
        for tool, owner in _members(toolset.wrapped):
            yield _changed(tool, name=names.get(tool.name, tool.name)), owner
    elif _works_as(toolset, pai.ApprovalRequiredToolset):
        defaults = (pai.ApprovalRequiredToolset(toolset), toolset.approval_required())
        if toolset.approval_required_func not in [e.approval_required_func for e in defaults]:
            raise _refusal(
                toolset,
                "decides on approval call by call. Use approval_required() with no function, and "
                "decide in App(resolver=...).",
            )
        for tool, owner in _members(toolset.wrapped):
            yield _changed(tool, requires_approval=True), owner
    else:
        raise _refusal(
            toolset,
            "works only inside a run of Pydantic AI. Pass a FunctionToolset. To choose among "
            "tools, use toolspan's Toolset or enabled=, and for an MCP server, its MCPToolset.",
        )


def _works_as(toolset: Any, kind: type) -> bool:
    """Whether it is of that kind, and overrides nothing that only Pydantic AI would call."""
    return isinstance(toolset, kind) and all(
        getattr(type(toolset), name) is getattr(kind, name) for name in _RUN_METHODS
    )


def _refusal(toolset: Any, reason: str) -> DefinitionError:
    return DefinitionError(f"Pydantic AI's {toolset.label} {reason}")


def _changed(tool: pai.Tool[Any], **options: Any) -> pai.Tool[Any]:
    changed = copy(tool)
    vars(changed).update(options)
    return changed


def _imported(source: pai.Tool[Any], toolset: Any) -> Tool:
    exported = getattr(source, "toolspan_tool", None)
    used = {option: fix for option, fix in _UNSUPPORTED.items() if getattr(source, option)}
    if exported:
        used.pop("prepare", None)  # The export set it, for enabled= and Choices.
    if source.ui_visibility not in (None, "public"):
        used["ui_visibility"] = "Remove it. Only session.send_event reaches the caller's page."
    if used:
        option, fix = next(iter(used.items()))
        raise DefinitionError(
            f"Tool {source.name!r} has the option {option}, which only Pydantic AI can serve. {fix}"
        )
    if exported:
        return _reimported(exported, source)
    tool = Tool.from_schema(
        # Core rebinds these functions to each conversation's copy of the toolset.
        partial(run, source, source.function_schema.function, source.args_validator),
        source.function_schema.json_schema,
        name=source.name,
        description=source.description or "",
        timeout=source.timeout,
        read_only=bool(source.annotations and source.annotations.read_only),
        requires_confirmation=source.requires_approval,
    )
    tool.approval_timeout = RESOLVER_SECONDS
    vars(tool)["pydantic_ai_tool"] = source
    owner = getattr(source.function, "__self__", None)
    tool.toolkit = owner if isinstance(owner, pai.AbstractToolset) else toolset
    return tool


def _reimported(tool: Tool, source: pai.Tool[Any]) -> Tool:
    """A tool that was exported, with what Pydantic AI's toolsets have changed since."""
    changes: dict[str, Any] = {"name": source.name} if source.name != tool.name else {}
    if source.requires_approval:
        changes["requires_confirmation"] = True
    if source.timeout and not tool.timeout:
        changes["timeout"] = source.timeout
    if not changes:
        return tool
    changed = Tool(tool, **changes)
    changed.approval_timeout = RESOLVER_SECONDS if "timeout" in changes else tool.approval_timeout
    return changed
