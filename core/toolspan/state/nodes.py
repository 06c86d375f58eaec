"""Stored values, and the gaps that are left where one cannot be given back."""

from typing import Any

from toolspan.objects.classes import TOOLKITS, Kind, layout_of
from toolspan.objects.labels import kinds
from toolspan.state.baselines import NO_BASELINE, Baselines
from toolspan.state.classes import GoneError

Node = dict[str, Any]

LOST: Node = {"$": "lost"}
KEPT: Node = {"$": "kept"}

MISSING: Any = object()
"""The gap left by code or a live object that a deploy has removed."""
UNSTORED: Any = object()
"""The gap left by a value that could not be stored."""


def is_gap(value: Any) -> bool:
    return value is UNSTORED or value is MISSING


def without_gaps(container: Any, items: list[Any]) -> list[Any]:
    """The items less their gaps. In a sequence an unstored value is None, to keep its place."""
    if isinstance(container, dict):
        pairs = zip(items[::2], items[1::2], strict=True)
        return [each for pair in pairs if not any(map(is_gap, pair)) for each in pair]
    if isinstance(container, set):
        return [each for each in items if not is_gap(each)]
    return [None if each is UNSTORED else each for each in items if each is not MISSING]


def tag_of(node: Any) -> str | None:
    return node.get("$") if type(node) is dict else None


def data_names(node: Any) -> list[str]:
    """The names of the attributes that a stored agent, toolset or toolkit has values for."""
    if not (tag_of(node) and ("tools" in node or node.get("like", "").startswith("toolkit:"))):
        return []
    return [name for name, each in node["v"].items() if each != KEPT] + [*node.get("cached", ())]


def is_as_declared(agent: Node) -> bool:
    """Whether a stored agent has no data, toolsets or changed tools, and so nothing to lose."""
    return not (data_names(agent) or agent["tools"] or "replacement" in agent)


def class_of(node: Any, baselines: Baselines) -> Any:
    """The class of a stored object. Raises `GoneError`."""
    if (tag := tag_of(node)) in (None, "json"):
        return type(node["v"] if tag else node)
    if tag == "columns":
        return list
    try:
        cls = baselines.classes.find(node["$"])
    except GoneError:
        like = baselines.current_name(stored_like := node.get("like", ""))
        has_new_id = kinds([like]) != kinds([stored_like])  # With a new class too, it is another.
        if "tools" not in node or like not in baselines.by_name or has_new_id:
            raise
        cls = type(baselines.samples[like])  # Only the class was renamed.
    if layout_of(cls).kind is Kind.LIVE:
        raise ValueError(f"it holds a {tag}, which is not data")
    return cls


def class_or_none(node: Any, baselines: Baselines) -> Any:
    try:
        return class_of(node, baselines)
    except GoneError:
        return None


def is_removed_toolset(node: Node, baselines: Baselines) -> bool:
    """Whether a deploy has removed this toolset's class, or what this toolkit was made from."""
    cls = class_or_none(node, baselines)
    if node.get("like", "").startswith("toolkit:"):
        return cls is None or baselines.find(cls, node["like"]) is NO_BASELINE
    return "tools" in node if cls is None else cls in TOOLKITS
