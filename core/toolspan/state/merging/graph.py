"""A stored state's contents as a graph, where an object that is reached twice is one node."""

import json
from collections.abc import Iterator
from typing import Any

_KEYED = {"set": 1, "defaultdict": 2, "OrderedDict": 2, "Counter": 2}  # Items in one entry.
_DEPTH = 8


class AtomicList(list[Any]):
    """Items that cannot be merged one by one: a tuple's, or those of a class that is not known."""


def kind_of(node: Any) -> Any:
    """What a node must have in common with another to be the same object. A value has None."""
    if type(node) is list:
        return "list"
    if type(node) is not dict or ("$" in node and type(node.get("v", {})) is not dict):
        return None
    is_value = "$" in node and "v" not in node and node["$"] != "made"
    return (
        None if is_value else (node.get("$"), "$" in node and "tools" in node and node.get("like"))
    )


def is_collection(node: Any) -> bool:
    """Whether it is a list, a set or a mapping, as opposed to an object or a value."""
    return type(node) is list or (type(node) is dict and node.get("$") in (None, "deque", *_KEYED))


def children(node: Any) -> Iterator[tuple[Any, Any]]:
    """A node's children, each with its key or index."""
    if isinstance(node, dict):
        yield from node.items()
    elif isinstance(node, list):
        yield from enumerate(node)


def _entries(items: list[Any], size: int) -> dict[Any, Any]:
    """The flat items of a set or mapping, by key. An entry whose key is not text holds its key."""
    entries: dict[Any, Any] = {}
    for start in range(0, len(items), size):
        key, *value = entry = items[start : start + size]
        if value and type(key) is str and key != "$":
            entries[key] = value[0]
        else:
            entries[json.dumps(key),] = dict(enumerate(entry))
    return entries


def _items(entries: dict[Any, Any]) -> list[Any]:
    """The reverse of `_entries`."""
    groups = (each.values() if type(key) is tuple else (key, each) for key, each in entries.items())
    return [item for group in groups for item in group]


class Graph:
    """One state's contents, with each reference replaced by what it refers to.

    Attributes:
        root: The contents, without the table and the recipes.
        recipes: As they are stored, with each node in place of its number.
        shared: The ids of the nodes that were in the table.
    """

    def __init__(self, contents: dict[str, Any]) -> None:
        self._table = [self._unwrapped(each) for each in contents.pop("table")]
        self.shared = set(map(id, self._table))
        self._fingerprints: dict[tuple[int, int], int] = {}
        self.recipes = self._linked(contents.pop("recipes"))
        for recipe in self.recipes:
            recipe["made"] = [[self._table[number], path] for number, path in recipe["made"]]
        for node in self._table:
            self._linked(node)
        self.root = self._linked(contents)

    def _unwrapped(self, node: Any) -> Any:
        """A large value in the form that it would have if it were small."""
        tag = node.get("$") if type(node) is dict else None
        if tag == "columns":
            rows = zip(*map(self._unwrapped, node["v"]), strict=True)
            fields = (dict(zip(node["names"], row, strict=True)) for row in rows)
            return [{"$": node["of"], "v": each} for each in fields]
        return node["v"] if tag == "json" else node

    def _linked(self, node: Any) -> Any:
        node = self._unwrapped(node)
        tag = node.get("$") if type(node) is dict else None
        if tag == "ref":
            return self._table[node["v"]]
        if size := _KEYED.get(tag or ""):
            node["items"] = _entries(node.get("items", []), size)
        elif tag == "dict":  # It is the same dict once its last key that is not text has gone.
            items = node.get("items", [])
            node.clear()
            node.update(_entries(items, 2))
        elif tag == "deque":
            node.setdefault("items", [])
        elif tag and "items" in node:
            node["items"] = AtomicList(node["items"])
        for key, child in list(children(node)):
            node[key] = self._linked(child)
        return node

    def fingerprint(self, node: Any, depth: int = _DEPTH) -> int:
        """A number that is equal for nodes that hold equal data, as far down as it looks."""
        if not isinstance(node, dict | list):
            return hash(repr(node))
        if (id(node), depth) not in self._fingerprints:
            inside = ((key, self.fingerprint(each, depth - 1)) for key, each in children(node))
            self._fingerprints[id(node), depth] = hash(frozenset(inside)) if depth else 0
        return self._fingerprints[id(node), depth]


def as_contents(root: dict[str, Any], recipes: list[Any], shared: set[int]) -> dict[str, Any]:
    """The stored form again. `shared` has the ids of the nodes that belong in the table."""
    nodes: list[Any] = []
    numbers: dict[int, int] = {}

    def number_of(node: Any) -> int:
        if id(node) not in numbers:
            numbers[id(node)] = len(nodes)
            nodes.append(node)
        return numbers[id(node)]

    def write(node: Any) -> Any:
        return {"$": "ref", "v": number_of(node)} if id(node) in shared else inline(node)

    def inline(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(write, node)) if isinstance(node, list) else node
        if any(type(key) is tuple for key in node):
            return {"$": "dict", "items": list(map(write, _items(node))), "v": {}}
        if node.get("$") in _KEYED:
            node = node | {"items": _items(node["items"])}
        return {key: write(each) for key, each in node.items()}

    contents = inline(root)
    contents["recipes"] = [
        dict(each, source=write(each["source"]), made=[[number_of(n), p] for n, p in each["made"]])
        for each in recipes
    ]
    table: list[Any] = []
    while len(table) < len(nodes):
        table.append(inline(nodes[len(table)]))
    return dict(contents, table=table)
