"""What agents and toolsets share: tools that were given, and methods that are tools."""

import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, Self

from toolspan.tools.tool import Tool, wrapped_tool

BOOKKEEPING = ("_given", "_constructed_with", "_place", "_rebuilt")
"""toolspan's own attributes on an agent or toolset."""


class ToolHolder:
    """It remembers its constructor's arguments, so that it can be built again."""

    _methods: ClassVar[dict[str, Tool]] = {}
    _listed: ClassVar[list[Any]] = []
    _given: list[Any]
    _constructed_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        holder = super().__new__(cls)
        holder._constructed_with = (args, kwargs)
        holder._given = list(cls._listed)
        return holder

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(listed := vars(cls).get("tools"), list | tuple):
            cls._listed = list(listed)
            delattr(cls, "tools")  # It would hide the property, and so be ignored.
        for name, each in list(vars(cls).items()):
            if inspect.isfunction(each) and wrapped_tool(each):  # Decorated above @function_tool.
                setattr(cls, name, outer := Tool(each))
                outer.__set_name__(cls, name)
        members = {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items()}
        cls._methods = {
            name: tool
            for name, each in members.items()
            if isinstance(tool := each.__func__ if type(each) is staticmethod else each, Tool)
        }

    def _give(self, tools: Iterable[Any]) -> None:
        is_one = callable(tools) or not isinstance(tools, Iterable)
        self._given += [tools] if is_one else tools

    def _own_tools(self) -> list[Any]:
        return [*self._given, *(getattr(self, name) for name in self._methods)]
