"""Short texts that tell whether two calls have the same arguments, in any process."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel


def leaves(value: Any, path: str = "") -> Iterator[str]:
    """Each value inside, with its place. A secret's own value counts, not its mask."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    if isinstance(value, set | frozenset):
        value = sorted(digest(leaves(item)) for item in value)
    if isinstance(value, Mapping | list | tuple) and value:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}[{key!r}]")
    elif repr(value) == object.__repr__(value) and hasattr(value, "__dict__"):
        yield f"{path}={vars(value)!r}"  # Its own text is only its address.
    else:
        yield f"{path}={value!r}"


def digest(*groups: Iterable[str]) -> str:
    """The same for the same groups of leaves, whatever the order within each."""
    return hashlib.sha256(ascii(list(map(sorted, groups))).encode()).hexdigest()[:32]
