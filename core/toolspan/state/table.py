"""Keeps each object's identity while it is written: what is reached twice is stored once."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

from toolspan.objects.classes import is_holder
from toolspan.objects.contents import is_live, same
from toolspan.objects.scalars import JSON_SCALARS
from toolspan.state.names import Names
from toolspan.state.nodes import Node

INLINE_DEPTH = 12  # Deeper objects go in the table, since JSON parsers limit nesting.
_JSON = {float, dict, list, *JSON_SCALARS}


class Table:
    """Objects whose ids are in `tabled` are written once, and referred to by number.

    If another turns out to be reached twice, it is added there, and the pass must be repeated.
    """

    def __init__(self, names: Names, tabled: set[int]) -> None:
        self._names, self._tabled = names, tabled
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.must_repeat = False
        self._seen: set[int] = set()

    def visit(self, key: int) -> bool:
        """Whether this is the first time that the object with this id is reached."""
        if key in self._seen:
            self._tabled.add(key)
            self.must_repeat = True
            return False
        self._seen.add(key)
        return True

    def refer(self, value: Any) -> Node:
        if id(value) not in self.numbers:
            self.visit(id(value))
            self.numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        return {"$": "ref", "v": self.numbers[id(value)]}

    def repeat_if_named_since(self, known: int) -> None:
        """Repeat the pass if it added names, since those objects were written without them."""
        if len(self._names.ids) > known:
            self._tabled.update(self._names.ids)
            self.must_repeat = True

    def claim_if_unchanged(self, value: Any, original: Any) -> bool:
        """Whether the value can be left out, as it equals the original and has no other reference.

        If so, it is marked as visited.
        """
        inside: dict[int, Any] = {}
        if value is original:
            return not self._names.name_of(value) or is_live(value)
        if not same(value, original, inside) or any(map(is_holder, inside.values())):
            return False
        mutable = {k for k, v in inside.items() if not isinstance(v, tuple) and not is_live(v)}
        if self._has_special(mutable):
            return False
        return all([self.visit(key) for key in mutable])  # noqa: C419  (each one must be visited)

    def claim_if_plain(self, values: list[Any], holders: Sequence[Any] = ()) -> bool:
        """Whether the values are JSON already, with no other reference to them or to `holders`.

        If so, they are all marked as visited.
        """
        found = None if self._names.withheld else _containers_if_plain(values)
        if found is None:
            return False
        count = len(found) + len(holders)
        found.update(map(id, holders))
        if len(found) < count or self._has_special(found) or not found.isdisjoint(self._seen):
            return False
        self._seen |= found
        return True

    def _has_special(self, ids: set[int]) -> bool:
        return not (ids.isdisjoint(self._tabled) and self._names.shared_ids.keys().isdisjoint(ids))


def _containers_if_plain(level: list[Any]) -> set[int] | None:
    """The ids of the lists and dicts in plain JSON. Whole levels are tested at once, for speed."""
    found: set[int] = set()
    for _ in range(INLINE_DEPTH):
        kinds = set(map(type, level))
        if not kinds <= _JSON:
            return None
        if float in kinds and not all(math.isfinite(v) for v in level if type(v) is float):
            return None
        dicts = [each for each in level if type(each) is dict] if dict in kinds else []
        lists = [each for each in level if type(each) is list] if list in kinds else []
        if not (dicts or lists):
            return found
        count = len(found) + len(dicts) + len(lists)
        found.update(map(id, dicts), map(id, lists))
        keys = list(chain.from_iterable(dicts))
        if len(found) < count or not {str}.issuperset(map(type, keys)) or "$" in set(keys):
            return None
        level = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
    return None
