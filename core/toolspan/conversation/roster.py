"""Every agent and tool that an app declares, found and checked before the first conversation."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from toolspan.conversation.agent import Agent
from toolspan.tools.dialects import Dialect
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Flattener, ImportHook, Toolset, by_name, tools_in_attributes
from toolspan.types.errors import DefinitionError

T = TypeVar("T")

AgentSource = Agent | Callable[..., Agent]


class ToolList(tuple[Tool, ...]):
    """The tools of one step. While they stay the same, so does this object."""

    def translated(self, translate: Callable[[Tool, Dialect], T], dialect: Dialect) -> list[T]:
        """Each tool in a platform's form. The list is made once and shared, so leave it as is."""
        known = vars(self)
        key: Any = (translate, dialect)
        if key not in known:
            known[key] = [tool.translated(translate, dialect) for tool in self]
        return known[key]  # type: ignore[no-any-return]


class ToolTable:
    """An agent's tools, apart from those in toolsets. Its methods are still unbound here."""

    def __init__(self, agent: str, sources: Iterable[Any], flattener: Flattener) -> None:
        fixed = (each for each in sources if not isinstance(each, Toolset))
        self.named = by_name(flattener.offered(fixed), f"Agent {agent!r}")
        self.tools = ToolList(self.named.values())
        self.conditional = any(tool.enabled for tool in self.tools)
        self.flagged = any(tool.flags for tool in self.tools)


class Declared:
    """One declared agent, known through a sample instance that is never in a conversation."""

    def __init__(self, source: AgentSource, flattener: Flattener) -> None:
        check_source(source)
        self.source = source
        self.needs_arguments = not isinstance(source, Agent) and bool(_required(source))
        self.sample = source if isinstance(source, Agent) else _sample(source)
        self.name = self.sample.name
        if not isinstance(self.name, str) or not self.name:
            raise DefinitionError(f"An agent's name must be text, not {self.name!r}.")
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
        return renewed(agent) if agent is self.sample or agent._place else agent


def renewed(agent: Agent) -> Agent:
    """An instance like this one that no other conversation has."""
    if type(agent) is not Agent:
        args, kwargs = agent._constructed_with
        return type(agent)(*args, **kwargs)
    twin = Agent()
    for key, value in vars(agent).items():
        if key != "_place":
            is_data = isinstance(value, list | dict | set) and key not in ("_given", "options")
            vars(twin)[key] = copy.deepcopy(value) if is_data else value
    return twin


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


class _Blank(str):
    """Stands in for a constructor argument that only a running conversation has."""

    def __getattr__(self, name: str) -> "_Blank":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> "_Blank":
        return self

    def __call__(self, *args: object, **kwargs: object) -> "_Blank":
        return self

    def __format__(self, spec: str) -> str:
        return ""


def _required(factory: Callable[..., Any]) -> list[inspect.Parameter]:
    target = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
    parameters = list(inspect.signature(target).parameters.values())[isinstance(factory, type) :]
    return [
        each
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _sample(factory: Callable[..., Agent]) -> Agent:
    required = _required(factory)
    numbers = (int, float, "int", "float")
    blanks = {each.name: 0 if each.annotation in numbers else _Blank() for each in required}
    args = [blanks.pop(each.name) for each in required if each.kind is each.POSITIONAL_ONLY]
    try:
        agent = factory(*args, **blanks)
    except Exception:
        if not (required and isinstance(factory, type)):
            raise
        agent = factory.__new__(factory)  # type: ignore[call-overload]  # Its methods still show.
    if not isinstance(agent, Agent):
        raise DefinitionError(f"The factory {factory!r} gave {agent!r}, which is not an Agent.")
    return agent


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
            if cls not in self._by_class:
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
