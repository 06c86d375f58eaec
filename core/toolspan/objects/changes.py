"""What tools have changed in an object that each request makes anew."""

import enum
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from toolspan.objects.classes import METHODS, Kind, layout_of
from toolspan.objects.contents import (
    attributes_of,
    holds_secret,
    is_live,
    is_only_data,
    is_value,
    items_of,
    same,
)
from toolspan.objects.copying import Copier
from toolspan.objects.live_data import (
    contents_of,
    data_attributes,
    is_client,
    is_plumbing,
    memory_of,
    names_in_own_code,
    sign_in_of,
    storable_attributes,
)
from toolspan.objects.paths import Path, children
from toolspan.objects.secrets import may_be_key
from toolspan.objects.sign_in import is_fetched_on_demand

IsShared = Callable[[Any], bool]

_MAX_PARTS = 200
_LIBRARY_DEPTH = 3  # An SDK has an HTTP client, whose cookies have a jar.
_MEMORY = "cookies or rows"


class Original:
    """An object as it was made.

    Attributes:
        always_stored: The attributes that may be different when it is next made.
    """

    def __init__(self, value: Any, is_shared: IsShared) -> None:
        self._is_shared, self.always_stored = is_shared, set[str]()
        copy = Copier(lambda each: each if is_shared(each) else None).copy
        attributes = storable_attributes(value)
        self._attributes, self._marks = copy(attributes), copy(self._marks_of(value, attributes))

    def differences(self, attributes: dict[str, Any]) -> set[str]:
        """The names of those that are not as they were."""
        return {
            k for k, each in attributes.items() if not same(each, self._attributes.get(k, self))
        }

    def changes(self, value: Any) -> tuple[dict[str, Any], list[str]]:
        """The attributes to store, and the names of the changes that cannot be stored."""
        attributes = storable_attributes(value)
        if layout_of(type(value)).kind is Kind.OBJECT:  # A list may have gained something live.
            now = attributes_of(value).items()
            attributes |= {k: v for k, v in now if k in self._attributes and not is_live(v)}
        changed = self.differences(attributes)
        secrets = {name for name, each in attributes.items() if _is_secret(value, name, each)}
        parts = (part for _, part, _ in parts_of(value, self._is_shared))
        if secrets and not any(map(is_client, parts)):  # A booking's token is not a client's.
            secrets -= changed | self.always_stored
        cls: Any = type(value)
        changed -= {name for name in secrets if is_fetched_on_demand(cls, name)}
        lost = changed & secrets | self._attributes.keys() - attributes_of(value).keys()
        for path, marks in self._marks_of(value, attributes).items():
            lost.update(self._changed_marks(path, marks))
        stored = (changed | self.always_stored) - secrets
        return {name: each for name, each in attributes.items() if name in stored}, sorted(lost)

    def _changed_marks(self, path: Path, marks: dict[str, Any]) -> Iterator[str]:
        first = self._marks.get(path)
        if first is None and _MEMORY in marks:  # A client that was made on first use.
            first = marks | {_MEMORY: type(marks[_MEMORY])()}
        first = (first or {}) if path else self._attributes | (first or {})
        for name, mark in marks.items():
            is_file = name == _MEMORY and first.get(name) is None
            if not (is_file or same(mark, first.get(name))):
                yield name if name == _MEMORY else ("".join(path) + f".{name}").lstrip(".")

    def _marks_of(self, root: Any, stored: dict[str, Any]) -> dict[Path, dict[str, Any]]:
        """For each part of the root, values that change when its data does."""
        found: dict[Path, dict[str, Any]] = {}
        for path, value, depth in parts_of(root, self._is_shared):
            found[path] = marks = {} if depth else _data_of(value)
            if depth or is_live(value):
                marks |= {"headers": sign_in_of(value), _MEMORY: memory_of(value)}
        found[()] = {name: mark for name, mark in found[()].items() if name not in stored}
        return found


def parts_of(root: Any, is_shared: IsShared) -> Iterator[tuple[Path, Any, int]]:
    """The live objects in the root and what leads to them, with their depth inside a live one."""
    seen, waiting = {id(root)}, [(Path(), root, 0)]
    for path, value, depth in islice(waiting, _MAX_PARTS):
        yield path, value, depth
        if depth == _LIBRARY_DEPTH or is_plumbing(value) or type(value) in METHODS:
            continue
        depth += bool(depth or is_live(value))
        inside = {} if depth else children(value)
        if layout_of(type(value)).has_dict:  # With the clients that it has cached.
            inside |= {f".{name}": each for name, each in vars(value).items()}
        for step, child in inside.items():
            if is_value(child) or id(child) in seen or is_shared(child):
                continue
            if layout_of(type(child)).base is None if depth else not is_only_data(child):
                seen.add(id(child))
                waiting.append(((*path, step), child, depth))


def _data_of(value: Any) -> dict[str, Any]:
    data = data_attributes(value)
    if not is_live(value):
        items = list(value.items()) if isinstance(value, dict) else items_of(value)
        return data | {"items": list(filter(is_only_data, items)) or None}
    data = {name: each for name, each in data.items() if not _is_status(value, name, each)}
    return data | {"contents": contents_of(value)}


def _is_status(client: Any, name: str, value: Any) -> bool:
    """A flag, a time, or a private word or helper in a client is only about its connection."""
    is_word = type(value) is str and not _is_secret(client, name, value)
    is_helper = layout_of(type(value)).kind is Kind.LIBRARY
    is_private = name.startswith("_") and (is_word or is_helper)
    return is_private or isinstance(value, bool | enum.Enum | float | None)


def _is_secret(owner: Any, name: str, value: Any) -> bool:
    """Text like a key counts too, where a library keeps it private."""
    cls: Any = type(owner)
    is_private = name.startswith("_") and name not in names_in_own_code(cls)
    return holds_secret(name, value) or (is_private and may_be_key(value))
