"""LangChain's tools in `tools=[...]`, and toolspan's tools in a LangChain or LangGraph agent."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolspan.backends import Backend, Capabilities, hookimpl

if TYPE_CHECKING:
    from toolspan import Tool

CAPABILITIES = Capabilities(pause="native")


@hookimpl
def toolspan_export_targets() -> list[Backend]:
    exporter = "toolspan_langgraph.export:LangChainExporter"
    return [Backend("langchain", exporter, CAPABILITIES, ["langchain"], "langchain")]


@hookimpl
def toolspan_import_tools(source: object) -> Sequence[Tool] | None:
    if not _is_langchains(source):
        from toolspan_langgraph.leftovers import LEFTOVERS

        LEFTOVERS.refuse(source)
        if not _may_need_a_graph(source):
            return None
    from toolspan_langgraph.importing import import_tools

    return import_tools(source)


def _is_langchains(source: object) -> bool:
    return any(cls.__module__.startswith("langchain_core.") for cls in type(source).__mro__)


def _may_need_a_graph(source: object) -> bool:
    """LangGraph also fills parameters of a plain function, and carries out its `Command`."""
    if "langchain_core" not in sys.modules:
        return False
    hints = str(getattr(source, "__annotations__", ""))
    return any(mark in hints for mark in ("Injected", "ToolRuntime", "RunnableConfig", "Command"))
