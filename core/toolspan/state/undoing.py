"""A constructor that runs again gets the real userdata, but its writes to it must not last."""

import copy
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from toolspan.state.classes import attributes_of
from toolspan.state.codec import is_data
from toolspan.tools.holder import ToolHolder

_SCALARS = {str, int, float, bool, type(None)}


@contextmanager
def writes_undone(values: Iterable[Any], shared: Container[int]) -> Iterator[None]:
    """Afterwards, put back in place what the values held, at every depth but in `shared` ids."""
    saved: dict[int, tuple[Any, Any]] = {}
    waiting = list(values)
    for value in waiting:
        if not (id(value) in saved or id(value) in shared or isinstance(value, ToolHolder)):
            saved[id(value)] = (value, contents := _contents(value))
            items = contents.values() if isinstance(contents, dict) else contents
            waiting += [each for each in items if type(each) not in _SCALARS and is_data(each)]
    try:
        yield
    finally:
        for value, contents in saved.values():
            _fill(value, contents)


def _contents(value: Any) -> Any:
    is_container = isinstance(value, dict | list | set | deque | tuple)
    return copy.copy(value) if is_container else attributes_of(value)


def _fill(value: Any, contents: Any) -> None:
    if isinstance(value, dict | set):
        value.clear()
        value.update(contents)
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(contents)
    elif isinstance(contents, dict):
        for name, item in contents.items():
            if getattr(value, name, ...) is not item:
                object.__setattr__(value, name, item)
