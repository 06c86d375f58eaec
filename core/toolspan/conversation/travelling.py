"""Agents and toolsets for backends that hold no process per conversation."""

from collections.abc import Iterator
from typing import Any

from toolspan.context.session import LiveSession
from toolspan.conversation.agent import Agent
from toolspan.conversation.cast import Cast, Member
from toolspan.conversation.classes import Classes
from toolspan.conversation.codec import Codec, UnstorableError, is_data, step
from toolspan.conversation.dependencies import named_parts
from toolspan.conversation.roster import Declared, Roster, nested_toolsets
from toolspan.tools.holder import BOOKKEEPING, ToolHolder
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Toolset, tools_in_attributes
from toolspan.types.errors import DefinitionError

_CONFIGURATION = ("name", "instructions", "model", "options", "id", "include", "exclude")
_SPARE = ""  # The owner of what App(tools=...) declared.


class TravellingCast(Cast):
    """A cast that can be written as JSON data. A stored agent is rebuilt when it is needed."""

    def __init__(
        self, roster: Roster, session: LiveSession, classes: Classes, stored: dict[str, Any]
    ) -> None:
        super().__init__(roster, session)
        self.codec = Codec(classes, self)
        self._stored = dict(stored)
        self._probing = False
        self._unfinished: dict[str, Agent] = {}  # Two agents may each be the other's argument.
        self._dependencies = dict(named_parts(session.dependencies))
        self._dependency_names = {id(each): name for name, each in self._dependencies.items()}

    def write(self) -> dict[str, Any]:
        """Every agent that this conversation has used."""
        records = dict(self._stored)
        for name, member in list(self.members.items()):
            with step(f"agents[{name!r}]"):
                records[name] = self._record(member)
        return records

    def _record(self, member: Member) -> dict[str, Any]:
        agent = member.agent
        record: dict[str, Any] = {}
        if member.from_tool and type(agent) is not Agent:
            with step(".arguments"):
                args, kwargs = agent._constructed_with
                record["arguments"] = [self.codec.write(list(args)), self.codec.write(kwargs)]
        if data := self._data(agent):
            record["data"] = data
        if member.replacement is not None:
            with step(".tools"):
                record["tools"] = self.codec.write(member.replacement)
        for key, toolset in _toolsets(member):
            with step(f".toolsets[{key!r}]"):
                if data := self._data(toolset):
                    record.setdefault("toolsets", {})[key] = data
        return record

    def _data(self, holder: ToolHolder) -> Any:
        rebuilt = vars(holder)["_rebuilt"]
        data = {
            name: value
            for name, value in list(vars(holder).items())
            if name not in BOOKKEEPING
            and name not in holder._methods
            and not (name in rebuilt and rebuilt[name] is value)
        }
        return self.codec.write_fields(data)

    def member(self, name: str) -> Member:
        if name in self.members or name not in self._stored:
            return super().member(name)
        record, declared = self._stored[name], self.roster.agents[name]
        if "arguments" in record:
            cls = type(declared.sample)
            agent = self._unfinished[name] = cls.__new__(cls)
            args, kwargs = agent._constructed_with = self.codec.read(record["arguments"])
            cls.__init__(agent, *args, **kwargs)
        else:
            agent = declared.make()
        member = self.members[name] = self.seat(declared, agent, "arguments" in record)
        vars(agent).update(self.codec.read(record.get("data", {})))
        if "tools" in record:
            member.replace_tools(self.codec.read(record["tools"]))
        for key, toolset in _toolsets(member):
            vars(toolset).update(self.codec.read(record.get("toolsets", {}).get(key, {})))
        return member

    def seat(self, declared: Declared, agent: Agent, from_tool: bool) -> Member:
        member = super().seat(declared, agent, from_tool)
        if from_tool and type(agent) is Agent:
            # It will be rebuilt from its declaration, so whatever differs from that must travel.
            sample = vars(declared.sample)
            same = {k: v for k, v in vars(agent).items() if _same(v, sample.get(k, ...))}
            vars(agent)["_rebuilt"] = same
            if member.table is not declared.table:
                member.replacement = member.tools()
        else:
            self._note_rebuilt(agent)
        return member

    def own(self, toolset: Toolset) -> Toolset:
        own = super().own(toolset)
        if not own.shared and "_rebuilt" not in vars(own):
            self._note_rebuilt(own)
        return own

    def _note_rebuilt(self, holder: ToolHolder) -> None:
        """Remember the live objects that the constructor made, for it will make them again."""
        vars(holder)["_rebuilt"] = {
            name: value
            for name, value in vars(holder).items()
            if name not in BOOKKEEPING and (name in _CONFIGURATION or self._is_live(value))
        }

    def _is_live(self, value: Any) -> bool:
        if not is_data(value):
            return True
        self._probing = True  # The cast is half built, so a tool cannot be looked up yet.
        try:
            self.codec.write(value)
        except UnstorableError:
            return True
        finally:
            self._probing = False
        return False

    def check_replacement(self, tools: list[Any]) -> None:
        for each in tools:
            if self._declared_name(each) is None:
                name = each.id if isinstance(each, Toolset) else each.name
                raise DefinitionError(
                    f"update_tools got {name!r}, which the app does not declare, and this backend "
                    "cannot store code. List it in App(tools=[...]), or use enabled=."
                )

    def ids(self) -> set[int]:
        return {id(self.session.userdata), *self._dependency_names}

    def name_of(self, value: Any) -> list[str] | None:
        if value is self.session.userdata:
            return ["userdata"]
        if id(value) in self._dependency_names:
            return ["dependency", self._dependency_names[id(value)]]
        if type(value) is dict or type(value) is list:
            return None
        if isinstance(value, Agent):
            declared = self.roster.declaration_of(value)
            return ["agent", declared.name] if declared else None
        if not isinstance(value, Tool | Toolset):
            return None
        return ["tool"] if self._probing else self._declared_name(value)

    def named(self, name: list[str]) -> Any:
        match name:
            case ["userdata"]:
                return self.session.userdata
            case ["dependency", key]:
                return self._dependencies[key]
            case ["agent", key]:
                return self[key] if key not in self._unfinished else self._latest(key)
            case ["tool", owner, key]:
                return next(each for each in self._tools_of(owner) if each.name == key)
            case ["toolset", owner, key]:
                return next(each for each in self._toolsets_of(owner) if each.id == key)
        raise ValueError(f"it names {name}, which this version does not know")

    def _latest(self, name: str) -> Agent:
        return self.members[name].agent if name in self.members else self._unfinished[name]

    def _declared_name(self, item: Tool | Toolset) -> list[str] | None:
        for owner in (_SPARE, *self.roster.agents):
            if isinstance(item, Toolset):
                declared = (
                    self.roster.agents[owner].sample._given if owner else self.roster.spare_sources
                )
                if any(type(each) is type(item) and each.id == item.id for each in declared):
                    return ["toolset", owner, item.id]
            elif item.name in self.roster.names_of(owner) and any(
                each.name == item.name and _same(each.function, item.function)
                for each in self._tools_of(owner)
            ):
                return ["tool", owner, item.name]
        return None

    def _toolsets_of(self, owner: str) -> list[Toolset]:
        if owner == _SPARE:
            return [self.own(e) for e in self.roster.spare_sources if isinstance(e, Toolset)]
        return self.member(owner).first_toolsets

    def _tools_of(self, owner: str) -> Iterator[Tool]:
        if owner != _SPARE and (owner in self.members or owner in self._stored):
            member = self.member(owner)
            yield from (tool.bound_to(member.agent) for tool in member.first_table.tools)
            yield from tools_in_attributes(member.agent)
            yield from self.flattener.possible(member.first_toolsets)
        elif owner == _SPARE:
            yield from self.flattener.possible(self._toolsets_of(owner))
        yield from self.roster.agents[owner].tools if owner else self.roster.spare


def _toolsets(member: Member) -> Iterator[tuple[str, Toolset]]:
    """Each of the agent's toolsets, under its id. A repeated id gets a mark for each repeat."""
    keys: set[str] = set()
    found = nested_toolsets([*member.first_toolsets, *member.toolsets])
    for toolset in {id(each): each for each in found}.values():
        key = toolset.id
        while key in keys:
            key += "+"
        keys.add(key)
        yield key, toolset


def _same(one: Any, other: Any) -> bool:
    """Equal, or closures of one function over equal values."""
    code = getattr(one, "__code__", None)
    return bool(one == other) or (
        code is not None
        and code is getattr(other, "__code__", None)
        and one.__closure__ == other.__closure__
        and getattr(one, "__self__", None) is getattr(other, "__self__", None)
    )
