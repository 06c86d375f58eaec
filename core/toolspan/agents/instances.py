"""One conversation's own agents and toolsets."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.agents.dependencies import named_parts
from toolspan.agents.registry import AgentSpec
from toolspan.agents.shared import SharedObjects
from toolspan.agents.tables import ToolList, ToolTable
from toolspan.agents.task import Task
from toolspan.agents.templates import Templates
from toolspan.context.context import Context
from toolspan.context.session import LiveSession
from toolspan.tools.choices import current_values
from toolspan.tools.choosers import as_sources
from toolspan.tools.sources import Flattener, by_name
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Toolset
from toolspan.types.calls import FunctionCall, Outcome
from toolspan.types.errors import DefinitionError, suggest

log = logging.getLogger("toolspan")


class BoundAgent:
    """An agent in one conversation, with the tools that it has now."""

    def __init__(self, instances: "AgentInstances", spec: AgentSpec, agent: Agent) -> None:
        self.spec = spec
        self.agent = agent
        self.session = instances.session
        self.replacement: list[Any] | None = None
        """What `update_tools` was last given."""
        self.finished_by: FunctionCall | None = None
        """The call that has finished this task, until the conversation goes back."""
        self.result: Outcome | None = None
        """What the task's `then` gave to that call."""
        self._shown: dict[Tool, tuple[list[list[Any]], Tool]] = {}
        self._instances = instances
        self.table, self.toolsets = spec.table, list[Toolset]()
        if agent._given is not spec.fixed:
            sources = [*agent._given, *agent._methods.values()]
            self.table, self.toolsets = self._split_tools_and_toolsets(sources)
        self._last = self.table.tools
        agent._place = self

    def _split_tools_and_toolsets(self, sources: list[Any]) -> tuple[ToolTable, list[Toolset]]:
        table = ToolTable(self.agent.name, sources, self._instances.flattener)
        return table, [each for each in sources if isinstance(each, Toolset)]

    def tools(self) -> list[Any]:
        return [*(tool.bound_to(self.agent) for tool in self.table.tools), *self.toolsets]

    def replace_tools(self, sources: list[Any]) -> None:
        sources = self._instances.templates.with_own_toolsets(sources)
        table, toolsets = self._split_tools_and_toolsets(sources)
        for tool in self._named_once([*table.tools, *self._instances.flattener.offered(toolsets)]):
            tool.check()
        self._instances.check_replacement(sources)
        self.set_tools(sources)

    def set_tools(self, sources: list[Any]) -> None:
        """Replace the tools with ones that have been checked."""
        self.table, self.toolsets = self._split_tools_and_toolsets(sources)
        self.replacement = self.tools()

    def find(self, name: str, ctx: Context, host_tools: Sequence[Tool] = ()) -> Tool | None:
        """The tool of that name, enabled or not."""
        tool = None if self._has_chooser else self.table.named.get(name)
        if tool is None:
            tool = next((e for e in self._current(ctx, host_tools) if e.name == name), None)
        return tool and self._instances.templates.on_own_toolkit(tool.bound_to(self.agent))

    def enabled_tools(self, ctx: Context, host_tools: Sequence[Tool] = ()) -> ToolList:
        """The tools to offer now, as the model is to see them."""
        tools: Iterable[Tool] = self.table.tools
        if self.toolsets or host_tools or self._has_chooser:
            tools = self._named_once(self._current(ctx, host_tools))
        elif not self.table.conditional:
            return self.table.tools
        enabled = ToolList(
            self._with_choices(tool, ctx) if tool.has_choices else tool
            for tool in tools
            if not tool.enabled or is_enabled(tool, ctx)
        )
        if enabled != self._last:
            self._last = enabled
        return self._last

    @property
    def _has_chooser(self) -> bool:
        return self.agent._chooser is not None and self.replacement is None

    def _current(self, ctx: Context, host_tools: Sequence[Tool]) -> Iterator[Tool]:
        def choose(holder: Any) -> list[Any]:
            return list(
                self._instances.templates.with_own_toolsets(as_sources(holder._chooser(ctx)))
            )

        if self._has_chooser:
            sources = [*choose(self.agent), *self.agent._permanent_tools()]
        else:
            sources = [*self.table.tools, *self.toolsets]
        return self._instances.flattener.offered([*sources, *host_tools], choose)

    def _with_choices(self, tool: Tool, ctx: Context) -> Tool:
        """The tool with its current choices. It is cached, so that its platform's form is too."""
        values = current_values(tool.signature.arguments.choices, ctx)
        known = self._shown.get(tool.origin)
        if known is None or known[0] != values:
            known = self._shown[tool.origin] = values, tool.showing(values)
        return known[1]

    def _named_once(self, tools: Iterable[Tool]) -> Iterable[Tool]:
        return by_name(tools, f"Agent {self.agent.name!r}").values()


def is_enabled(tool: Tool, ctx: Context) -> bool:
    """Whether the tool's `enabled=` lets it run now. If that raises, it does not."""
    try:
        return tool.enabled is None or bool(tool.enabled(ctx))
    except BaseException:
        log.exception("enabled= of tool %s raised, so the tool is withheld", tool.name)
        return False


class AgentInstances(Mapping[str, Agent]):
    """`session.agents`. An agent is constructed when it is first needed.

    Attributes:
        bound: The agents that the conversation has so far, by declared name.
        stack: The active agent, last, and before it those that wait for a task to finish.
    """

    is_stale = False
    """Its state is older than what the conversation has done, so no tool may run."""
    private_copy: Callable[[Any], Any] | None = None
    """Copies a constructor's arguments, where it may have to run again."""

    def __init__(self, shared: SharedObjects, session: LiveSession) -> None:
        self.shared, self.registry, self.session = shared, shared.registry, session
        self.flattener = Flattener(self.registry.flattener.import_hook, self.registry.flattener)
        self.bound: dict[str, BoundAgent] = {}
        self.stack: list[BoundAgent] = []
        self.dependencies = dict(named_parts(session.dependencies))
        dependency_ids = set(map(id, self.dependencies.values()))
        self.templates = Templates(shared, dependency_ids, self.note_constructed)
        session.agents = self

    def __getitem__(self, name: str) -> Agent:
        if name not in self:
            raise KeyError(f"There is no agent {name!r}. {suggest(name, self)}")
        return self.bind(name).agent

    def __contains__(self, name: object) -> bool:
        return name in self.registry.agents

    def __iter__(self) -> Iterator[str]:
        return iter(self.registry.agents)

    def __len__(self) -> int:
        return len(self.registry.agents)

    @property
    def active(self) -> BoundAgent:
        return self.stack[-1]

    @property
    def unfinished(self) -> list[BoundAgent]:
        """The stack without the tasks that have their answer."""
        return [each for each in self.stack if each.finished_by is None]

    def set_stack(self, stack: list[BoundAgent]) -> None:
        """Make the last of these agents the active one."""
        for each in self.stack:
            if each not in stack or each is stack[-1]:
                each.finished_by = each.result = None
        self.stack = stack
        self.bound[stack[-1].spec.name] = stack[-1]

    def is_shared(self, value: Any) -> bool:
        """Whether it is a global or a dependency, and so not this conversation's to store."""
        return id(value) in self.shared.by_id or any(value is e for e in self.dependencies.values())

    def begin(self) -> None:
        """Make the userdata and the first agent of a new conversation."""
        self.session.userdata = self.shared.make_userdata()
        self.note_constructed(self.session.userdata, self.shared.userdata)
        self.set_stack([self.bind(self.registry.entry.name)])

    def bind(self, name: str) -> BoundAgent:
        """This conversation's agent of that declared name."""
        with self.templates.lock:
            if name not in self.bound:
                spec = self.registry.agents[name]
                self.bound[name] = BoundAgent(self, spec, self.construct(spec))
            return self.bound[name]

    def construct(self, spec: AgentSpec) -> Agent:
        """A new agent, made by its declaration."""
        spec.require_no_arguments()
        agent = spec.source if isinstance(spec.source, Agent) else spec.source()
        agent = self._as_own(agent, spec)
        self.note_constructed(agent, spec.sample)
        return agent

    def adopt(self, agent: object) -> BoundAgent:
        """Take in an agent that a tool returned."""
        if not isinstance(agent, Agent):
            raise DefinitionError(f"{agent!r} is not an Agent. Return an instance, not a class.")
        place = agent._place
        if isinstance(place, BoundAgent) and place.session is self.session:
            return place
        if (spec := self.registry.declaration_of(agent)) is None:
            raise DefinitionError(
                f"agent {agent.name!r} ({type(agent).__name__}) is not declared. Name its class "
                "in the tool's return annotation, or list it in App(agents=[...])."
            )
        if agent is spec.sample:
            return self.bind(spec.name)
        own = self._as_own(agent, spec)
        if isinstance(agent, Task) and own is not agent and vars(agent).get("then"):
            raise DefinitionError(
                f"task {agent.name!r} was made outside this conversation, so its then= would be "
                "shared between callers. Make the task in the tool that returns it."
            )
        self.note_constructed(own, spec.sample if type(own) is Agent else None)
        return BoundAgent(self, spec, own)

    def _as_own(self, agent: Agent, spec: AgentSpec) -> Agent:
        if agent._place or self.templates.is_template(agent):
            agent = self.templates.new_agent_like(agent)
        if spec.fixed is not None and agent._given is not spec.fixed and agent._given == spec.fixed:
            agent._given = spec.fixed
        return self.templates.localised(agent)

    def note_constructed(self, value: Any, sample: Any) -> None:
        """A hook for stored state, called after an agent, a toolset or the userdata is made.

        `sample` is its counterpart from start-up, or None if a tool made it.
        """

    def check_replacement(self, tools: list[Any]) -> None:
        """A hook for stored state, which refuses tools that cannot be stored."""
