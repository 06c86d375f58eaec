"""A quick test for large values that are JSON already, and so need no walk."""

import math
from itertools import chain
from typing import Any

from toolspan.objects.scalars import JSON_SCALARS

_JSON = {float, dict, list, *JSON_SCALARS}


def containers_if_plain(level: list[Any], depth: int) -> set[int] | None:
    """The ids of the lists and dicts in these values, or None if there is anything to translate.

    Whole levels are tested at once, for speed.
    """
    found: set[int] = set()
    for _ in range(depth):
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
