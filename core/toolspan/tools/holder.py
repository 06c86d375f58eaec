"""What agents and toolsets share: tools that were given, and methods that are tools."""

import inspect
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from types import MethodType
from typing import Any, ClassVar, Self

from toolspan.tools.tool import Tool, wrapped_tool

BOOKKEEPING = frozenset({"_given", "_born", "_arguments", "_snapshots", "_is_local", "_place"})
"""toolspan's own attributes on an agent or toolset."""

CONTAINERS = (list, tuple, dict)
_MUTABLE = (list, dict, set, deque)
SEARCH_DEPTH = 3  # How far into an attribute's containers tools and toolsets are looked for.

next_birth = itertools.count().__next__
"""Orders constructions, to tell what existed before a conversation from what it made."""


class ToolHolder:
    """It remembers its constructor's arguments, so that it can be built again."""

    _methods: ClassVar[dict[str, Tool]] = {}
    _listed: ClassVar[list[Any]] = []
    _defaults: ClassVar[dict[str, Any]] = {}
    _is_local = False
    _given: list[Any]
    _born: int
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    _snapshots: dict[int, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        holder = super().__new__(cls)
        holder._born = next_birth()
        holder._given = list(cls._listed)
        holder._remember(args, kwargs)
        for name in cls._defaults:
            vars(holder)[name] = _copy_of(getattr(cls, name))
        return holder

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if isinstance(listed := vars(cls).get("tools"), list | tuple):
            cls._listed = list(listed)
            delattr(cls, "tools")  # It would hide the property, and so be ignored.
        for name, each in list(vars(cls).items()):  # Those with a decorator above @function_tool.
            if type(each) is classmethod and isinstance(tool := each.__func__, Tool):
                setattr(cls, name, Tool(MethodType(tool.function, cls), **tool._options))
            elif inspect.isfunction(each) and wrapped_tool(each):
                setattr(cls, name, outer := Tool(each))
                outer.__set_name__(cls, name)
        members = {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items()}
        cls._methods = {
            name: method
            for name, each in members.items()
            if isinstance(method := each.__func__ if type(each) is staticmethod else each, Tool)
        }
        # As on a pydantic model, `items = []` is each instance's own, or callers would share it.
        hints = {
            k: v for base in cls.__mro__[::-1] for k, v in inspect.get_annotations(base).items()
        }
        cls._defaults = {
            name: each
            for name, each in members.items()
            if isinstance(each, _MUTABLE)
            and not (name.isupper() or name.startswith("__") or hasattr(ToolHolder, name))
            and "ClassVar" not in str(hints.get(name))
        }

    def _remember(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._arguments = (args, kwargs)
        # The constructor may use up a list that it is given.
        given = (*args, *kwargs.values())
        self._snapshots = {id(e): e.copy() for e in given if type(e) in (list, dict, set)}

    def _construct(self, args: Iterable[Any], kwargs: dict[str, Any]) -> None:
        """Run the constructor of an instance that so far has only been allocated."""
        self._remember(tuple(args), kwargs)
        type(self).__init__(self, *self._arguments[0], **kwargs)

    def _give(self, tools: Iterable[Any]) -> None:
        is_one = callable(tools) or not isinstance(tools, Iterable)
        self._given += [tools] if is_one else tools

    def _own_tools(self) -> list[Any]:
        return [*self._given, *(getattr(self, name) for name in self._methods)]

    def _attributes(self) -> dict[str, Any]:
        """What the user's own code has put on it."""
        items = list(vars(self).items())
        return {k: v for k, v in items if k not in BOOKKEEPING and k not in self._methods}

    def _held(self) -> Iterator[Any]:
        """Its given tools, and its attributes with their containers opened."""
        return _leaves([self._given, *self._attributes().values()], SEARCH_DEPTH)


def _copy_of(value: Any) -> Any:
    """Containers are copied at every depth, and what else is in them is shared."""
    if not isinstance(value, _MUTABLE):
        return value
    own: Any = value.copy()
    if not isinstance(value, set):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, _MUTABLE):
                own[key] = _copy_of(item)
    return own


def _leaves(values: Iterable[Any], depth: int) -> Iterator[Any]:
    for value in values:
        if type(value) not in CONTAINERS:
            yield value
        elif depth:
            yield from _leaves(list(value.values() if type(value) is dict else value), depth - 1)


def holder_of(value: Any) -> ToolHolder | None:
    """The agent or toolset that a value is, or that it is a bound method or tool of."""
    value = value.function if type(value) is Tool else value
    value = value.__self__ if type(value) is MethodType else value
    return value if isinstance(value, ToolHolder) else None
