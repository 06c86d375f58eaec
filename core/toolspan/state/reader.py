"""A conversation's objects from what `Writer` gave."""

import enum
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from toolspan.agents.templates import Templates
from toolspan.objects.building import Builder, set_attributes
from toolspan.objects.classes import IMMUTABLE_BASES, layout_of
from toolspan.objects.contents import FIELDS_SET
from toolspan.objects.labels import counterpart
from toolspan.objects.paths import Finder
from toolspan.objects.scalars import SCALARS
from toolspan.state.baselines import NO_BASELINE, Baseline, Baselines
from toolspan.state.classes import GoneError, find_function
from toolspan.state.columns import attributes_by_row, fits, rows_from
from toolspan.state.dropped import dropped_fields, has_fixed_attributes, log_dropped
from toolspan.state.missing import MissingAttributes
from toolspan.state.names import Names
from toolspan.state.nodes import (
    KEPT,
    LOST,
    MISSING,
    UNSTORED,
    Node,
    class_of,
    class_or_none,
    is_gap,
    is_removed_toolset,
    tag_of,
    without_gaps,
)
from toolspan.state.recipes import Made, Recipe, Recipes
from toolspan.tools.holder import ToolHolder

log = logging.getLogger("toolspan")

_NESTED = {dict, list}
_SCALAR_READERS = {scalar.tag: scalar.read for scalar in SCALARS.values()}


class _Record(NamedTuple):
    """A class whose stored instances can be read directly, if they have just these attributes."""

    cls: Any
    required: frozenset[str]
    allowed: frozenset[str]


class Reader(Builder):
    """Turns stored nodes into objects. Call `finish` before using what `read` has given.

    Attributes:
        objects: The table's objects so far, by number.
        replacements: Each agent that had called `update_tools`, with those tools.
        cached: Each object and `cached_property` whose value had changed, with those attributes.
    """

    def __init__(
        self, templates: Templates, names: Names, baselines: Baselines, recipes: Recipes
    ) -> None:
        super().__init__()
        self._names, self._baselines, self._recipes = names, baselines, recipes
        self._missing = MissingAttributes(templates, baselines, recipes)
        self.objects: dict[int, Any] = {}
        self.replacements: list[tuple[Any, list[Any]]] = []
        self.cached: list[tuple[Any, str, dict[str, Any]]] = []
        self._table: list[Any] = []
        self._recipes_to_run: dict[int, Node] = {}
        self._to_refill: list[Callable[[], None]] = []
        self._gaps = 0
        self._dropped: set[str] = set()
        self._tools: dict[tuple[Any, ...], Any] = {}
        self._records: dict[str, _Record] = {}

    def load(self, table: list[Any], recipes: list[Node]) -> None:
        """Take the table, and run the constructors that supply its live objects."""
        self._table = table
        self._recipes_to_run = {number: each for each in recipes for number, _ in each["made"]}
        while self._recipes_to_run:
            self._run(next(iter(self._recipes_to_run.values())))

    def refill(self) -> None:
        """Put the stored data over what those constructors made."""
        self.waiting += self._to_refill

    def log_dropped(self, conversation_id: str) -> None:
        """Log the stored values that today's program has no place for. Call this last."""
        unread = (node for number, node in enumerate(self._table) if number not in self.objects)
        log_dropped(conversation_id, self._dropped, unread)

    def _run(self, stored: Node) -> None:
        for number, _ in stored["made"]:
            del self._recipes_to_run[number]
        # Another recipe's arguments must wait, as they may refer to what this one makes.
        others, self.waiting = self.waiting, deque()
        gaps, source = self._gaps, self.read(stored["source"])
        self.finish()
        self.waiting = others
        try:
            picks = stored.get("picks", [])
            root = None if source is MISSING else self._recipes.construct_alike(source, picks)
        except Exception:
            if self._gaps == gaps:  # It may work on the next request, so keep the state as it is.
                raise
            root = None  # It lacks an argument, which was reported when that was lost.
            for number, _ in stored["made"]:
                if tag_of(self._table[number]) == "made":
                    self._table[number] = LOST
        recipe, finder = Recipe(source, root, is_checked=True), Finder(root)
        for number, path in stored["made"]:
            node, value = self._table[number], finder.find(tuple(path))
            is_live = tag_of(node) == "made"
            if value is None or not (
                is_live or type(value) is class_or_none(node, self._baselines)
            ):
                continue  # A deploy has changed the constructor.
            made = Made(recipe, tuple(path), value, is_in_closure=is_live and "v" in node)
            made.is_shared = is_live and "shared" in node
            made.set_baseline(value)
            self._recipes.add(made)
            self.objects[number] = value
            if made.is_in_closure or not is_live:
                self._to_refill.append(partial(self._fill, value, node, made.baseline))
            elif "set" in node:
                self._to_refill.append(partial(self._set, value, node["set"]))

    def _set(self, value: Any, changes: Node) -> None:
        if original := self._recipes.made[id(value)].original:
            original.always_stored.update(changes)
        for name, each in self.read(changes).items():
            object.__setattr__(value, name, each)

    def read(self, node: Any) -> Any:
        """The value that `Writer.write` was given."""
        gaps = self._gaps
        if type(node) is list:
            items = node if _NESTED.isdisjoint(map(type, node)) else self._read_all(node)
            return items if self._gaps == gaps else without_gaps(items, items)
        if type(node) is not dict:
            return node
        if "$" not in node:
            entries = self._read_values(node)
            if self._gaps == gaps:
                return entries
            return {key: each for key, each in entries.items() if not is_gap(each)}
        # There may be thousands of one class, so those with just today's fields take a fast path.
        record = self._records.get(node["$"])
        if record and len(node) == 2 and record.required <= node["v"].keys() <= record.allowed:
            attributes = self._read_values(node["v"])
            if self._gaps != gaps:
                attributes = {k: None if is_gap(v) else v for k, v in attributes.items()}
            set_attributes(value := object.__new__(record.cls), attributes)
            return value
        return self._read_tagged(node["$"], node)

    def _read_tagged(self, tag: str, node: Node) -> Any:
        match tag:
            case "ref":
                return self._object(node["v"])
            case "json":
                return node["v"]
            case "columns":
                return self._rows(node)
            case "name":
                return self._gap_if_missing(self._names.named(node["v"]))
            case "class":
                return self._baselines.classes.find(node["v"])
            case "function":
                return self._gap_if_missing(find_function(node["v"]) or MISSING)
            case "tool":
                return self._tool(node["v"])
            case "lost":
                return self._gap_if_missing(UNSTORED)
        if tag in _SCALAR_READERS:
            return _SCALAR_READERS[tag](node["v"])
        cls = class_of(node, self._baselines)
        if issubclass(cls, enum.Enum):
            return cls[node["member"]] if "member" in node else cls(self.read(node["value"]))
        if layout_of(cls).base in IMMUTABLE_BASES:
            return self._immutable(cls, node)
        if (fields := layout_of(cls).fields) and self._baselines.is_plain_record(cls):
            self._records[tag] = _Record(cls, fields, fields | {FIELDS_SET})
        self._fill(value := self.allocate(cls), node)
        return value

    def _rows(self, node: Node) -> list[Any]:
        cls = class_of({"$": node["of"]}, self._baselines)
        columns = dict(zip(node["names"], node["v"], strict=True))
        if self._baselines.is_plain_record(cls) and fits(cls, columns):
            return rows_from(cls, self._read_values(columns))
        for name, column in columns.items():  # A deploy has changed the class, so go row by row.
            if tag_of(column):
                columns[name] = [{"$": "json", "v": each} for each in column["v"]]
        return [self.read({"$": node["of"], "v": each}) for each in attributes_by_row(columns)]

    def _read_all(self, nodes: list[Any]) -> list[Any]:
        return [self.read(each) if type(each) in _NESTED else each for each in nodes]

    def _read_values(self, nodes: Node) -> dict[str, Any]:
        return {k: self.read(v) if type(v) in _NESTED else v for k, v in nodes.items()}

    def _gap_if_missing(self, value: Any) -> Any:
        self._gaps += is_gap(value)
        return value

    def _object(self, number: int) -> Any:
        if number in self._recipes_to_run:
            self._run(self._recipes_to_run[number])
        if number not in self.objects:
            node = self._table[number]
            tag = tag_of(node)
            if tag in ("lost", "name"):
                return self.read(node)
            if tag == "made" or (tag and is_removed_toolset(node, self._baselines)):
                log.warning("Stored state holds a %s that this program no longer has", tag)
                return self._gap_if_missing(MISSING)
            self.objects[number] = value = self.allocate(class_of(node, self._baselines))
            self.waiting.append(partial(self._fill, value, node))
        return self.objects[number]

    def _tool(self, description: list[Any]) -> Any:
        kind, source, name = self._read_all(description)
        if kind == "imported":
            self.finish()
        key = (kind, id(source), name)
        if key not in self._tools:
            self._tools[key] = MISSING if is_gap(source) else self._names.tool(kind, source, name)
        return self._gap_if_missing(self._tools[key])

    def _immutable(self, cls: Any, node: Node) -> Any:
        layout, items = layout_of(cls), self._read_all(node.get("items", []))
        attributes = self._attributes(cls, node, self._baselines.find(cls, node.get("like")), None)
        if layout.fields is not None and layout.base is tuple:
            return self.allocate(cls, [attributes[name] for name in cls._fields])
        if layout.base is frozenset:
            items = [each for each in items if not is_gap(each)]
        elif items and is_gap(items[0]) and layout.base is not tuple:
            return items[0]  # A method without its object, or a partial without its function.
        try:
            value = self.allocate(cls, [None if is_gap(each) else each for each in items])
        except AttributeError:  # A deploy has removed the method.
            return self._gap_if_missing(MISSING)
        if attributes:
            self.fill(value, attributes)
        return value

    def _fill(self, value: Any, node: Any, baseline: Baseline | None = None) -> None:
        if tag_of(node) in (None, "json", "columns"):
            contents = self.read(node)
            value.clear()
            (value.extend if type(value) is list else value.update)(contents)
            return
        cls = type(value)
        baseline = baseline or self._baselines.find(cls, node.get("like"))
        attributes = self._attributes(cls, node, baseline, value)
        items = without_gaps(value, self._read_all(node["items"])) if "items" in node else []
        if isinstance(value, ToolHolder):
            value._is_local, self._recipes.recorded[id(value)] = True, value
            attributes["_given"] = self._given(value, node["tools"], baseline)
            if "replacement" in node:
                tools = self._read_all(node["replacement"])
                self.replacements.append((value, [each for each in tools if not is_gap(each)]))
        self.fill(value, attributes, items)
        self._recipes.cached.watch(value)
        self.cached += [(value, k, self.read(v)) for k, v in node.get("cached", {}).items()]

    def _attributes(self, cls: Any, node: Node, baseline: Baseline, value: Any) -> dict[str, Any]:
        layout = layout_of(cls)
        expected = baseline.attributes.keys() if layout.fields is None else layout.fields
        attributes, kept, added = dict(node["v"]), [], set[str]()
        for name, each in node["v"].items():
            if type(each) not in _NESTED:
                continue
            try:
                attributes[name] = each = MISSING if each == KEPT else self.read(each)
            except GoneError:
                shared = baseline.attributes.get(name)
                is_named = self._names.name_of(shared)
                if is_named and self._missing.made_anew(baseline, name) is shared:
                    attributes[name] = shared  # A deploy has renamed that global.
                    continue
                if name in expected or not expected:
                    raise
                each = MISSING  # A deploy removed both the field and its class.
                self._dropped.add(f"{cls.__name__}.{name}")
            if each is UNSTORED and name in expected:
                attributes[name] = None
            elif is_gap(each):
                del attributes[name]
                kept += [name] if node["v"][name] == KEPT else []
        if missing := expected - attributes.keys():
            missing = {*kept, *missing}.difference(node.get("absent", ()))
            added = missing.difference(kept)
            self._missing.add(cls, attributes, missing, kept, baseline, value)
        if added or has_fixed_attributes(layout):
            self._dropped.update(dropped_fields(cls, attributes.keys() - expected, added))
        return attributes

    def _given(self, holder: Any, stored: Node | list[Any] | None, baseline: Baseline) -> list[Any]:
        if stored is None and baseline.fixed is not None:
            return baseline.fixed
        if isinstance(stored, list):
            return [each for each in self._read_all(stored) if not is_gap(each)]
        labels = stored if baseline is NO_BASELINE and stored else baseline.tools
        nodes = {counterpart(label, labels): node for label, node in (stored or {}).items()}
        given = {label: self.read(nodes[label]) for label in labels if label in nodes}
        given = {label: each for label, each in given.items() if each is not MISSING}
        others = baseline.tools.keys() - given.keys() - baseline.closures
        given |= self._missing.copied({k: baseline.tools[k] for k in others}, baseline, holder)
        return [given[label] for label in labels if not is_gap(given.get(label, MISSING))]
