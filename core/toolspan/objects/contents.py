"""What an object holds, and whether that makes it data. Nothing here runs a user's code."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from random import Random
from types import FunctionType, ModuleType
from typing import Any

from toolspan.objects.classes import (
    IMMUTABLE_BASES,
    METHODS,
    Kind,
    is_holder,
    is_library,
    layout_of,
)
from toolspan.objects.secrets import (
    contains_secret,
    is_config_class,
    is_or_contains_secret,
    is_secret_variable,
)

FIELDS_SET = "$set"
"""The attribute that lists the fields that a pydantic model was given, if not all."""

_OPAQUE = (Kind.LIVE, Kind.VALUE)
_SETTINGS_DEPTH = 8
# How many nested objects to inspect for a lock, a socket or a secret. More would be quadratic.
_MAX_INSPECTED = 50


def attributes_of(value: Any, *, cached: bool = True) -> dict[str, Any]:
    """A new dict of an object's attributes and slots, without the clients that it has cached."""
    layout = layout_of(type(value))
    own = object.__getattribute__(value, "__dict__") if layout.has_dict else {}
    attributes = {"__dict__": value} if own is value else dict(own)
    if layout.is_model:
        if extra := value.__pydantic_extra__:
            attributes |= extra
        if len(given := value.__pydantic_fields_set__) < len(attributes):
            attributes[FIELDS_SET] = "\n".join(sorted(given))
        if private := value.__pydantic_private__:
            attributes |= private
    elif type(value) is Random:
        return {"state": value.getstate()}
    for name in layout.slots:
        with suppress(AttributeError, ValueError):  # A slot or a cell may be empty.
            attributes[name] = object.__getattribute__(value, name)
    for name in layout.transient:
        attributes.pop(name, None)
    for name in layout.cached:
        if name in attributes and (not cached or must_be_made_again(attributes[name], value)):
            del attributes[name]
    return attributes


def items_of(value: Any) -> list[Any]:
    """A new list of a container's items. A mapping gives its keys and values in turn."""
    base = layout_of(type(value)).base
    if base is None:
        return []
    if issubclass(base, dict):
        return list(chain.from_iterable(list(base.items(value))))
    if base in METHODS:
        return [value.__self__, _attribute_name(value)]
    if base is partial:
        return [value.func, value.args, value.keywords]
    if base in (str, int, float):
        return [str.__str__(value) if base is str else base.__pos__(value)]
    # No Python code runs between making the iterator and using it up, so no thread can intrude.
    return list(chain.from_iterable(map(base.__iter__, [value])))


def is_value(value: Any) -> bool:
    """Whether it is immutable and holds no other object, as text, a number or a date."""
    return layout_of(type(value)).kind is Kind.VALUE


def _attribute_name(method: Any) -> str:
    """Python keeps a method such as `__done` under a name that includes its class."""
    *outer, name = method.__qualname__.split(".")
    if outer and name.startswith("__") and not name.endswith("__"):
        return f"_{outer[-1].lstrip('_')}{name}"
    return str(method.__name__)


def is_live(value: Any) -> bool:
    """Whether an object can be neither copied nor stored, such as a lock or a client."""
    kind = layout_of(type(value)).kind
    if kind is Kind.LIBRARY:
        return _is_live_library_object(value)
    if type(value) in METHODS:  # It is stored as its object and its name.
        owner = value.__self__
        return (
            isinstance(owner, ModuleType) or getattr(owner, _attribute_name(value), None) != value
        )
    return kind is Kind.LIVE


def _is_live_library_object(value: Any) -> bool:
    """A library's object is live if it holds a secret, a callable or a live object, or is empty.

    The secret matters because a client may not have connected yet. An empty object is a sentinel.
    """
    layout, attributes = layout_of(type(value)), attributes_of(value, cached=False)
    if layout.fields is None:
        is_sentinel = not (attributes or layout.base)
        parts = (each for each in _inspected(value) if layout_of(type(each)).kind not in _OPAQUE)
        if is_sentinel or any(contains_secret(entries_of(each)) for each in parts):
            return True
    elif "api_key" in attributes and is_library(type(value).__module__):
        return True
    return any(
        callable(each) or layout_of(type(each)).kind is Kind.LIVE for each in _inspected(value)
    )


def must_be_made_again(value: Any, owner: Any) -> bool:
    """Whether a value that the owner has cached must be made again, as it cannot be stored."""
    return any(is_live(each) or is_object_with_secret(each) for each in _inspected(value, owner))


def is_object_with_secret(value: Any) -> bool:
    """Whether it is the app's object and has a secret. A dict or a record is data even so."""
    layout = layout_of(type(value))
    if layout.kind is not Kind.OBJECT or layout.fields is not None:
        return False
    return any(is_or_contains_secret(*each) for each in attributes_of(value, cached=False).items())


def _inspected(value: Any, besides: Any = None) -> Iterator[Any]:
    """The object and the first few objects in it, without any that are only cached."""
    found = {id(besides): besides, id(value): value}
    for each in (waiting := [value]):
        yield each
        if len(waiting) < _MAX_INSPECTED and layout_of(type(each)).kind not in _OPAQUE:
            for child in (
                *attributes_of(each, cached=False).values(),
                *items_of(each)[:_MAX_INSPECTED],
            ):
                if not is_value(child) and id(child) not in found:
                    waiting.append(found.setdefault(id(child), child))


def reachable(value: Any) -> Iterator[Any]:
    """The object and all the objects in it, but not what is inside the live ones."""
    seen, waiting = {id(value)}, [value]
    for each in waiting:
        yield each
        if layout_of(type(each)).kind not in _OPAQUE:
            for child in (*attributes_of(each).values(), *items_of(each)):
                if id(child) not in seen:
                    seen.add(id(child))
                    waiting.append(child)


def holds_live(value: Any) -> bool:
    """Whether there is a live object in it, at any depth. Functions and classes do not count."""
    parts = (each for each in reachable(value) if not issubclass(type(each), type | FunctionType))
    return any(map(is_live, parts))


def is_frozen(cls: Any) -> bool:
    """Whether it is a dataclass or a model whose fields cannot be set."""
    if options := getattr(cls, "__dataclass_params__", None):
        return bool(options.frozen)
    return layout_of(cls).is_model and bool(cls.model_config.get("frozen"))


def is_mutable(value: Any) -> bool:
    """Whether there is data in it that can be changed, at any depth."""
    parts = (each for each in reachable(value) if not (is_value(each) or is_live(each)))
    classes = map(type, parts)
    return not all(layout_of(cls).base in IMMUTABLE_BASES or is_frozen(cls) for cls in classes)


def is_only_data(value: Any) -> bool:
    """Whether there is no live object, agent or toolset in it, at any depth."""
    return not any(is_live(each) or is_holder(each) for each in reachable(value))


def entries_of(value: Any) -> dict[Any, Any]:
    """A dict's entries, or any other object's attributes."""
    return dict(value) if type(value) is dict else attributes_of(value, cached=False)


def named_keys(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """The secrets that a variable holds, as its text or in its settings, each with a name."""
    if is_secret_variable(name, value):
        yield name, value
    elif is_config_class(type(value)):
        for key, each in attributes_of(value, cached=False).items():
            if name.count(".") < _SETTINGS_DEPTH:
                yield from named_keys(f"{name}.{key}", each)


def same(one: Any, other: Any, visited: dict[int, Any] | None = None) -> bool:
    """Whether they are equal, have the same types, and share their inner objects in the same way.

    `visited` collects the objects inside `one`.
    """
    visited = {} if visited is None else visited
    waiting, compared, taken = [(one, other)], set(), set()
    for mine, theirs in waiting:
        if mine is theirs:
            continue
        if type(mine) is not type(theirs):
            return False
        if is_value(mine):
            if mine != theirs:
                return False
        elif (id(mine), id(theirs)) not in compared:
            if (id(mine) in visited or id(theirs) in taken) and not isinstance(mine, tuple):
                return False  # One object on this side stands where the other side has two.
            visited[id(mine)] = mine
            compared.add((id(mine), id(theirs)))
            taken.add(id(theirs))
            if (pairs := _paired(mine, theirs)) is None:
                return False
            waiting += pairs
    return True


def _paired(one: Any, other: Any) -> list[tuple[Any, Any]] | None:
    if type(one) is FunctionType:
        is_same = one.__code__ is other.__code__ and one.__closure__ is None
        return [(attributes_of(one), attributes_of(other))] if is_same else None
    if is_live(one):
        return None
    if type(one) in (set, frozenset):
        return [] if one == other and all(map(is_value, one)) else None
    mine, theirs = attributes_of(one), attributes_of(other)
    items, other_items = items_of(one), items_of(other)
    if mine.keys() != theirs.keys() or len(items) != len(other_items):
        return None
    return [*((mine[name], theirs[name]) for name in mine), *zip(items, other_items, strict=True)]


def is_importable(value: Any) -> bool:
    """Whether it is a class or a function that any process can find by its module and name."""
    if not issubclass(type(value), type | FunctionType):
        return False
    found: Any = sys.modules.get(value.__module__)
    for part in value.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is value
