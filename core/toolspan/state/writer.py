"""A conversation's objects as JSON data. docs/state-format.md describes the result."""

import enum
import math
from collections.abc import Callable
from typing import Any

from toolspan.objects.classes import IMMUTABLE_BASES, Kind, is_holder, is_toolkit, layout_of
from toolspan.objects.contents import (
    attributes_of,
    is_importable,
    is_live,
    items_of,
)
from toolspan.objects.labels import kinds, labelled
from toolspan.objects.scalars import JSON_SCALARS, SCALARS
from toolspan.state.baselines import Baseline, Baselines
from toolspan.state.cached import has_cached_properties
from toolspan.state.columns import claim_columns, has_only_values
from toolspan.state.names import Names
from toolspan.state.nodes import KEPT, LOST, Node
from toolspan.state.picks import pick_of
from toolspan.state.problems import Loss
from toolspan.state.recipes import Made, Recipe, Recipes
from toolspan.state.secrets import program_secrets_in
from toolspan.state.table import INLINE_DEPTH, Table
from toolspan.tools.holder import ToolHolder
from toolspan.tools.tool import Tool
from toolspan.types.errors import StateError
from toolspan.types.limits import MAX_STATE_BYTES, MAX_TUPLE_DEPTH

_BULK = 32  # From this length on, a container is worth testing as a whole.


class Writer:
    """One pass over the objects. It must be repeated if `table.must_repeat` says so.

    Attributes:
        lost: The values that could not be stored.
    """

    def __init__(
        self,
        names: Names,
        baselines: Baselines,
        recipes: Recipes,
        baseline_of: Callable[[Any], Baseline | None],
    ) -> None:
        self._names, self._baselines, self._recipes = names, baselines, recipes
        self._tabled, self._baseline_of = recipes.tabled, baseline_of
        self.table = Table(names, recipes.tabled)
        self.lost: list[Loss] = []
        self._used: dict[Recipe, Any] = {}
        self._room, self._is_in_arguments = MAX_STATE_BYTES, False
        # Text needs a look only if it could be a dependency's secret, or one that is withheld.
        self._as_is = JSON_SCALARS - {str} if names.has_secrets or names.withheld else JSON_SCALARS
        self._records: dict[type, tuple[str, Any]] = {}

    def finish(self) -> tuple[list[Any], list[Node]]:
        """The table, and the recipes of the live objects in it."""
        nodes, objects, numbers = list[Any](), self.table.objects, self.table.numbers
        while len(nodes) < len(objects) or None in self._used.values():
            while len(nodes) < len(objects):
                nodes.append(self._contents(objects[len(nodes)], 0))
            for recipe in [each for each, source in self._used.items() if source is None]:
                self._is_in_arguments = True
                self._used[recipe] = self.write(recipe.source)
                self._is_in_arguments = False
                for made in recipe.made:
                    if made.is_in_closure and not made.is_shared:
                        self.table.refer(made.value)
        known = len(self._names.ids)
        if self.lost:  # One may be a client deep in the dependencies, so name those and repeat.
            self._names.name_deeper_dependencies()
        self.table.repeat_if_named_since(known)
        recipes = []
        for recipe, source in self._used.items():
            paths = [[numbers[id(m.value)], m.path] for m in recipe.made if id(m.value) in numbers]
            picks = [[made.path, pick] for made in recipe.made if (pick := pick_of(made.value))]
            recipes.append({"source": source, "made": paths, "picks": picks})
        return nodes, recipes

    def write(self, value: Any, depth: int = 0) -> Any:
        """The value as JSON data, which may share parts with it."""
        cls, key = type(value), id(value)
        if cls in self._as_is or (cls is float and math.isfinite(value)):
            return value
        if scalar := SCALARS.get(cls):
            return {"$": scalar.tag, "v": scalar.write(value)}
        is_special = key in self._tabled or key in self._names.shared_ids or depth > INLINE_DEPTH
        is_common = (cls is list or cls is dict or cls in self._records) and not is_special
        if not is_common and (node := self._write_unless_inline(value, depth)) is not None:
            return node
        return self._contents(value, depth + 1) if self.table.visit(key) else None

    def _write_unless_inline(self, value: Any, depth: int) -> Any:
        cls = type(value)
        layout = layout_of(cls)
        if name := self._names.name_of(value):
            return {"$": "name", "v": name}
        if cls is str:
            return self._withhold(value) if self._names.is_withheld(value) else value
        if isinstance(value, enum.Enum):
            is_plain = type(value.value) in JSON_SCALARS
            member = {"value": value.value} if is_plain else {"member": value.name}
            return {"$": self._baselines.classes.name(cls), **member}
        if layout.kind is not Kind.OBJECT and is_live(value):
            return self._write_live(value, depth)
        if layout.base in IMMUTABLE_BASES:
            return self._write_immutable(value, depth)
        if is_holder(value) or id(value) in self._tabled or depth > INLINE_DEPTH:
            return self.table.refer(value)
        if self._baselines.is_plain_record(cls):
            self._records[cls] = (self._baselines.classes.name(cls), layout.fields)
        return None

    def _lose(self, value: Any, reason: str, *, is_secret: bool = False) -> Node:
        self.lost.append(Loss(value, reason, is_secret))
        return LOST

    def _withhold(self, secret: str) -> Any:
        """Leave a secret out. A constructor gets "withheld" in its place, so that it still runs."""
        self._lose(secret, "is a client's secret", is_secret=True)
        return "withheld" if self._is_in_arguments else LOST

    def _write_live(self, value: Any, depth: int) -> Node:
        if isinstance(value, type):
            return {"$": "class", "v": self._baselines.classes.name(value)}
        if is_importable(value):
            return {"$": "function", "v": f"{value.__module__}:{value.__qualname__}"}
        if isinstance(value, Tool) and (description := self._names.describe(value)):
            return {"$": "tool", "v": self._write_items(description, depth)}
        if made := self._recipes.supplier(value):
            self._used.setdefault(made.recipe)
            return self.table.refer(value)
        if id(value) in self._recipes.with_secrets:
            reason = "was made with a secret that the program has no name for"
            return self._lose(value, reason, is_secret=True)
        return self._lose(value, f"is a {type(value).__qualname__}")

    def _write_immutable(self, value: Any, depth: int) -> Node:
        """Write a tuple or the like. It is repeated wherever it occurs, so its size is counted."""
        self._room -= len(value) if isinstance(value, tuple) else 1
        if self._room < 0:
            raise StateError(f"its size is over the limit of {MAX_STATE_BYTES:,} bytes")
        if depth > MAX_TUPLE_DEPTH:
            return self._lose(
                value, f"has tuples nested deeper than the limit of {MAX_TUPLE_DEPTH}"
            )
        return self._write_object(value, depth + 1)

    def _contents(self, value: Any, depth: int) -> Any:
        cls, is_table_entry = type(value), depth == 0
        if is_table_entry and (made := self._recipes.made.get(id(value))):
            if made.is_shared or (is_live(value) and made.baseline is None):
                return self._write_changes(made)
            if made.baseline and made.is_in_closure:
                attributes = self._write_attributes(attributes_of(value), made.baseline, depth)
                return {"$": "made", **attributes}
        if cls is list:
            items = list(value)  # A copy, because a tool in a thread may be changing the original.
            if len(items) >= _BULK and self.table.claim_if_plain(items):
                return {"$": "json", "v": items}
            if len(items) >= _BULK and (node := self._write_columns(items)):
                return node
            return self._write_items(items, depth)
        if cls is dict and "$" not in value and {str}.issuperset(map(type, entries := dict(value))):
            if len(entries) >= _BULK and self.table.claim_if_plain(list(entries.values())):
                return {"$": "json", "v": entries}
            return self._write_values(entries, depth)
        if not is_table_entry and cls in self._records:  # There may be thousands of these.
            (name, fields), attributes = self._records[cls], attributes_of(value)
            if attributes.keys() >= fields:
                node = {"$": name, "v": self._write_values(attributes, depth)}
                return self._without_secrets(value, node) if self.lost else node
        return self._write_object(value, depth)

    def _write_columns(self, rows: list[Any]) -> Node | None:
        is_record = self._baselines.is_plain_record(cls := type(rows[0]))
        if not (is_record and (columns := claim_columns(rows, self.table))):
            return None
        nodes = [
            self._write_items(each, 0) if has_only_values(each) else {"$": "json", "v": each}
            for each in columns.values()
        ]
        name = self._baselines.classes.name(cls)
        return {"$": "columns", "of": name, "names": list(columns), "v": nodes}

    def _write_changes(self, made: Made) -> Node:
        if made.is_shared:
            return {"$": "made", "shared": True}
        changes, lost = made.original.changes(made.value) if made.original else ({}, [])
        if lost:
            kind = type(made.value).__qualname__
            self._lose(made.value, f"is a {kind} that holds data ({', '.join(lost)})")
        return {"$": "made", "set": self._write_values(changes, 0)} if changes else {"$": "made"}

    def _write_cached(self, owner: Any, depth: int) -> Node:
        stored = {}
        for name, (changes, lost) in self._recipes.cached.changes(owner).items():
            if lost:
                self._lose(
                    owner, f"has a cached_property, {name}, that holds data ({', '.join(lost)})"
                )
            if changes:
                stored[name] = self._write_values(changes, depth)
        return {"cached": stored} if stored else {}

    def _write_values(self, entries: dict[str, Any], depth: int) -> dict[str, Any]:
        as_is = self._as_is
        for key, each in entries.items():
            if type(each) not in as_is:
                entries[key] = self.write(each, depth)
        return entries

    def _write_items(self, items: list[Any], depth: int) -> list[Any]:
        as_is, write = self._as_is, self.write
        if as_is.issuperset(map(type, items)):
            return list(items)
        return [item if type(item) in as_is else write(item, depth) for item in items]

    def _write_object(self, value: Any, depth: int) -> Node:
        cls, attributes, items = type(value), attributes_of(value), items_of(value)
        layout, node = layout_of(cls), dict[str, Any]({"$": self._baselines.classes.name(cls)})
        if layout.base is tuple and layout.fields is not None:
            attributes, items = dict(zip(value._fields, items, strict=True)), []
        if items:
            node["items"] = self._write_items(items, depth)
        own_baseline = self._baseline_of(value)
        baseline = own_baseline or self._baselines.nearest(cls, attributes)
        if own_baseline and own_baseline.name is None:  # What is left out must be made again.
            self._used.setdefault(self._recipes.made[id(value)].recipe)
        if isinstance(value, ToolHolder):
            node |= self._write_tools(value, attributes.pop("_given"), baseline)
        elif is_toolkit(value):
            attributes = self._without_new_clients(attributes, baseline)
        node |= self._write_attributes(attributes, baseline, depth, layout.fields)
        if has_cached_properties(value):
            node |= self._write_cached(value, depth)
        if baseline.name and (baseline.settings or is_holder(value)):
            node["like"] = baseline.name
        return node if own_baseline else self._without_secrets(value, node)

    def _without_secrets(self, value: Any, node: Node) -> Node:
        """The node, less any secret that is the program's and has no name to be stored under."""
        lost = [name for name, each in node["v"].items() if each is LOST] if self.lost else []
        for name, each in program_secrets_in(value, lost).items():
            is_named = type(each) is str and self._names.has_name_for(each)
            if not is_named and node["v"].get(name, KEPT) is not KEPT:
                reason = f"has a secret, {name}, in settings or beside a client"
                node["v"][name] = self._lose(value, reason, is_secret=True)
        return node

    def _write_attributes(
        self,
        attributes: dict[str, Any],
        baseline: Baseline,
        depth: int,
        fields: frozenset[str] | None = None,
    ) -> Node:
        as_is, settings = self._as_is, baseline.settings
        for name, each in attributes.items():
            if name in settings and self.table.claim_if_unchanged(each, baseline.attributes[name]):
                attributes[name] = KEPT
            elif type(each) not in as_is:
                attributes[name] = self.write(each, depth)
        expected = baseline.attributes.keys() if fields is None else fields
        if absent := expected - attributes.keys():
            return {"v": attributes, "absent": sorted(absent)}
        return {"v": attributes}

    def _write_tools(self, holder: Any, given: list[Any], baseline: Baseline) -> Node:
        """Write the given tools, by label if they match the baseline's, so deploys can add some."""
        declared, tools = baseline.tools, None
        is_same = given is baseline.fixed or [*map(id, given)] == [*map(id, declared.values())]
        if baseline.closures or not is_same:
            tools = self._write_items(given, 0)
            if kinds(labelled(given)) == kinds(declared):
                tools = dict(zip(declared, tools, strict=True))  # type: ignore[assignment]
        place = getattr(holder, "_place", None)
        if place is None or place.replacement is None:
            return {"tools": tools}
        return {"tools": tools, "replacement": self._write_items(place.replacement, 0)}

    def _without_new_clients(
        self, attributes: dict[str, Any], baseline: Baseline
    ) -> dict[str, Any]:
        """Reset the clients that a toolkit made on first use, so that it connects again."""
        for name, each in list(attributes.items()):
            if is_live(each) and not (self._names.name_of(each) or id(each) in self._recipes.made):
                attributes[name] = baseline.attributes.get(name)
                if name not in baseline.attributes:
                    del attributes[name]
        return attributes
