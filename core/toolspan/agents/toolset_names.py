"""Names for an app's toolsets and toolkits that still mean the same ones after a deploy."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from toolspan.agents.probe import named_in_constructor
from toolspan.agents.registry import AgentRegistry, holders_in
from toolspan.objects.contents import is_live
from toolspan.objects.labels import TOOLSET_LABEL, counterpart, tool_names, toolset_labels
from toolspan.tools.holder import SEARCH_DEPTH, leaves
from toolspan.tools.toolset import Toolset


class ToolsetNames:
    """A name is a label whose tools have their agents' names, as in `toolset:cart{shop.add}`.

    Attributes:
        by_name: Each toolset and toolkit.
    """

    def __init__(self, registry: AgentRegistry) -> None:
        found: dict[int, Any] = {}
        tools: dict[int, set[str]] = {}
        for agent, each in _owned(registry):
            found[id(each)] = each
            own = tool_names(each) or {""}
            tools.setdefault(id(each), set()).update(f"{agent}.{name}" for name in own)
        labels = toolset_labels([(_kind_of(each), tools[key]) for key, each in found.items()])
        self.by_name = dict(zip(labels, found.values(), strict=True))

    def current(self, stored: str) -> str:
        """Today's form of a stored name, which may go on to name a part of the toolset."""
        if not (
            stored.startswith(("toolset:", "toolkit:")) and (old := TOOLSET_LABEL.match(stored))
        ):
            return stored
        return (counterpart(old[0], self.by_name) or old[0]) + stored[old.end() :]


def _kind_of(value: Any) -> str:
    return (
        f"toolset:{value.id}" if isinstance(value, Toolset) else f"toolkit:{type(value).__name__}"
    )


def _owned(registry: AgentRegistry) -> Iterator[tuple[str, Any]]:
    """Pairs of an agent's name and a toolset or toolkit. The name is empty for a spare one."""
    found = set()
    for name, spec in registry.agents.items():
        held = holders_in(spec.sample._held(), besides=[spec.sample])
        toolsets, tools = [each for each in held if isinstance(each, Toolset)], list(spec.tools)
        # A constructor may pick other globals by its arguments.
        for each in leaves(named_in_constructor(type(spec.sample)), SEARCH_DEPTH):
            if issubclass(type(each), Toolset):
                toolsets.append(each)
            elif is_live(each) and not callable(each):
                with suppress(Exception):  # Most of these are clients, not toolkits.
                    tools += registry.flattener.offered([each])
        for each in (*toolsets, *(tool.toolkit for tool in tools if tool.toolkit is not None)):
            found.add(id(each))
            yield name, each
    spares = (*registry.templates.values(), *(tool.toolkit for tool in registry.spare))
    yield from (("", each) for each in spares if each is not None and id(each) not in found)
