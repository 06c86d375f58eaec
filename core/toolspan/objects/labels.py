"""Labels for tools and toolsets that still mean the same ones after a deploy.

A toolset's label has its class and some of its tools, as in `Tab{add,pay}`. If another has its
class or one of its tools, the label ends with its place among those that have both:
`Tab{add,pay}1/1`.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from types import FunctionType
from typing import Any

from toolspan.objects.classes import METHODS, is_holder, is_toolkit, layout_of
from toolspan.objects.contents import is_live

TOOLSET_LABEL = re.compile(r"(?P<kind>[^{]*)\{(?P<tools>[^}]*)\}(?P<place>\d+/\d+)?")

_MAX_TOOLS = 4
_MAX_NESTING = 3


def labelled(items: list[Any]) -> dict[str, Any]:
    """The items by label: a tool's name, a toolset's label, or else the item's index."""
    toolsets = {i: each for i, each in enumerate(items) if _is_toolset(each)}
    described = [(_name_of(each) or "", tool_names(each)) for each in toolsets.values()]
    labels = dict(zip(toolsets, toolset_labels(described), strict=True))
    found: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for index, item in enumerate(items):
        label = labels.get(index) or _name_of(item) or str(index)
        found[f"[{label}{'+' * counts[label]}]"] = item
        counts[label] += 1
    return found


def toolset_labels(toolsets: Sequence[tuple[str, set[str]]]) -> Iterator[str]:
    """A label for each kind of toolset and its tools."""
    for index, (kind, tools) in enumerate(toolsets):
        kin = {i: theirs for i, (other, theirs) in enumerate(toolsets) if other == kind}
        alike = [i for i, theirs in kin.items() if theirs == tools or theirs & tools]
        is_unique = len(kin) == 1 and sum(bool(theirs & tools) for _, theirs in toolsets) <= 1
        place = "" if is_unique else f"{alike.index(index) + 1}/{len(alike)}"
        yield f"{kind}{{{','.join(sorted(tools))}}}{place}"


def counterpart(stored: str, labels: Collection[str]) -> str | None:
    """Today's label for what had the stored one. Raises `ValueError` if several could be it."""
    if stored in labels or not (old := TOOLSET_LABEL.match(stored)):
        return stored if stored in labels else None
    toolsets = list(filter(None, map(TOOLSET_LABEL.match, labels)))
    kin = [new for new in toolsets if new["kind"] == old["kind"]]
    if not kin:
        return next((new.string for new in toolsets if _differ_only_in_id(old, new)), None)
    alike = [new for new in kin if {*new["tools"].split(",")} & {*old["tools"].split(",")}]
    if not alike:  # The only one of its kind may have moved, or have other tools now.
        return kin[0].string if len(kin) == 1 and not old["place"] else None
    placed = [new for new in alike if (new["place"] or "1/1") == (old["place"] or "1/1")]
    if len(placed) != 1:
        raise ValueError(
            f"its toolsets of the kind {old['kind'].strip('[')!r} have the same tools, and one "
            "was added or removed, so they cannot be told apart; give each an id"
        )
    return placed[0].string


def _differ_only_in_id(old: re.Match[str], new: re.Match[str]) -> bool:
    """Whether they have the same tools, which no other toolset had before the deploy or has now."""
    has_tools = old["tools"].rpartition(".")[2] != ""
    is_same = old["kind"].partition(":")[0] == new["kind"].partition(":")[0]
    return (
        has_tools
        and is_same
        and old["tools"] == new["tools"]
        and not (old["place"] or new["place"])
    )


def kinds(labels: Collection[str]) -> list[str]:
    """The labels without the tools of toolsets, which a conversation may change."""
    return [each.partition("{")[0] for each in labels]


def tool_names(toolset: Any, depth: int = _MAX_NESTING) -> set[str]:
    """Up to four tool names, read from attributes, since the `tools` property is users' code."""
    if is_toolkit(toolset):  # Only its platform knows them, but it may have a name.
        return {each for each in map(vars(toolset).get, ("name", "_id")) if type(each) is str}
    own = vars(toolset)
    tools = [each for each in toolset._held() if type(each).__name__ == "Tool"]
    names: set[Any] = set()
    for each in (*own.get("_given", ()), *toolset._methods.values(), *tools):
        names |= tool_names(each, depth - 1) if depth and _is_toolset(each) else {_name_of(each)}
    names = names.intersection(toolset.include or names).difference([None, *toolset.exclude])
    return set(sorted(names)[:_MAX_TOOLS])


def _is_toolset(value: Any) -> bool:
    """Whether it is a conversation's own toolset or toolkit. A shared one needs no label."""
    is_ours = is_holder(value) and hasattr(type(value), "_admits")
    return is_toolkit(value) or (is_ours and not value.shared)


def _name_of(item: Any) -> str | None:
    if type(item) is FunctionType or type(item) in METHODS:
        return str(item.__name__)
    if is_holder(item):
        own_id = vars(item).get("id") if hasattr(type(item), "id") else None  # A toolset's.
        return type(item).__name__ + (f":{own_id}" if own_id else "")
    if callable(item) or (layout_of(type(item)).is_model and is_live(item)):
        own = getattr(item, "__dict__", {})
        return name if type(name := own.get("name") or own.get("__name__")) is str else None
    return None
