"""Deep copies of data that share the live objects in it."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, FunctionType, MethodType
from typing import Any

from toolspan.objects.building import Builder
from toolspan.objects.classes import IMMUTABLE_BASES, Kind, class_members, is_holder, layout_of
from toolspan.objects.contents import attributes_of, is_live, is_mutable, is_value, items_of
from toolspan.objects.paths import paths_in
from toolspan.objects.scalars import JSON_SCALARS

_WRAPPER_DEPTH = 8


class Copier(Builder):
    """Makes deep copies. An object that it reaches twice is copied once.

    `substitute` gives what to use in place of a copy of an object, or None to copy it.
    """

    def __init__(self, substitute: Callable[[Any], Any]) -> None:
        super().__init__()
        self._substitute = substitute
        self._copies: dict[int, tuple[Any, Any]] = {}

    def copy(self, value: Any) -> Any:
        own = self._begin(value)
        self.finish()
        return own

    def pair(self, original: Any, own: Any) -> None:
        """Use `own` as the copy of `original`."""
        self._copies[id(original)] = (original, own)  # The original is kept, so its id stays taken.

    def _begin(self, value: Any) -> Any:
        cls = type(value)
        if cls in JSON_SCALARS or is_value(value):
            return value
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if (own := self._substitute(value)) is not None:
            return own
        if is_live(value):
            return value
        is_immutable = layout_of(cls).base in IMMUTABLE_BASES
        own = self.allocate(cls, list(map(self._begin, items_of(value))) if is_immutable else ())
        self.pair(value, own)
        self.waiting.append(partial(self._copy_contents, value, own, is_immutable))
        return own

    def _copy_contents(self, value: Any, own: Any, is_immutable: bool) -> None:
        begin = self._begin
        if type(value) is dict and JSON_SCALARS.issuperset(map(type, own_items := dict(value))):
            own.update({key: begin(item) for key, item in own_items.items()})
        else:
            attributes = {name: begin(each) for name, each in attributes_of(value).items()}
            self.fill(own, attributes, () if is_immutable else list(map(begin, items_of(value))))


def _class_body(cls: Any) -> dict[str, Any]:
    """A class's attributes, with the defaults of its fields, which it may keep elsewhere."""
    if layout_of(cls).is_model:
        return {name: field.default for name, field in cls.model_fields.items()}
    members = class_members(cls) if layout_of(cls).has_dict else {}
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        members[field.name] = field.default
    return members


def own_members(cls: type) -> dict[str, Any]:
    """What is in a class body and is not marked as shared."""
    hints = {k: v for base in cls.__mro__[::-1] for k, v in inspect.get_annotations(base).items()}
    return {
        name: each
        for name, each in _class_body(cls).items()
        if not (name.isupper() or name.startswith("__") or "ClassVar" in str(hints.get(name)))
        and not hasattr(type(each), "__get__")
    }


@lru_cache(maxsize=4096)
def mutable_members(cls: type) -> dict[str, Any]:
    """Those of its own members that each instance needs a copy of."""
    return {name: each for name, each in own_members(cls).items() if is_mutable(each)}


def copy_class_members(value: Any) -> None:
    """Give an instance its own copy of what is mutable in its class body, as pydantic does.

    A toolset there only becomes an attribute, to be swapped for the conversation's own later.
    """
    cls: Any = type(value)
    if members := mutable_members(cls):
        copier, own = Copier(lambda each: each if is_holder(each) else None), attributes_of(value)
        for name, first in members.items():
            shared = first if name in (layout_of(cls).fields or ()) else getattr(cls, name)
            if own.get(name, shared) is shared:
                object.__setattr__(value, name, copier.copy(shared))


def has_class_members(value: Any) -> bool:
    """Whether it is an object of the app's that needs `copy_class_members`."""
    cls: Any = type(value)
    layout = layout_of(cls)
    return layout.kind is Kind.OBJECT and layout.base is not tuple and bool(mutable_members(cls))


def copy_class_members_within(root: Any, is_shared: Callable[[Any], bool]) -> None:
    """Call `copy_class_members` on the root and its parts, but not other agents or toolsets."""
    for _, each in paths_in(root, skip=lambda each: is_shared(each) or is_holder(each)):
        if has_class_members(each):  # Its contents are listed after this, so copies count too.
            copy_class_members(each)


def rebound(function: Any, old: Any, new: Any, depth: int = _WRAPPER_DEPTH) -> Any:
    """A callable that works on `new` where this one works on `old`, through any wrappers."""

    def inner(each: Any) -> Any:
        return rebound(each, old, new, depth - 1)

    if function is old:
        return new
    if not depth or not callable(function) or isinstance(function, type):
        return function
    if type(function) is MethodType:
        return MethodType(function.__func__, new) if function.__self__ is old else function
    if type(function) is partial:
        keywords = {name: inner(each) for name, each in function.keywords.items()}
        return partial(inner(function.func), *map(inner, function.args), **keywords)
    if type(function) is FunctionType:
        return _with_cells(function, inner)
    if not any(each is old for each in getattr(function, "__dict__", {}).values()):
        return function
    own = copy.copy(function)
    vars(own).update({name: new for name, each in vars(function).items() if each is old})
    return own


def _with_cells(function: FunctionType, change: Callable[[Any], Any]) -> FunctionType:
    cells = list(function.__closure__ or ())
    for index, cell in enumerate(cells):
        with suppress(ValueError):  # The cell is empty.
            if (contents := change(cell.cell_contents)) is not cell.cell_contents:
                cells[index] = CellType(contents)
    if all(new is old for new, old in zip(cells, function.__closure__ or (), strict=True)):
        return function
    code, defaults = function.__code__, function.__defaults__
    own = FunctionType(code, function.__globals__, function.__name__, defaults, tuple(cells))
    own.__kwdefaults__ = function.__kwdefaults__
    vars(own).update(vars(function))
    return own
