"""Where each agent and toolset of a conversation comes from, and so how to get it again.

An address is `["agent", name]` for one made by its declaration, `["toolset", name]` for the copy
of a template, or `["made", number]` for one that a tool constructed. A third item names a part:
one that the constructor of that holder makes.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from typing import Any

from toolspan.agents.registry import unused_name
from toolspan.tools.holder import ToolHolder, holder_of

Address = tuple[Any, ...]


@dataclass(eq=False)
class Entry:
    """A holder, as its constructor left it."""

    holder: ToolHolder
    address: Address
    rebuilt: dict[str, Any] = field(default_factory=dict)
    """The attributes that the constructor will make again, and that are therefore not stored."""
    names: Set[str] = frozenset()
    """All the attributes that the constructor sets."""
    defaults: Set[str] = frozenset()
    """Those that it left equal to their class attributes."""
    given: list[Any] = field(default_factory=list)
    held: list[Any] = field(default_factory=list)
    """What it then held, among which are the tools that the constructor made."""
    parts: dict[str, "Entry"] = field(default_factory=dict)


class Directory:
    """Entries by holder and by address."""

    def __init__(self, is_rebuilt: Callable[[ToolHolder, str, Any], bool]) -> None:
        self.by_id: dict[int, Entry] = {}
        self.by_address: dict[Address, Entry] = {}
        self._is_rebuilt = is_rebuilt

    def add(self, holder: ToolHolder, address: Address) -> Entry:
        """Give a holder its address. It need not be constructed yet."""
        entry = self.by_id[id(holder)] = self.by_address[address] = Entry(holder, address)
        return entry

    def survey(self, root: Entry, since: int) -> None:
        """Note what a constructor has just made: all that was born after `since`."""
        waiting = [root]
        for entry in waiting:
            holder = entry.holder
            entry.given, entry.held = holder._given, list(holder._held())
            attributes = holder._attributes()
            entry.names = attributes.keys()
            entry.defaults = {k for k, v in holder._defaults.items() if attributes.get(k) == v}
            own = ((k, v) for k, v in attributes.items() if k not in entry.defaults)
            entry.rebuilt = {k: v for k, v in own if self._is_rebuilt(holder, k, v)}
            for part in self._new_parts(entry, since):
                key = unused_name(part, root.parts)
                root.parts[key] = self.add(part, (*root.address, key))
                waiting.append(root.parts[key])

    def _new_parts(self, entry: Entry, since: int) -> Iterator[ToolHolder]:
        for holder in map(holder_of, entry.held):
            if holder is not None and holder._born > since and id(holder) not in self.by_id:
                yield holder
