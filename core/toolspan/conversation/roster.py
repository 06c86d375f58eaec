"""Every agent and tool that an app declares, found and checked before the first conversation."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from toolspan.context.threads import is_async
from toolspan.conversation.agent import Agent
from toolspan.conversation.copies import renewed_agent
from toolspan.conversation.sampling import required_parameters, sample_of
from toolspan.conversation.tables import ToolTable
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Flattener, ImportHook, Toolset, by_name, tools_in_attributes
from toolspan.types.errors import DefinitionError

AgentSource = Agent | Callable[..., Agent]


class Declared:
    """One declared agent, known through a sample instance that is never in a conversation."""

    def __init__(self, source: AgentSource, flattener: Flattener) -> None:
        check_source(source)
        self.source = source
        self.needs_arguments = not isinstance(source, Agent) and bool(required_parameters(source))
        self.sample = source if isinstance(source, Agent) else sample_of(source)
        self.name = self.sample.name
        if not isinstance(self.name, str) or not self.name:
            raise DefinitionError(f"An agent's name must be text, not {self.name!r}.")
        prompt = self.sample.instructions
        if not (isinstance(prompt, str) or (callable(prompt) and not is_async(prompt))):
            raise DefinitionError(
                f"The instructions of agent {self.name!r} must be text, or a sync function of the "
                "context that gives text."
            )
        given = self.sample._given
        self.table = ToolTable(self.name, [*given, *self.sample._methods.values()], flattener)
        self.toolset_positions = [i for i, each in enumerate(given) if isinstance(each, Toolset)]
        toolsets = [given[position] for position in self.toolset_positions]
        by_name([*self.table.tools, *flattener.offered(toolsets)], f"Agent {self.name!r}")
        spare = [t for t in tools_in_attributes(self.sample) if t.origin not in self.table.tools]
        self.tools = list(dict.fromkeys([*self.table.tools, *flattener.possible(toolsets), *spare]))
        """Every tool that this agent may offer."""
        self.targets: list[type] = []
        """The classes that its tools are annotated to hand off to."""
        for tool in self.tools:
            self.targets += [each for each in tool.signature.targets if each is not Agent]

    def make(self) -> Agent:
        """A new instance for one conversation."""
        if self.needs_arguments:
            raise DefinitionError(
                f"Agent {self.name!r} needs constructor arguments, so a tool must construct it. "
                "Or declare it with a factory that supplies them."
            )
        agent = self.source if isinstance(self.source, Agent) else self.source()
        return renewed_agent(agent) if agent is self.sample or agent._place else agent


def check_source(source: object) -> None:
    """Refuse what cannot give each conversation an agent of its own."""
    if isinstance(source, Agent) and type(source) is not Agent:
        cls = type(source).__name__
        raise DefinitionError(
            f"An instance of {cls} would be shared by every conversation. Pass the class, {cls}, "
            f"or a factory such as `lambda: {cls}(...)`."
        )
    if not isinstance(source, Agent) and not callable(source):
        raise DefinitionError(f"Expected an Agent, an Agent class or a factory, not {source!r}.")


class Roster:
    """The app's agents by name, entry agent first, and its spare tools."""

    def __init__(
        self, sources: Sequence[AgentSource], spare: Sequence[Any], import_hook: ImportHook
    ) -> None:
        self.flattener = Flattener(import_hook)
        self.agents: dict[str, Declared] = {}
        self._by_class: dict[type, Declared] = {}
        self.spare_sources = list(spare)
        self.spare = list(self.flattener.possible(spare))
        """Tools that no agent starts with, for `update_tools`."""
        for source in {id(each): each for each in sources}.values():
            self._add(source)
        waiting = [cls for tool in self.spare for cls in tool.signature.targets if cls is not Agent]
        waiting += [cls for each in self.agents.values() for cls in each.targets]
        for cls in waiting:
            if cls not in self._by_class and not inspect.isabstract(cls):
                waiting += self._add(cls).targets
        self.entry = next(iter(self.agents.values()))
        if self.entry.needs_arguments:
            self.entry.make()  # It raises, with the fix.

        given = [*spare, *(each for agent in self.agents.values() for each in agent.sample._given)]
        self.shared_toolsets = {id(each): each for each in nested_toolsets(given)}
        """Toolsets that exist before any conversation, and that each must therefore copy."""

    def _add(self, source: AgentSource) -> Declared:
        declared = Declared(source, self.flattener)
        if self.agents.setdefault(declared.name, declared) is not declared:
            raise DefinitionError(f"Two agents are named {declared.name!r}. Give each a name=.")
        self._by_class.setdefault(type(declared.sample), declared)
        return declared

    def tools(self) -> Iterator[Tool]:
        """Every declared tool, once."""
        held = (tool for agent in self.agents.values() for tool in agent.tools)
        return iter(dict.fromkeys([*held, *self.spare]))

    def names_of(self, agent: str) -> set[str]:
        """The names of an agent's declared tools, or with no agent, of the spare ones."""
        return {tool.name for tool in (self.agents[agent].tools if agent else self.spare)}

    def declaration_of(self, agent: Agent) -> Declared | None:
        """What a handoff target was declared as, if it was."""
        named = self.agents.get(agent.name)
        if named and type(named.sample) is type(agent):
            return named
        return None if type(agent) is Agent else self._by_class.get(type(agent))


def nested_toolsets(sources: Iterable[Any]) -> Iterator[Toolset]:
    """The toolsets among the sources, and inside those, that hold a conversation's own state."""
    for source in sources:
        if isinstance(source, Toolset) and not source.shared:
            yield source
            yield from nested_toolsets(source._given)
