"""One conversation's own agents and toolsets."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from toolspan.context.context import Context
from toolspan.context.session import LiveSession
from toolspan.conversation.agent import Agent
from toolspan.conversation.copies import renewed_agent, renewed_toolset
from toolspan.conversation.roster import Declared, Roster
from toolspan.conversation.tables import ToolList, ToolTable
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Flattener, Toolset, by_name
from toolspan.types.errors import DefinitionError, suggest

log = logging.getLogger("toolspan")


class Member:
    """An agent in one conversation, with the tools that it has now."""

    def __init__(self, cast: "Cast", declared: Declared, agent: Agent, from_tool: bool) -> None:
        self.declared = declared
        self.agent = agent
        self.from_tool = from_tool
        """Whether a tool constructed it, so that its declaration cannot."""
        self.session = cast.session
        self.replacement: list[Any] | None = None
        """What `update_tools` was last given."""
        self._cast = cast
        self._last = declared.table.tools
        given = agent._given
        if given is declared.sample._given or given == declared.sample._given:
            table, toolsets = declared.table, [given[i] for i in declared.toolset_positions]
        else:
            table = ToolTable(agent.name, [*given, *agent._methods.values()], cast.flattener)
            toolsets = [each for each in given if isinstance(each, Toolset)]
        self.first_table = self.table = table
        self.first_toolsets = self.toolsets = [cast.own(each) for each in toolsets]
        cast.swap_shared_toolsets(agent)
        agent._place = self

    def tools(self) -> list[Any]:
        return [*(tool.bound_to(self.agent) for tool in self.table.tools), *self.toolsets]

    def replace_tools(self, sources: list[Any]) -> None:
        table = ToolTable(self.agent.name, sources, self._cast.flattener)
        toolsets = [self._cast.own(each) for each in sources if isinstance(each, Toolset)]
        for tool in self._with_toolsets(table, toolsets):
            tool.signature  # noqa: B018  (a faulty definition fails here, in the code that added it)
        replacement = [*table.tools, *toolsets]
        self._cast.check_replacement(replacement)
        self.table, self.toolsets, self.replacement = table, toolsets, replacement

    def find(self, name: str) -> Tool | None:
        """The tool of that name, enabled or not."""
        if tool := self.table.named.get(name):
            return tool.bound_to(self.agent)
        offered = self._cast.flattener.offered(self.toolsets)
        return next((tool for tool in offered if tool.name == name), None)

    def enabled_tools(self, ctx: Context) -> ToolList:
        """The tools to offer now."""
        if not (self.toolsets or self.table.conditional):
            return self.table.tools
        tools = self._with_toolsets(self.table, self.toolsets)
        enabled = ToolList(tool for tool in tools if not tool.enabled or is_enabled(tool, ctx))
        if enabled != self._last:
            self._last = enabled
        return self._last

    def _with_toolsets(self, table: ToolTable, toolsets: list[Toolset]) -> tuple[Tool, ...]:
        if not toolsets:
            return table.tools
        tools = [*table.tools, *self._cast.flattener.offered(toolsets)]
        return tuple(by_name(tools, f"Agent {self.agent.name!r}").values())


def is_enabled(tool: Tool, ctx: Context) -> bool:
    """A predicate that raises counts as a no."""
    try:
        return tool.enabled is None or bool(tool.enabled(ctx))
    except Exception:
        log.exception("enabled= of tool %s raised, so the tool is withheld", tool.name)
        return False


class Cast(Mapping[str, Agent]):
    """`session.agents`. An agent is constructed when it is first needed."""

    def __init__(self, roster: Roster, session: LiveSession) -> None:
        self.roster = roster
        self.session = session
        self.flattener = Flattener(roster.flattener.import_hook, roster.flattener)
        self.members: dict[str, Member] = {}
        self._copies: dict[int, Toolset] = {}

    def __getitem__(self, name: str) -> Agent:
        if name not in self:
            raise KeyError(f"There is no agent {name!r}. {suggest(name, self)}")
        return self.member(name).agent

    def __contains__(self, name: object) -> bool:
        return name in self.roster.agents

    def __iter__(self) -> Iterator[str]:
        return iter(self.roster.agents)

    def __len__(self) -> int:
        return len(self.roster.agents)

    def member(self, name: str) -> Member:
        """This conversation's agent of that declared name."""
        if name not in self.members:
            declared = self.roster.agents[name]
            self.members[name] = self.seat(declared, declared.make(), from_tool=False)
        return self.members[name]

    def admit(self, agent: object) -> Member:
        """The member for an agent that a tool returned."""
        if not isinstance(agent, Agent):
            raise DefinitionError(f"{agent!r} is not an Agent. Return an instance, not a class.")
        place = agent._place
        if isinstance(place, Member) and place.session is self.session:
            return place
        if (declared := self.roster.declaration_of(agent)) is None:
            raise DefinitionError(
                f"agent {agent.name!r} ({type(agent).__name__}) is not declared. Name its class "
                "in the tool's return annotation, or list it in App(agents=[...])."
            )
        if agent is declared.sample:
            return self.member(declared.name)
        return self.seat(declared, renewed_agent(agent) if place else agent, from_tool=True)

    def seat(self, declared: Declared, agent: Agent, from_tool: bool) -> Member:
        return Member(self, declared, agent, from_tool)

    def check_replacement(self, tools: list[Any]) -> None:
        """Refuse tools that this conversation cannot keep. A live one keeps any."""

    def own(self, toolset: Toolset) -> Toolset:
        """The toolset itself if it was made for this conversation, or else a copy."""
        if toolset.shared:
            return toolset
        if id(toolset) in self._copies:
            return self._copies[id(toolset)]
        own = toolset
        if id(toolset) in self.roster.shared_toolsets:
            own = self._copies[id(toolset)] = renewed_toolset(toolset)
        own._given = [self.own(each) if isinstance(each, Toolset) else each for each in own._given]
        self.swap_shared_toolsets(own)
        return own

    def swap_shared_toolsets(self, holder: object) -> None:
        """Point attributes at this conversation's copies."""
        if self.roster.shared_toolsets:
            for name, value in list(vars(holder).items()):
                if id(value) in self.roster.shared_toolsets:
                    setattr(holder, name, self.own(value))
