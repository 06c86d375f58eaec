"""What stored state refers to by name: userdata, dependencies, agents, toolsets and tools."""

from collections.abc import Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any

from toolspan.agents.agent import Agent
from toolspan.state.addresses import Entry
from toolspan.state.classes import attributes_of
from toolspan.state.codec import is_mutable_data
from toolspan.tools.holder import ToolHolder, holder_of
from toolspan.tools.tool import Tool

if TYPE_CHECKING:
    from toolspan.state.travelling import TravellingCast


class References:
    """The codec's names for one conversation."""

    def __init__(self, cast: "TravellingCast") -> None:
        self._cast = cast
        self._by_id: dict[int, list[Any]] = {}
        self._tools: dict[Entry, dict[str, Tool]] = {}

    def begin(self, *, inside_userdata: bool) -> None:
        """Outside userdata its members have names too, so that an agent can hold one."""
        userdata, dependencies = self._cast.session.userdata, self._cast.dependencies
        members = {} if inside_userdata else _members(userdata)
        self._by_id = {
            **{
                id(v): ["userdata", k]
                for k, v in members.items()
                if type(k) is str and is_mutable_data(v)
            },
            **{id(value): ["dependency", name] for name, value in dependencies.items()},
            id(userdata): ["userdata"],
        }

    def is_userdata(self, value: Any) -> bool:
        """Whether it is the userdata, or one of its direct members."""
        userdata = self._cast.session.userdata
        return any(value is each for each in (userdata, *_members(userdata).values()))

    def ids(self) -> Mapping[int, object]:
        return self._by_id

    def name_of(self, value: Any) -> list[Any] | None:
        if id(value) in self._by_id:
            return self._by_id[id(value)]
        if isinstance(value, Tool):
            return self._tool_name(value)
        if not isinstance(value, ToolHolder):
            return None
        if isinstance(value, Agent):
            if (declared := self._cast.registry.declaration_of(value)) is None:
                return None
            if value is declared.sample:
                return ["template", declared.name]
        return ["holder", *self._cast.reach(value).address]

    def named(self, name: list[Any]) -> Any:
        cast = self._cast
        match name:
            case ["userdata"]:
                return cast.session.userdata
            case ["userdata", key]:
                return _members(cast.session.userdata)[key]
            case ["dependency", key]:
                return cast.dependencies[key]
            case ["template", key]:
                return cast.registry.agents[key].sample
            case ["declared", key, owner]:
                return cast.registry.by_tool_name[key][owner]
            case ["holder", *address]:
                return cast.at(tuple(address)).holder
            case ["method", attribute, *address]:
                return getattr(cast.at(tuple(address)).holder, attribute)
            case ["tool", key, *address]:
                return self._made_by(cast.constructed(cast.at(tuple(address))))[key]
        raise ValueError(f"it names {name}, which this release does not know")

    def _tool_name(self, tool: Tool) -> list[Any] | None:
        holder = holder_of(tool)
        if holder is not None and tool.origin is not tool:
            return ["method", tool._attribute, *self._cast.reach(holder).address]
        for owner, declared in self._cast.registry.by_tool_name.get(tool.name, {}).items():
            if same(declared.function, tool.function) and declared._options == tool._options:
                return ["declared", tool.name, owner]
        if holder is not None:
            self._cast.reach(holder)
        for entry in list(self._cast.directory.by_id.values()):
            if self._made_by(entry).get(tool.name) is tool:
                return ["tool", tool.name, *self._cast.reach(entry.holder).address]
        return None

    def _made_by(self, entry: Entry) -> dict[str, Tool]:
        if entry not in self._tools:
            fixed = (each for each in entry.given if not isinstance(each, ToolHolder))
            held = (each for each in entry.held if isinstance(each, Tool))
            self._tools[entry] = {t.name: t for t in (*held, *self._cast.flattener.offered(fixed))}
        return self._tools[entry]


def _members(userdata: Any) -> Mapping[Any, Any]:
    return userdata if isinstance(userdata, dict) else attributes_of(userdata)


def same(one: Any, other: Any) -> bool:
    """Equal, or closures of one function over the very same values."""
    if one is other or one == other:
        return True
    if not (type(one) is type(other) is FunctionType and one.__code__ is other.__code__):
        return False
    cells = zip(one.__closure__ or (), other.__closure__ or (), strict=True)
    pairs = [(a.cell_contents, b.cell_contents) for a, b in cells]
    return one.__defaults__ == other.__defaults__ and all(
        a is b or (type(a) in (str, int, float) and a == b) for a, b in pairs
    )
