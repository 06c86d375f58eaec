"""From whatever `tools=[...]` was given to a flat list of tools."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import MethodType
from typing import Any

from toolspan.objects.classes import is_toolkit, note_toolkit
from toolspan.objects.copying import mutable_members
from toolspan.tools.holder import ToolHolder
from toolspan.tools.native_methods import refuse_native_methods
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import ImportHook, Toolset
from toolspan.types.errors import DefinitionError, suggest

Choose = Callable[[Any], list[Any]]
"""Given an agent or toolset that has a chooser, gives what that chooses now."""


class Flattener:
    """Turns sources into tools. It asks the plugins about each source only once."""

    def __init__(self, import_hook: ImportHook, parent: "Flattener | None" = None) -> None:
        self.import_hook = import_hook
        self._inherited = parent._seen if parent else {}
        self._seen: dict[object, tuple[Any, Sequence[Tool]]] = {}

    def offered(self, sources: Iterable[Any], choose: Choose | None = None) -> Iterator[Tool]:
        """The tools that the sources offer now. Without `choose`, no chooser is asked."""
        for source in sources:
            if type(source) is Tool:
                yield source
            elif isinstance(source, Toolset):
                tools = choose(source) if choose and source._chooser else source.tools
                yield from filter(source._admits, self.offered(tools, choose))
            else:
                yield from self._converted(source)

    def possible(self, sources: Iterable[Any]) -> Iterator[Tool]:
        """Those tools, and the ones that a toolset holds ready for later."""
        for source in sources:
            if isinstance(source, Toolset):
                held = [*source.tools, *source._own_tools(), *source._spare_tools()]
                held += source._choosable()
                tools = list(dict.fromkeys(self.possible(held)))
                refuse_native_methods(source, tools, self.import_hook)
                names = [tool.name for tool in tools]
                unknown = {*(source.include or ()), *source.exclude}.difference(names)
                if (name := min(unknown, default=None)) and not source._chooser:
                    raise DefinitionError(
                        f"Toolset {source.id!r} has no tool {name!r}. {suggest(name, names)}"
                    )
                yield from filter(source._admits, tools)
            else:
                yield from self.offered([source])

    def _converted(self, source: Any) -> Sequence[Tool]:
        key = (id(source.__self__), source.__func__) if type(source) is MethodType else id(source)
        if not (known := self._seen.get(key) or self._inherited.get(key)):
            tools = [source] if isinstance(source, Tool) else self.import_hook(source)
            # The source is kept, so that its id is not reused.
            known = self._seen[key] = (source, [_as_tool(source)] if tools is None else tools)
            for tool in known[1]:
                if not (tool.toolkit is None or is_toolkit(tool.toolkit)):
                    note_toolkit(type(tool.toolkit))
                    mutable_members.cache_clear()  # Until now, its class counted as a client.
        return known[1]

    def source_of(self, tool: Tool) -> Any:
        """What this flattener made the tool from, if it did."""
        return next((source for source, tools in self._seen.values() if tool in tools), None)


def _as_tool(source: Any) -> Tool:
    if isinstance(source, type) and issubclass(source, ToolHolder):
        raise DefinitionError(f"{source.__name__} is a class. Pass an instance in tools=[...].")
    return Tool(source)


def by_name(tools: Iterable[Tool], where: str) -> dict[str, Tool]:
    """Tools by name. The same tool twice is one tool, but two tools of one name are an error."""
    named: dict[str, Tool] = {}
    for tool in tools:
        first = named.setdefault(tool.name, tool)
        if tool is not first and tool is not first.origin and tool.function != first.function:
            raise DefinitionError(
                f"{where} has two tools named {tool.name!r}. Give one another name=."
            )
    return named
