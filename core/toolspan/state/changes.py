"""What tools have changed in an object that each request makes anew."""

import enum
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from toolspan.objects.classes import METHODS, Kind, layout_of
from toolspan.objects.contents import (
    attributes_of,
    is_live,
    is_only_data,
    is_value,
    items_of,
    same,
)
from toolspan.objects.copying import Copier
from toolspan.objects.live_data import (
    auth_headers_of,
    buffer_fingerprint,
    cookies_or_write_count,
    data_attributes,
    is_client,
    is_plumbing,
    names_in_own_code,
    storable_attributes,
)
from toolspan.objects.paths import Path, children
from toolspan.objects.secrets import is_or_contains_secret, text_looks_like_key

IsShared = Callable[[Any], bool]

_MAX_PARTS = 200
_LIBRARY_DEPTH = 3  # An SDK has an HTTP client, whose cookies have a jar.
_MEMORY = "cookies or rows"  # The name of a fingerprint, which users read in the error.


class Original:
    """Remembers an object as it was made, to tell later what has changed in it.

    Attributes:
        always_stored: The attributes that may be different when it is next made.
    """

    def __init__(self, value: Any, is_shared: IsShared) -> None:
        self._is_shared, self.always_stored = is_shared, set[str]()
        copy = Copier(lambda each: each if is_shared(each) else None).copy
        attributes = storable_attributes(value)
        self._attributes, self._fingerprints = (
            copy(attributes),
            copy(self._fingerprints_of(value, attributes)),
        )

    def differences(self, attributes: dict[str, Any]) -> set[str]:
        """The names of the attributes whose values differ from the original's."""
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
        secrets = {
            name for name, each in attributes.items() if _is_clients_secret(value, name, each)
        }
        parts = (part for _, part, _ in parts_of(value, self._is_shared))
        # With no client inside, an attribute such as `booking_token` is ordinary data, so store it.
        if secrets and not any(map(is_client, parts)):
            secrets -= changed | self.always_stored
        lost = changed & secrets | self._attributes.keys() - attributes_of(value).keys()
        for path, fingerprints in self._fingerprints_of(value, attributes).items():
            lost.update(self._changed_fingerprints(path, fingerprints))
        stored = (changed | self.always_stored) - secrets
        return {name: each for name, each in attributes.items() if name in stored}, sorted(lost)

    def _changed_fingerprints(self, path: Path, fingerprints: dict[str, Any]) -> Iterator[str]:
        first = self._fingerprints.get(path)
        if first is None and _MEMORY in fingerprints:  # A client that was made on first use.
            first = fingerprints | {_MEMORY: type(fingerprints[_MEMORY])()}
        first = (first or {}) if path else self._attributes | (first or {})
        for name, fingerprint in fingerprints.items():
            is_file = name == _MEMORY and first.get(name) is None
            if not (is_file or same(fingerprint, first.get(name))):
                yield name if name == _MEMORY else ("".join(path) + f".{name}").lstrip(".")

    def _fingerprints_of(self, root: Any, stored: dict[str, Any]) -> dict[Path, dict[str, Any]]:
        """For each part of the root, values that change when its data does."""
        found: dict[Path, dict[str, Any]] = {}
        for path, value, depth in parts_of(root, self._is_shared):
            found[path] = fingerprints = {} if depth else _data_of(value)
            if depth or is_live(value):
                fingerprints |= {
                    "headers": auth_headers_of(value),
                    _MEMORY: cookies_or_write_count(value),
                }
        found[()] = {
            name: fingerprint for name, fingerprint in found[()].items() if name not in stored
        }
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
            should_descend = (
                layout_of(type(child)).base is None if depth else not is_only_data(child)
            )
            if should_descend:
                seen.add(id(child))
                waiting.append(((*path, step), child, depth))


def _data_of(value: Any) -> dict[str, Any]:
    data = data_attributes(value)
    if not is_live(value):
        items = list(value.items()) if isinstance(value, dict) else items_of(value)
        return data | {"items": list(filter(is_only_data, items)) or None}
    data = {name: each for name, each in data.items() if not _is_status(value, name, each)}
    return data | {"contents": buffer_fingerprint(value)}


def _is_status(client: Any, name: str, value: Any) -> bool:
    """Whether an attribute only describes a client's connection, so that a change is no loss.

    Such are bools, enums, floats, None, and private text or library objects.
    """
    is_text = type(value) is str and not _is_clients_secret(client, name, value)
    is_library_object = layout_of(type(value)).kind is Kind.LIBRARY
    is_private = name.startswith("_") and (is_text or is_library_object)
    return is_private or isinstance(value, bool | enum.Enum | float | None)


def _is_clients_secret(owner: Any, name: str, value: Any) -> bool:
    """Whether it is a secret by its name, or is a library's private text that looks like a key."""
    cls: Any = type(owner)
    is_private = name.startswith("_") and name not in names_in_own_code(cls)
    return is_or_contains_secret(name, value) or (is_private and text_looks_like_key(value))
