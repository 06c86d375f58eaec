"""One conversation's own agents and toolsets."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.agents.dependencies import named_parts
from toolspan.agents.registry import AgentRegistry, AgentSpec
from toolspan.agents.tables import ToolList, ToolTable
from toolspan.agents.templates import Copier, H
from toolspan.context.context import Context
from toolspan.context.session import LiveSession
from toolspan.tools.holder import ToolHolder
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Flattener, Toolset, by_name
from toolspan.types.errors import DefinitionError, suggest

log = logging.getLogger("toolspan")


class BoundAgent:
    """An agent in one conversation, with the tools that it has now."""

    def __init__(self, cast: "AgentInstances", declared: AgentSpec, agent: Agent) -> None:
        self.declared = declared
        self.agent = agent
        self.session = cast.session
        self.replacement: list[Any] | None = None
        """What `update_tools` was last given."""
        self._cast = cast
        self.table, self.toolsets = declared.table, list[Toolset]()
        if agent._given is not declared.fixed:
            self.table, self.toolsets = self._sorted([*agent._given, *agent._methods.values()])
        self._last = self.table.tools
        agent._place = self

    def _sorted(self, sources: list[Any]) -> tuple[ToolTable, list[Toolset]]:
        table = ToolTable(self.agent.name, sources, self._cast.flattener)
        return table, [each for each in sources if isinstance(each, Toolset)]

    def tools(self) -> list[Any]:
        return [*(tool.bound_to(self.agent) for tool in self.table.tools), *self.toolsets]

    def replace_tools(self, sources: list[Any]) -> None:
        table, toolsets = self._sorted(self._cast.copier.local(sources))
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


class AgentInstances(Mapping[str, Agent]):
    """`session.agents`. An agent is constructed when it is first needed."""

    def __init__(self, registry: AgentRegistry, session: LiveSession) -> None:
        self.registry = registry
        self.session = session
        self.flattener = Flattener(registry.flattener.import_hook, registry.flattener)
        self.members: dict[str, BoundAgent] = {}
        self.dependencies = dict(named_parts(session.dependencies))
        self.dependency_ids = {id(each): each for each in self.dependencies.values()}
        self.copier = Copier(registry.born, self.dependency_ids, self.note_copy)

    def __getitem__(self, name: str) -> Agent:
        if name not in self:
            raise KeyError(f"There is no agent {name!r}. {suggest(name, self)}")
        return self.member(name).agent

    def __contains__(self, name: object) -> bool:
        return name in self.registry.agents

    def __iter__(self) -> Iterator[str]:
        return iter(self.registry.agents)

    def __len__(self) -> int:
        return len(self.registry.agents)

    def member(self, name: str) -> BoundAgent:
        """This conversation's agent of that declared name."""
        if name not in self.members:
            declared = self.registry.agents[name]
            self.members[name] = self.adopt(self.make(declared), declared)
        return self.members[name]

    def adopt(self, agent: object, declared: AgentSpec | None = None) -> BoundAgent:
        """The member for an agent that a tool returned."""
        if not isinstance(agent, Agent):
            raise DefinitionError(f"{agent!r} is not an Agent. Return an instance, not a class.")
        place = agent._place
        if isinstance(place, BoundAgent) and place.session is self.session:
            return place
        if (declared := declared or self.registry.declaration_of(agent)) is None:
            raise DefinitionError(
                f"agent {agent.name!r} ({type(agent).__name__}) is not declared. Name its class "
                "in the tool's return annotation, or list it in App(agents=[...])."
            )
        if agent is declared.sample:
            return self.member(declared.name)
        return self.seat(declared, self.localised(self.copier.renewed(agent) if place else agent))

    def construct(self, declared: AgentSpec) -> Agent:
        """A new agent, made by its declaration."""
        declared.require_no_arguments()
        agent = declared.source if isinstance(declared.source, Agent) else declared.source()
        is_shared = agent is declared.sample or agent._place
        return self.localised(self.copier.renewed(agent) if is_shared else agent)

    def localised(self, holder: H) -> H:
        """The holder, with no more references to templates."""
        declared = self.registry.declaration_of(holder) if isinstance(holder, Agent) else None
        if declared and declared.fixed is not None and holder._given == declared.fixed:
            holder._given = declared.fixed
        return self.copier.localised(holder)

    def make(self, declared: AgentSpec) -> Agent:
        """The agent of that name, for a conversation that has none yet."""
        return self.construct(declared)

    def seat(self, declared: AgentSpec, agent: Agent) -> BoundAgent:
        return BoundAgent(self, declared, agent)

    def note_copy(self, template: ToolHolder, own: ToolHolder) -> None:
        """A template has been copied."""

    def check_replacement(self, tools: list[Any]) -> None:
        """Refuse tools that this conversation cannot keep. A live one keeps any."""
