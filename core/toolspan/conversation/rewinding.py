"""A constructor that runs again finds its arguments as they were, and its writes do not last.

They are put back in place, since attributes and closures must end up with the real objects.
"""

import copy
import dataclasses
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from toolspan.conversation.codec import is_mutable_data
from toolspan.tools.holder import ToolHolder


def contents_of(value: Any) -> Any:
    """A shallow copy of a container, or of an object's attributes as a dict."""
    if isinstance(value, dict | list | set | deque):
        return copy.copy(value)
    names = [each.name for each in dataclasses.fields(value)] if _has_slots(value) else []
    slots = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return slots | getattr(value, "__dict__", {})


def _has_slots(value: Any) -> bool:
    return hasattr(value, "__slots__") and dataclasses.is_dataclass(value)


def to_remember(value: Any) -> Any:
    """The contents without agents, or each agent would keep the one before it in the state."""
    contents = contents_of(value)
    if not isinstance(contents, dict):
        return contents
    return {key: item for key, item in contents.items() if not isinstance(item, ToolHolder)}


@contextmanager
def rewound(pairs: Iterable[tuple[Any, Any]], shared: Container[int]) -> Iterator[None]:
    """Give each value its earlier contents for a while. What has a `shared` id is not touched."""
    with ExitStack() as undo:
        for value, earlier in pairs:
            if earlier is not None:
                _rewind(value, earlier, shared, undo)
        yield


def _rewind(value: Any, earlier: Any, shared: Container[int], undo: ExitStack) -> None:
    now = contents_of(value)
    undo.callback(_fill, value, now)
    if isinstance(now, dict):
        for key, item in now.items():
            if isinstance(item, ToolHolder):
                earlier.setdefault(key, item)
            elif type(earlier.get(key)) is type(item) and can_change(item, shared):
                _rewind(item, contents_of(earlier[key]), shared, undo)
                earlier[key] = item
    _fill(value, earlier)


def can_change(value: Any, shared: Container[int]) -> bool:
    """Whether it is a conversation's own mutable data."""
    return is_mutable_data(value) and not (isinstance(value, ToolHolder) or id(value) in shared)


def _fill(value: Any, contents: Any) -> None:
    if isinstance(value, dict | set):
        value.clear()
        value.update(contents)
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(contents)
    else:
        for name, item in contents.items():
            object.__setattr__(value, name, item)
