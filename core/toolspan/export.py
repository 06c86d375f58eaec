"""Tools out: toolspan's tools inside an agent that was built with a platform's own API."""

from collections.abc import Iterable
from typing import Any

from toolspan.backends.backend import Backend
from toolspan.backends.discovery import installed_plugins
from toolspan.runtime.plan import check_imported
from toolspan.settings import validated
from toolspan.tools.sources import Flattener, by_name
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Toolset
from toolspan.types.errors import DefinitionError


def export_tools(tools: Iterable[Any] | Toolset, backend: str | Backend, **settings: Any) -> Any:
    """The tools in the form that a platform's own agent takes.

    For most that is the list for `tools=`. It is a list of keyword arguments for SignalWire's
    `define_tool`, and a `ToolRegistry` for Smallest. Schema, validation, result text and error
    masking are toolspan's. The loop and the state are the host's.

    Args:
        tools: Tools, functions, toolsets or another platform's tools.
        backend: A backend, or an export target such as `langchain`, `pydantic-ai` or `livewire`.
        **settings: That backend's settings, such as `tool_schema`. Config is not read.
    """
    plugins = installed_plugins()
    chosen = plugins.export_target(backend)
    sources = [tools] if isinstance(tools, Toolset) else list(tools)
    flattener = Flattener(plugins.import_tools)
    for tool in flattener.possible(sources):
        tool.check()
    flat = list(by_name(flattener.offered(sources, _refuse_chooser), "The export").values())
    check_imported(flat, chosen.name, plugins.import_tools)
    for tool in flat:
        if tool.needs and not chosen.capabilities.has("pause"):
            raise DefinitionError(
                f"Tool {tool.name!r} needs approval, which an agent of {chosen.name} cannot ask "
                "for. Run it in an App with a resolver."
            )
    kind = chosen.load()
    return kind(validated(kind.Settings, settings, "export_tools")).export(_described(flat))


def _described(tools: list[Tool]) -> list[Tool]:
    """The prompt is the host's, so an imported tool's instructions go in a description, once."""
    told: set[str] = set()
    described = []
    for tool in tools:
        if texts := [each for each in tool.instructions if each not in told]:
            told.update(texts)
            tool = Tool(tool, description="\n\n".join(filter(None, [tool.description, *texts])))
        described.append(tool)
    return described


def _refuse_chooser(toolset: Toolset) -> list[Any]:
    raise DefinitionError(
        f"Toolset {toolset.id!r} chooses its tools from the context, but an export is a fixed "
        "list. Give each tool enabled= instead."
    )
