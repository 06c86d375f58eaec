"""Finds each object of a state again in a later one. Stored objects have no identity to go by."""

import heapq
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import count
from typing import Any

from toolspan.state.merging.graph import Graph, children, kind_of


def matches(earlier: Graph, later: Graph) -> dict[int, tuple[Any, Any]]:
    """By the id of each earlier node that is still there: that node, and the later one."""
    found: dict[int, tuple[Any, Any]] = {}
    taken: set[int] = set()
    order = count()
    waiting = [(0, next(order), earlier.root, later.root)]
    while waiting:
        _, _, old, new = heapq.heappop(waiting)
        if id(old) in found or id(new) in taken:
            continue
        found[id(old)] = old, new
        taken.add(id(new))
        for one, other in _in_the_same_place(old, new, earlier, later):
            if kind_of(one) and kind_of(one) == kind_of(other):
                # A reference to a shared object may have been pointed at another, so it goes last.
                is_shared = id(one) in earlier.shared or id(other) in later.shared
                doubt = 0 if earlier.fingerprint(one) == later.fingerprint(other) else 1 + is_shared
                heapq.heappush(waiting, (doubt, next(order), one, other))
    return found


def _in_the_same_place(old: Any, new: Any, earlier: Graph, later: Graph) -> Iterator[Any]:
    if isinstance(old, dict):
        yield from ((each, new[key]) for key, each in old.items() if key in new)
        return
    fingerprints = list(map(earlier.fingerprint, old)), list(map(later.fingerprint, new))
    for change, start, end, new_start, new_end in SequenceMatcher(
        None, *fingerprints
    ).get_opcodes():
        before, after = old[start:end], new[new_start:new_end]
        if change == "equal":
            yield from zip(before, after, strict=True)
            continue
        by_label: dict[Any, list[Any]] = {}
        for each in after:
            by_label.setdefault(_label(each), []).append(each)
        for each in before:
            if alike := by_label.get(_label(each)):
                yield each, alike.pop(0)


def _label(node: Any) -> Any:
    """An item that has changed is known by its `id`, or else by its first field."""
    fields = dict(children(node.get("v") if type(node) is dict and "$" in node else node))
    value = fields.get("id", next(iter(fields.values()), None))
    return kind_of(value) or repr(value)
