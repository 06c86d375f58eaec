"""Applies what late work changed in its own copy of a state to the state that is stored now."""

import json
import logging
from collections import Counter
from typing import Any

from toolspan.context.context import new_id
from toolspan.state.merging.graph import Graph, as_contents, children, is_collection, kind_of
from toolspan.state.merging.matching import matches

log = logging.getLogger("toolspan")

_ABSENT: Any = object()

CONFLICT = (
    "A tool that finished late did its work, but one of its changes to this conversation's data "
    "was not kept, because the same value was changed meanwhile. Check any total or status that "
    "it affects before you rely on it."
)


def merge_states(before: str, after: str, stored: str, session_id: str) -> str:
    """`stored`, with the changes from `before` to `after`. All three are dumps of one conversation.

    Where both have changed one value, nothing shows whether they set it or added to it. The stored
    one stands, as a client has been told of it, and both the log and the model are told.
    """
    if stored == before:
        return after
    base, late, now = states = _parsed([before, after, stored])
    if any(each["contents"] is None or each["version"] != now["version"] for each in states):
        log.error("Conversation %r: a tool's late changes cannot be merged.", session_id)
        return stored  # A state could not be stored, and no more tools will run on it.
    graphs = [Graph(each["contents"]) for each in states]
    merge = _Merge(*graphs)
    now["contents"] = merge.contents()
    revision = now["progress"]["revision"]
    for part in ("progress", "notes"):
        now[part] = _overlaid(base[part], late[part], now[part])
    now["progress"]["revision"] = revision + 1
    now["stale"] = now["stale"] or late["stale"]
    if merge.conflicts:
        names = ", ".join(sorted(merge.conflicts))
        message = "Conversation %r: a late tool's change to %s is lost, as a later run changed it."
        log.error(message, session_id, names)
        if CONFLICT not in (instructions := now["progress"]["reply_instructions"]):
            instructions.append(CONFLICT)
    return json.dumps(now, separators=(",", ":"))


def _parsed(texts: list[str]) -> list[Any]:
    """Parse the dumps, and give them all the same marks for secrets, so that they compare."""
    states = list(map(json.loads, texts))
    names = sorted({name for each in states for name in each.get("secrets", {}).get("names", ())})
    if not names:
        return states
    common, marked = {"mark": new_id(), "names": names}, []
    for text, state in zip(texts, states, strict=True):
        own = state.get("secrets", {})
        for number, name in enumerate(own.get("names", ())):
            mark = f"<{common['mark']}:{names.index(name)}>"
            text = text.replace(f"<{own['mark']}:{number}>", mark)
        marked.append(json.loads(text) | {"secrets": common})
    return marked


def _overlaid(base: dict[str, Any], late: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    kept = {key: each for key, each in now.items() if key in late or key not in base}
    return kept | {key: each for key, each in late.items() if each != base.get(key, _ABSENT)}


class _Merge:
    """Changes the objects of `now` in place, each as `late` has changed its counterpart."""

    def __init__(self, base: Graph, late: Graph, now: Graph) -> None:
        self._base, self._late, self._now = base, late, now
        self._in_late, self._in_now = matches(base, late), matches(base, now)
        pairs = (*self._in_late.values(), *self._in_now.values())
        self._origins = {id(new): id(old) for old, new in pairs}
        self._shared = late.shared | now.shared
        self._adopted: dict[int, Any] = {}
        self.conflicts: set[str] = set()

    def contents(self) -> dict[str, Any]:
        for key, (base, late) in self._in_late.items():
            if key in self._in_now:  # Otherwise a later run has removed it.
                self._apply(base, late, self._in_now[key][1])
        recipes = list(self._now.recipes)
        for recipe in self._late.recipes:
            if any(id(node) in self._adopted for node, _ in recipe["made"]):
                made = [each for each in recipe["made"] if self._counterpart(each[0]) is None]
                made = [[self._adopt(node), path] for node, path in made]
                recipes.append(dict(recipe, source=self._adopt(recipe["source"]), made=made))
        return as_contents(self._now.root, recipes, self._shared)

    def _identity(self, node: Any, graph: Graph) -> Any:
        """Equal, across the three states, for equal values and for one and the same object."""
        if kind_of(node):
            return "object", self._origins.get(id(node), id(node))
        return graph.fingerprint(node)

    def _apply(self, base: Any, late: Any, now: Any) -> None:
        if isinstance(now, list):
            self._apply_to_list(base, late, now)
            return
        for key in base | late:
            self._apply_at(key, base.get(key, _ABSENT), late.get(key, _ABSENT), now)

    def _apply_at(self, key: Any, old: Any, new: Any, now: Any) -> None:
        current = now[key] if isinstance(now, list) else now.get(key, _ABSENT)
        was, wanted = self._identity(old, self._base), self._identity(new, self._late)
        if wanted == was:
            return
        found = self._identity(current, self._now)
        # If both sides changed a number to the same value, each may have added to it.
        if found != was and (found != wanted or _may_be_a_sum(new)):
            was_empty = old is _ABSENT or not old
            are_new = was_empty and not {id(new), id(current)} & self._origins.keys()
            if are_new and is_collection(new) and kind_of(new) == kind_of(current):
                # Both made it, as `setdefault` does, so it gets the contents of both.
                self._adopted[id(new)] = current
                self._apply(type(new)(), new, current)
            else:
                self.conflicts.add(repr(key))
            return
        if new is _ABSENT:
            now.pop(key, None)
        else:
            now[key] = self._adopt(new)

    def _apply_to_list(self, base: list[Any], late: list[Any], now: list[Any]) -> None:
        was = [self._identity(each, self._base) for each in base]
        wanted = [self._identity(each, self._late) for each in late]
        if wanted == was:
            return
        current = [self._identity(each, self._now) for each in now]
        if current == was:
            now[:] = map(self._adopt, late)
        elif len(was) == len(wanted) == len(current):  # Items were set, not added or removed.
            for index, (old, new) in enumerate(zip(base, late, strict=True)):
                self._apply_at(index, old, new, now)
        else:
            removed = (Counter(was) - Counter(wanted)) - (Counter(was) - Counter(current))
            added = _without(late, wanted, Counter(was))
            now[:] = [*_without(now, current, removed), *map(self._adopt, added)]

    def _counterpart(self, node: Any) -> Any:
        """The node of `now` that stands for this one of `late`, or None."""
        return self._in_now.get(self._origins.get(id(node), 0), (None, None))[1]

    def _adopt(self, node: Any) -> Any:
        """A node of `late` for use in `now`, whose own objects it then refers to."""
        if not isinstance(node, dict | list):
            return node
        if id(node) not in self._adopted:
            if (known := self._counterpart(node)) is not None:
                if id(node) in self._shared:
                    self._shared.add(id(known))
                return known
            self._adopted[id(node)] = twin = node.copy()
            for key, child in children(node):
                twin[key] = self._adopt(child)
        if id(node) in self._shared:
            self._shared.add(id(self._adopted[id(node)]))
        return self._adopted[id(node)]


def _may_be_a_sum(node: Any) -> bool:
    """Whether it is a number, or a value with a type of its own, such as a `Decimal`."""
    return type(node) in (int, float) or (type(node) is dict and not kind_of(node))


def _without(items: list[Any], identities: list[Any], counts: Counter[Any]) -> list[Any]:
    """The items, less the first few of each identity."""
    kept = []
    for item, identity in zip(items, identities, strict=True):
        counts[identity] -= 1
        if counts[identity] < 0:
            kept.append(item)
    return kept
