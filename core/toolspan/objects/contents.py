"""What an object holds, and whether that makes it data. Nothing here runs a user's code."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from random import Random
from types import FunctionType, ModuleType
from typing import Any

from toolspan.objects.classes import METHODS, Kind, is_holder, layout_of

FIELDS_SET = "$set"
"""The attribute that lists the fields that a pydantic model was given, if not all."""

_SECRET_NAME = re.compile(
    r"(?i)api.?key|secret|passw|credential|authorization|token$|dsn$|^_*key$|(access|private)_key"
)
_URL_WITH_PASSWORD = re.compile(r"[\w+]{1,32}://[^/@:\s]*:[^/@\s]+@")


def attributes_of(value: Any) -> dict[str, Any]:
    """A new dict of an object's attributes and slots, without the clients that it has cached."""
    cls = type(value)
    layout = layout_of(cls)
    has_dict = cls.__dictoffset__ and cls is not FunctionType
    attributes = dict(object.__getattribute__(value, "__dict__")) if has_dict else {}
    if layout.is_model:
        if extra := value.__pydantic_extra__:
            attributes |= extra
        if len(given := value.__pydantic_fields_set__) < len(attributes):
            attributes[FIELDS_SET] = "\n".join(sorted(given))
        if private := value.__pydantic_private__:
            attributes |= private
    elif cls is Random:
        return {"state": value.getstate()}
    for name in layout.slots:
        with suppress(AttributeError, ValueError):  # A slot or a cell may be empty.
            attributes[name] = object.__getattribute__(value, name)
    for name in layout.transient:
        attributes.pop(name, None)
    for name in layout.cached:
        if holds_client(attributes.get(name), besides=value):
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
        return [value.__self__, value.__name__]
    if base is partial:
        return [value.func, value.args, value.keywords]
    if base in (str, int, float):
        return [str.__str__(value) if base is str else base.__pos__(value)]
    return list(base.__iter__(value))


def is_value(value: Any) -> bool:
    return layout_of(type(value)).kind is Kind.VALUE


def is_live(value: Any) -> bool:
    """Whether an object can be neither copied nor stored, such as a lock or a client."""
    kind = layout_of(type(value)).kind
    if kind is Kind.LIBRARY:
        return _is_client(value)
    if type(value) in METHODS:  # It is stored as its object and its name.
        owner = value.__self__
        return isinstance(owner, ModuleType) or getattr(owner, value.__name__, None) != value
    return kind is Kind.LIVE


def _is_client(value: Any) -> bool:
    """A library's client may not have connected yet, and then only its secret gives it away."""
    if layout_of(type(value)).fields is None:
        is_sentinel = not (attributes_of(value) or layout_of(type(value)).base)
        if is_sentinel or any(map(has_secret, reachable(value))):
            return True
    elif "api_key" in attributes_of(value):
        return True
    return any(
        callable(each) or layout_of(type(each)).kind is Kind.LIVE for each in reachable(value)
    )


def reachable(value: Any, besides: Any = None) -> Iterator[Any]:
    """The object and all the objects in it, but not what is inside the live ones."""
    seen, waiting = {id(value), id(besides)}, [value]
    for each in waiting:
        yield each
        if layout_of(type(each)).kind not in (Kind.LIVE, Kind.VALUE):
            for child in (*attributes_of(each).values(), *items_of(each)):
                if id(child) not in seen:
                    seen.add(id(child))
                    waiting.append(child)


def holds_live(value: Any) -> bool:
    """Whether there is a live object in it, at any depth."""
    return any(map(is_live, reachable(value)))


def holds_client(value: Any, besides: Any = None) -> bool:
    """Whether there is a live object or a secret in it, at any depth."""
    return any(is_live(each) or has_secret(each) for each in reachable(value, besides))


def is_secret(name: object, value: Any) -> bool:
    """Whether a name and its value look like a key, a password or a URL with one."""
    if type(value) not in (str, bytes) or not value:
        return False
    return bool(_SECRET_NAME.search(str(name)) or _URL_WITH_PASSWORD.match(str(value)))


def has_secret(value: Any) -> bool:
    """Whether one of its own attributes or entries is a secret."""
    if layout_of(type(value)).kind in (Kind.LIVE, Kind.VALUE):
        return False
    entries = dict(value) if type(value) is dict else attributes_of(value)
    return any(is_secret(name, each) for name, each in entries.items())


def children(value: Any) -> dict[str, Any]:
    """The objects directly in an object, live or not, by the step that leads to each."""
    if isinstance(value, type | ModuleType):
        return {}
    found = {f".{name}": each for name, each in attributes_of(value).items()}
    if type(value) is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        found |= {f".{name}": each for name, each in (*vars(value).items(), *cells)}
    if isinstance(value, dict):
        for index, (key, item) in enumerate(list(dict.items(value))):
            step = f"[{key!r}]" if is_value(key) else f"[{index}]"
            found |= {f"{step}.key": key, step: item}
    else:
        found |= labelled(items_of(value))
    return {step: each for step, each in found.items() if not is_value(each)}


def labelled(items: list[Any]) -> dict[str, Any]:
    """Items by their place. Tools go by name, so that adding one does not move the others."""
    found: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for index, item in enumerate(items):
        label = str(index)
        if type(item) is FunctionType or type(item) in METHODS:
            label = item.__name__
        elif is_holder(item):
            label = type(item).__name__
        elif callable(item) or (layout_of(type(item)).is_model and is_live(item)):
            own = getattr(item, "__dict__", {})
            name = own.get("name") or own.get("__name__")
            label = name if type(name) is str else label
        found[f"[{label}{'+' * counts[label]}]"] = item
        counts[label] += 1
    return found


def same(one: Any, other: Any, visited: dict[int, Any] | None = None) -> bool:
    """Equal and of the same types throughout. `visited` collects the objects inside `one`."""
    visited = {} if visited is None else visited
    waiting = [(one, other)]
    for mine, theirs in waiting:
        if mine is theirs:
            continue
        if type(mine) is not type(theirs):
            return False
        if is_value(mine):
            if mine != theirs:
                return False
        elif id(mine) not in visited:
            visited[id(mine)] = mine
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
