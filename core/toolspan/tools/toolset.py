"""A group of tools."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar

from toolspan.tools.holder import ToolHolder
from toolspan.tools.tool import Tool, snake_case
from toolspan.types.checks import as_texts
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError

ImportHook = Callable[[Any], Sequence[Tool] | None]
Tools = Iterable[Any] | Callable[[RunContext[Any]], Iterable[Any]]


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
            if isinstance(each, Tool) or (
                isinstance(each, Toolset) and each._serial > self._serial
            ):
                yield each

    def _admits(self, tool: Tool) -> bool:
        return tool.name not in self.exclude and (self.include is None or tool.name in self.include)


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else as_texts("A toolset", names, "names"))
