"""The way from one object to another, in steps that mean the same in another process."""

from collections.abc import Callable, Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from toolspan.objects.classes import Kind, is_holder, layout_of
from toolspan.objects.contents import (
    attributes_of,
    is_live,
    is_object_with_secret,
    is_value,
    items_of,
)
from toolspan.objects.labels import counterpart, labelled

Path = tuple[str, ...]

_MAX_SEARCHED = 10_000


class Finder:
    """Follows paths from what a constructor has made."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._children: dict[Path, dict[str, Any]] = {}

    def find(self, path: Path) -> Any:
        value = self._root
        for index, step in enumerate(path):
            if (here := path[:index]) not in self._children:
                self._children[here] = children(value)
            found = self._children[here]
            value = found.get(counterpart(step, found) or "")
        return value


def children(value: Any) -> dict[str, Any]:
    """The objects directly in an object, live or not, by the step that leads to each."""
    if issubclass(type(value), type | ModuleType):  # isinstance would wake a lazy proxy.
        return {}
    found = {f".{name}": each for name, each in attributes_of(value).items()}
    if type(value) is FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        found |= {f".{name}": each for name, each in (*vars(value).items(), *cells)}
    if issubclass(type(value), dict):
        for index, (key, item) in enumerate(list(dict.items(value))):
            step = f"[{key!r}]" if is_value(key) else f"[{index}]"
            found |= {f"{step}.key": key, step: item}
    else:
        found |= labelled(items_of(value))
    return {step: each for step, each in found.items() if not is_value(each)}


def paths_in(
    root: Any, skip: Callable[[Any], bool] = lambda _: False
) -> Iterator[tuple[Path, Any]]:
    """Each object in the root with the shortest path to it. Live objects are not opened."""
    seen, waiting = {id(root)}, [(Path(), root)]
    for path, value in waiting:
        yield path, value
        if not is_live(value):
            for step, child in children(value).items():
                if id(child) not in seen and not skip(child):
                    seen.add(id(child))
                    waiting.append(((*path, step), child))


def services_in(
    name: str, root: Any, is_service: Callable[[Any], bool]
) -> Iterator[tuple[str, Any]]:
    """The live objects in something shared, and the app's objects that pass the test, by name."""
    for path, each in islice(paths_in(root, skip=is_holder), _MAX_SEARCHED):
        # A list index makes a poor name, since it may mean another object after a deploy.
        is_row = any(step[1:-1].isdigit() for step in path)
        if is_live(each) or (not is_row and is_service(each)):
            yield name + "".join(path), each


def wraps_a_client(value: Any) -> bool:
    """Whether it is the app's object, and one of its attributes is a live object or a secret."""
    parts = attributes_of(value).values() if layout_of(type(value)).kind is Kind.OBJECT else ()
    return any(is_live(each) and not callable(each) for each in parts) or is_object_with_secret(
        value
    )
