"""Agents and toolsets for backends that hold no process per conversation."""

import logging
from collections.abc import Mapping
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.agents.instances import AgentInstances, BoundAgent
from toolspan.agents.registry import AgentRegistry, AgentSpec
from toolspan.context.session import LiveSession
from toolspan.state.addresses import Address, Directory, Entry
from toolspan.state.classes import Classes
from toolspan.state.codec import Codec, UnstorableError, is_data, is_mutable_data
from toolspan.state.references import References, same
from toolspan.state.undoing import writes_undone
from toolspan.tools.holder import ToolHolder, next_birth
from toolspan.tools.tool import Tool
from toolspan.types.errors import UnsupportedError

log = logging.getLogger("toolspan")

_AGENT_SETTINGS = ("name", "instructions", "model", "options")
_TOOLSET_SETTINGS = ("id", "include", "exclude")


class TravellingCast(AgentInstances):
    """A cast in which every agent and toolset has an address. `records` stores and opens it."""

    def __init__(self, registry: AgentRegistry, session: LiveSession, classes: Classes) -> None:
        super().__init__(registry, session)
        self.classes = classes
        self.references = References(self)
        self.codec = Codec(classes, self.references)
        self.directory = Directory(self.is_rebuilt)
        self.reached: dict[Address, Entry] = {}
        """The holders that the state being written refers to."""
        self.unconstructed: dict[Entry, Any] = {}
        """While state is opened: the stored records of holders that are only allocated."""

    def make(self, declared: AgentSpec) -> Agent:
        address = ("agent", declared.name)
        if address not in self.directory.by_address:
            since = next_birth()
            self.directory.survey(self.directory.add(self.construct(declared), address), since)
        return self.directory.by_address[address].holder  # type: ignore[return-value]

    def note_copy(self, template: ToolHolder, own: ToolHolder) -> None:
        if name := self.registry.template_names.get(id(template)):
            self.directory.survey(self.directory.add(own, ("toolset", name)), own._born)

    def seat(self, declared: AgentSpec, agent: Agent) -> BoundAgent:
        member = super().seat(declared, agent)
        if id(agent) not in self.directory.by_id:
            entry = self._add_made(agent)
            if type(agent) is Agent:
                # It will be rebuilt from its declaration, so all that differs from that is stored.
                sample = vars(declared.sample)
                entry.rebuilt = {
                    k: v for k, v in vars(agent).items() if same(v, sample.get(k, ...))
                }
                member.replacement = None if member.table is declared.table else member.tools()
            else:
                self.directory.survey(entry, agent._born)
        return member

    def reach(self, holder: ToolHolder) -> Entry:
        """The holder's entry, which the state must now hold."""
        if name := self.registry.template_names.get(id(holder)):
            return self.at(("toolset", name))
        if id(holder) not in self.directory.by_id:
            if isinstance(holder, Agent) and self.registry.declaration_of(holder):
                holder = self.adopt(holder).agent
            elif id(holder := self.copier.own(holder)) not in self.directory.by_id:
                self.directory.survey(self._add_made(holder), holder._born)
        entry = self.directory.by_id[id(holder)]
        self.reached[entry.address[:2]] = self.directory.by_address[entry.address[:2]]
        return entry

    def at(self, address: Address) -> Entry:
        """The entry at an address. AgentSpec agents and templates are made when asked for."""
        if address not in self.directory.by_address:
            match address:
                case (kind, key, _):
                    self.constructed(self.at((kind, key)))
                case ("agent", name):
                    self.make(self.registry.agents[name])
                case ("toolset", name):
                    template = self.registry.templates[name]
                    if self.copier.own(template) is template:  # All conversations share it.
                        return Entry(template, address)
        return self.directory.by_address[address]

    def constructed(self, entry: Entry) -> Entry:
        """The entry, once its constructor has run."""
        if record := self.unconstructed.pop(entry, None):
            args, kwargs = self.codec.read(record["arguments"])
            own = filter(self.references.is_userdata, (*args, *kwargs.values()))
            since = next_birth()
            try:
                with writes_undone(own, self.dependency_ids):
                    entry.holder._construct(args, kwargs)
            except Exception:  # It may read userdata that has changed, such as an emptied cart.
                if not record.get("like_sample"):
                    raise
                self._copy_sample(entry.holder, self.registry.agents[record["agent"]].sample)
            entry.holder._is_local = False
            self.directory.survey(self.directory.by_id[id(self.localised(entry.holder))], since)
        return entry

    def is_like_sample(self, entry: Entry, declared: AgentSpec) -> bool:
        """Whether its declaration and its stored data give the whole agent, constructor or not."""
        sample = vars(declared.sample)
        return (
            not entry.parts
            and entry.given == declared.fixed
            and all(
                k in _AGENT_SETTINGS and same(v, sample.get(k)) for k, v in entry.rebuilt.items()
            )
            and entry.names >= sample.keys() & _AGENT_SETTINGS
        )

    def _copy_sample(self, agent: ToolHolder, sample: Agent) -> None:
        for name in agent._attributes().keys() - agent._defaults.keys():
            del vars(agent)[name]
        vars(agent).update({k: v for k, v in vars(sample).items() if k in _AGENT_SETTINGS})
        agent._given = list(sample._given)

    def check_replacement(self, tools: list[Any]) -> None:
        self.references.begin(inside_userdata=False)
        undeclared = [
            t for t in self.flattener.offered(tools) if t.name not in self.registry.by_tool_name
        ]
        unnamed = (t for t in tools if isinstance(t, Tool) and not self.references.name_of(t))
        for tool in (*undeclared, *unnamed):
            error = UnsupportedError(
                f"update_tools got {tool.name!r}, which the app does not declare, and this backend "
                "cannot store code. List it in App(tools=[...]), or use enabled=."
            )
            log.error("%s", error)
            raise error

    def _add_made(self, holder: ToolHolder) -> Entry:
        taken = (address[1] for address in self.directory.by_address if address[0] == "made")
        return self.directory.add(holder, ("made", max(taken, default=0) + 1))

    def is_rebuilt(self, holder: ToolHolder, name: str, value: Any) -> bool:
        """Whether an attribute is left to the constructor: configuration, or a live object."""
        if isinstance(value, ToolHolder) or id(value) in self.dependency_ids:
            return isinstance(value, Agent) and not self.registry.declaration_of(value)
        if self._is_setting(holder, name, value) or not is_data(value):
            return True
        try:
            Codec(self.classes, _Probe(self.dependency_ids)).write(value)
        except UnstorableError as error:
            return error.is_live
        return False

    def _is_setting(self, holder: ToolHolder, name: str, value: Any) -> bool:
        """Settings are not stored, so that a deploy changes them in conversations under way."""
        if not isinstance(holder, Agent):
            return name in _TOOLSET_SETTINGS and not is_mutable_data(value)
        if name == "instructions" and (declared := self.registry.declaration_of(holder)):
            return bool(value == declared.sample.instructions)  # Other text may hold a new id.
        return name in _AGENT_SETTINGS


class _Probe:
    """Names all that could have a name, without looking anything up."""

    def __init__(self, dependency_ids: Mapping[int, object]) -> None:
        self._ids = dependency_ids

    def ids(self) -> Mapping[int, object]:
        return self._ids

    def name_of(self, value: Any) -> list[Any] | None:
        return ["named"] if isinstance(value, Tool | ToolHolder) or id(value) in self._ids else None

    def named(self, name: list[Any]) -> Any:
        raise LookupError(name)
