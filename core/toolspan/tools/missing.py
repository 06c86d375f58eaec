"""The missing values of pandas and NumPy, as None. Neither library is imported."""

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Sized
from typing import Any

from pydantic import BaseModel


def is_missing(value: Any) -> bool:
    """Whether this is pandas' `NA` or `NaT`."""
    kind = type(value)
    return kind.__name__ in ("NAType", "NaTType") and kind.__module__.startswith("pandas")


def cells(data: Any) -> Any:
    """What was read from a frame or an array, where NaN too means that a value is missing."""
    if isinstance(data, dict):
        return {_key(cells(key)): cells(each) for key, each in data.items()}
    if isinstance(data, list | tuple):
        return [cells(each) for each in data]
    return None if is_missing(data) or (isinstance(data, float) and math.isnan(data)) else data


def without_missing(value: Any) -> Any:
    """A copy of a result that has failed to be written once, with None for `NA` and `NaT`."""
    if is_missing(value):
        return None
    if isinstance(value, dict):
        return {_key(without_missing(key)): without_missing(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [without_missing(each) for each in value]
    if isinstance(value, BaseModel):
        return _record(value, vars(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _record(value, [field.name for field in dataclasses.fields(value)])
    if isinstance(value, Iterable) and not isinstance(value, Sized):
        raise TypeError(f"A {type(value).__qualname__} cannot be read a second time.")
    return value


def _record(record: Any, names: Iterable[str]) -> Any:
    """It keeps its class, so that the fields which the class hides stay hidden."""
    changed = copy.copy(record)
    for name in names:
        held = getattr(record, name)
        mended = without_missing(held)
        is_other_container = type(held) in (tuple, set, frozenset, deque)
        object.__setattr__(changed, name, type(held)(mended) if is_other_container else mended)
    return changed


def _key(key: Any) -> Any:
    return "null" if key is None else tuple(map(_key, key)) if isinstance(key, list) else key
