"""What agents and toolsets share: tools that were given, and methods that are tools."""

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property, partial, wraps
from types import MethodType
from typing import Any, ClassVar, Self

from toolspan.objects.classes import OwnedByApp, class_members, note_app_module
from toolspan.objects.contents import attributes_of
from toolspan.objects.copying import copy_class_members
from toolspan.tools.choosers import check_chooser, is_chooser, named_in
from toolspan.tools.tool import Tool, wrapped_tool
from toolspan.types.calls import HandoffTarget
from toolspan.types.checks import wrong_value
from toolspan.types.errors import DefinitionError

CONTAINERS = (list, tuple, dict)
SEARCH_DEPTH = 3  # How far into an attribute's containers tools and toolsets are looked for.

next_serial = itertools.count().__next__
"""Gives each holder a serial number, which shows whether it was made before the app was."""

private_copy: ContextVar[Callable[[Any], Any] | None] = ContextVar("private_copy", default=None)
"""Where state is stored: deep-copies a constructor's arguments, so that it can be run again."""

_BOOKKEEPING = frozenset({"_serial", "_call", "_lists_given", "_is_local", "_place"})


class ToolHolder(OwnedByApp):
    """The base of Agent and Toolset. It records its constructor's arguments, to be built again."""

    _transient = _BOOKKEEPING
    _methods: ClassVar[dict[str, Tool]] = {}
    _listed: ClassVar[list[Any]] = []
    _chooser: Callable[[Any], Any] | None = None
    """A function of the context that gives all its tools."""
    # These defaults are for one that was opened from stored state, and so never constructed.
    _is_local = True
    """Whether its attributes point at the conversation's own toolsets, and not at templates."""
    _serial = -1
    _given: list[Any]
    _call: partial[Any]
    _lists_given: list[tuple[Any, Any]]
    """Each list, dict or set among the arguments, with a copy, as the constructor may change it."""

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        holder = super().__new__(cls)
        holder._serial, holder._is_local, holder._given = next_serial(), False, list(cls._listed)
        holder._call, holder._lists_given = partial(cls, *args, **kwargs), []
        if (args or kwargs) and (copy := private_copy.get()):
            holder._call = copy(holder._call)
        else:
            given = (*args, *kwargs.values())
            holder._lists_given = [(e, e.copy()) for e in given if type(e) in (list, dict, set)]
        copy_class_members(holder)
        return holder

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        note_app_module(cls.__module__)
        cls._take_declared_tools()
        for name, each in list(vars(cls).items()):  # Those with a decorator above @function_tool.
            if type(each) is classmethod and isinstance(tool := each.__func__, Tool):
                setattr(cls, name, tool._with_function(MethodType(tool.function, cls)))
            elif inspect.isfunction(each) and wrapped_tool(each):
                setattr(cls, name, outer := Tool(each))
                outer.__set_name__(cls, name)
        cls._methods = {
            name: method
            for name, each in class_members(cls).items()
            if isinstance(method := each.__func__ if type(each) is staticmethod else each, Tool)
        }
        cls._transient = _BOOKKEEPING.union(cls._methods)

    @classmethod
    def _take_declared_tools(cls) -> None:
        """Read a `tools` list, method or property, which overrides that of a parent class."""
        agent_or_toolset = next(each for each in cls.__mro__ if ToolHolder in each.__bases__)
        default = vars(agent_or_toolset)["tools"]
        if (declared := inspect.getattr_static(cls, "tools")) is default:
            return
        cls._chooser = None
        if isinstance(declared, property | cached_property):
            if issubclass(cls, HandoffTarget):  # A toolset's property is read at each step anyway.
                getter: Any = declared.fget if isinstance(declared, property) else declared.func
                cls._chooser = wraps(getter)(lambda self, ctx: self.tools)  # type: ignore[assignment]
            return
        if isinstance(declared, list | tuple):
            cls._listed = list(declared)
        elif inspect.isfunction(declared) or type(declared) is staticmethod:
            check_chooser(getattr(declared, "__func__", declared))
            names = list(inspect.signature(declared).parameters)
            if names in ([], ["self"]):
                raise DefinitionError(f"{cls.__name__}.tools takes the context: tools(self, ctx).")
            cls._chooser = declared if len(names) > 1 else staticmethod(declared)
        else:
            raise wrong_value(f"{cls.__name__}.tools", declared, "a list or a function")
        cls.tools = default  # type: ignore[attr-defined]

    def _give(self, tools: Any) -> None:
        if type(tools) in (str, dict) and tools:
            raise wrong_value("tools=", tools, "a list or a function")
        if is_chooser(tools):
            check_chooser(tools)
            self._chooser = tools
        else:
            is_one = callable(tools) or not isinstance(tools, Iterable)
            self._given += [tools] if is_one else tools

    def _choosable(self) -> list[Any]:
        """The tools and toolsets that its chooser names. A plain function there may be a helper."""
        named = leaves(named_in(self._chooser), SEARCH_DEPTH) if self._chooser else ()
        found = [each for each in named if isinstance(each, Tool | ToolHolder)]
        return [each for each in found if each is not self and not isinstance(each, HandoffTarget)]

    def _own_tools(self) -> list[Any]:
        return [*self._given, *(getattr(self, name) for name in self._methods)]

    def _held(self) -> Iterator[Any]:
        """Its given tools and its attributes, with their containers opened."""
        return leaves([*attributes_of(self).values(), *self._choosable()], SEARCH_DEPTH)


def leaves(values: Iterable[Any], depth: int) -> Iterator[Any]:
    """The values, with their containers opened to that depth."""
    for value in values:
        if type(value) not in CONTAINERS:
            yield value
        elif depth:
            yield from leaves(list(value.values() if type(value) is dict else value), depth - 1)


def holder_of(value: Any) -> ToolHolder | None:
    """The agent or toolset that a value is, or that it is a bound method or tool of."""
    value = value.function if type(value) is Tool else value
    value = value.__self__ if type(value) is MethodType else value
    return value if isinstance(value, ToolHolder) else None
