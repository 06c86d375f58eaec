"""A group of tools, and the flattening of whatever `tools=[...]` was given."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import MethodType
from typing import Any, ClassVar

from toolspan.objects.classes import is_toolkit, note_toolkit
from toolspan.objects.copying import mutable_members
from toolspan.tools.holder import ToolHolder
from toolspan.tools.native_methods import refuse_native_methods
from toolspan.tools.tool import Tool, snake_case
from toolspan.types.checks import as_texts
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError, suggest

ImportHook = Callable[[Any], Sequence[Tool] | None]
Tools = Iterable[Any] | Callable[[RunContext[Any]], Iterable[Any]]
Choose = Callable[[Any], list[Any]]
"""Given an agent or toolset that has a chooser, gives what that chooses now."""


class Toolset(ToolHolder):
    """Tools that belong together. Each conversation gets its own copy.

    Pass `tools`, or decorate methods. To choose among them at each step, define `tools` as a
    property or as a method that takes the context.

    Args:
        id: The group's name. The default is the class name in snake case.
        tools: Tools, functions, other toolsets, or a platform's own tools. Or a sync function of
            the context that gives them.
        include: Offer only the tools with these names.
        exclude: Offer all but the tools with these names.
    """

    shared: ClassVar[bool] = False
    """Set this on a class with no state of its own, to use one instance in every conversation."""

    id = "toolset"
    include: Collection[str] | None = None
    exclude: Collection[str] = ()

    def __init__(
        self,
        id: str | None = None,
        tools: Tools = (),
        *,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
    ) -> None:
        if not isinstance(id, str | None):
            raise DefinitionError("A toolset's first argument is its id. Write tools=[...].")
        if id is not None:
            self.id = id
        if include is not None:
            self.include = _names(include)
        if exclude is not None:
            self.exclude = _names(exclude)
        self._give(tools)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "id" not in vars(cls):
            cls.id = snake_case(cls.__name__)

    @property
    def tools(self) -> Sequence[Any]:
        """The tools on offer now."""
        return [each for each in self._own_tools() if type(each) is not Tool or self._admits(each)]

    def _spare_tools(self) -> Iterator[Any]:
        """The tools and the toolsets of its own making that it keeps in attributes."""
        for each in self._held():
            if isinstance(each, Tool) or (isinstance(each, Toolset) and each._born > self._born):
                yield each

    def _admits(self, tool: Tool) -> bool:
        return tool.name not in self.exclude and (self.include is None or tool.name in self.include)


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else as_texts("A toolset", names, "names"))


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
                    mutable_members.cache_clear()  # One in a class body was taken for a client.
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
