"""Every agent and tool that an app declares, found and checked before the first conversation."""

import inspect
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.agents.continuation import all_targets, targets_of
from toolspan.agents.probe import named_in_constructor, required_parameters, sample_of
from toolspan.agents.tables import SharedToolList, ToolTable
from toolspan.agents.task import Task, check_answer_type
from toolspan.tools.annotations import innermost
from toolspan.tools.holder import ToolHolder, holder_of, next_serial
from toolspan.tools.native_methods import refuse_native_methods
from toolspan.tools.options import check_context_function
from toolspan.tools.sources import Flattener, by_name
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import ImportHook, Toolset
from toolspan.types.checks import check_count, check_function, check_type
from toolspan.types.errors import DefinitionError
from toolspan.types.model import Model

AgentSource = Agent | Callable[..., Agent]


class AgentSpec:
    """One declared agent, known through a sample instance that is never in a conversation."""

    def __init__(self, source: AgentSource, flattener: Flattener) -> None:
        check_source(source)
        self.source = source
        self.needs_arguments = not isinstance(source, Agent) and bool(required_parameters(source))
        self.sample = source if isinstance(source, Agent) else sample_of(source)
        self.name = self.sample.name
        _check_attributes(self.sample)
        given = self.sample._given
        self.table = ToolTable(self.name, [*given, *self.sample._methods.values()], flattener)
        self.fixed = (
            None if any(holder_of(each) is not None for each in given) else SharedToolList(given)
        )
        """The given tools, if conversations can share them, and with them `table`."""
        toolsets = [each for each in given if isinstance(each, Toolset)]
        by_name([*self.table.tools, *flattener.offered(toolsets)], f"Agent {self.name!r}")
        held = (*self.sample._held(), *named_in_constructor(type(self.sample)))
        spare = [
            each
            for each in held
            if isinstance(each, Tool) and each.origin is not self.table.named.get(each.name)
        ]
        toolsets += [each for each in self.sample._choosable() if isinstance(each, Toolset)]
        self.tools = list(dict.fromkeys([*self.table.tools, *flattener.possible(toolsets), *spare]))
        """Every tool that this agent may offer."""
        refuse_native_methods(self.sample, self.tools, flattener.import_hook)
        for hook in (self.sample.on_enter, self.sample.on_exit):
            flattener.import_hook(hook)  # A plugin refuses one that still uses its platform.
        self.targets: list[type] = []
        """The classes that its tools are annotated to hand off to."""
        for tool in self.tools:
            self.targets += _targets_of(tool, type(self.sample))

    def require_no_arguments(self) -> None:
        """Raise if the constructor needs arguments, which only a tool can supply."""
        if self.needs_arguments:
            raise DefinitionError(
                f"Agent {self.name!r} needs constructor arguments, so a tool must construct it. "
                "Or declare it with a factory that supplies them."
            )


def _targets_of(tool: Tool, owner: type | None) -> list[type]:
    targets = list(tool.signature.targets)
    if targets and tool.background:
        raise DefinitionError(
            f"Tool {tool.name!r} runs in the background, so it cannot hand off. Return text that "
            "asks the model to call a tool that does."
        )
    return all_targets(targets, tool.function, owner)


def _check_attributes(agent: Agent) -> None:
    check_type("An agent's name", agent.name, str, "text")
    if not agent.name:
        raise DefinitionError("An agent's name cannot be empty.")
    where = f"of agent {agent.name!r}"
    check_instructions(f"instructions {where}", agent.instructions)
    wanted = "a Model or a name. A platform's own model goes in options={backend: ...}"
    check_type(f"model {where}", agent.model, Model | str | None, wanted)
    wanted = 'a dict for each backend, such as {"livekit": {"tts": ...}}'
    check_type(f"options {where}", agent.options, Mapping, wanted)
    for table in agent.options.values():
        check_type(f"options {where}", table, Mapping, wanted)
    if agent.history_limit is not None:
        check_count(f"history_limit {where}", agent.history_limit, 0)
    for hook in ("on_enter", "on_exit"):
        advice = "Give it only self. The conversation is in self.session."
        check_function(f"{hook} {where}", getattr(agent, hook), advice=advice)
    if isinstance(agent, Task):
        check_answer_type(agent)


def check_instructions(option: str, prompt: Any) -> None:
    if not isinstance(prompt, str):
        wanted = "text, or a sync function of the context that gives text"
        check_context_function(option, prompt, wanted)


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


class AgentRegistry:
    """The app's agents by name, entry agent first, and its spare tools."""

    def __init__(
        self,
        sources: Sequence[AgentSource],
        spare: Sequence[Any],
        import_hook: ImportHook,
        on_start: Callable[..., Any] | None = None,
    ) -> None:
        self.flattener = Flattener(import_hook)
        self.agents: dict[str, AgentSpec] = {}
        self._by_class: dict[type, AgentSpec] = {}
        self._spare_sources = spare
        self.spare = list(self.flattener.possible(spare))
        """Tools that no agent starts with, for `update_tools`."""
        for source in {id(each): each for each in sources}.values():
            self._add(source)
        waiting = [cls for tool in self.spare for cls in _targets_of(tool, None)]
        if on_start:
            waiting += all_targets(targets_of(on_start), on_start, None)
        waiting += [cls for each in self.agents.values() for cls in each.targets]
        for cls in waiting:
            is_general = cls in (Agent, Task) or inspect.isabstract(cls)
            if cls not in self._by_class and not is_general:
                waiting += self._add(cls).targets
        self.entry = next(iter(self.agents.values()))
        self.entry.require_no_arguments()
        if isinstance(self.entry.sample, Task):
            raise DefinitionError(
                "A task gives the conversation back, so it cannot be the app's agent. To begin "
                "with one, return it from on_start."
            )

        self.by_tool_name: dict[str, dict[str, Tool]] = {}
        """Each declared tool by its name, and then by its agent's, which is empty for spares."""
        for owner, tools in [("", self.spare), *((n, a.tools) for n, a in self.agents.items())]:
            for tool in tools:
                self.by_tool_name.setdefault(tool.name, {})[owner] = tool
        self.templates: dict[str, ToolHolder] = {}
        """The toolsets that exist before any conversation, under names that outlast the process."""
        samples = [each.sample for each in self.agents.values()]
        held = (value for sample in samples for value in sample._held())
        for holder in holders_in([*spare, *held], besides=samples):
            self.templates[unused_name(holder, self.templates)] = holder
        self.serial = next_serial()

    def _add(self, source: AgentSource) -> AgentSpec:
        declared = AgentSpec(source, self.flattener)
        if self.agents.setdefault(declared.name, declared) is not declared:
            raise DefinitionError(f"Two agents are named {declared.name!r}. Give each a name=.")
        self._by_class.setdefault(type(declared.sample), declared)
        return declared

    def check_option_tables(self, backends: Sequence[str]) -> None:
        """Refuse a misspelt backend. Any other name may be one that is not installed here."""
        for name, spec in self.agents.items():
            for key in map(str, spec.sample.options.keys() - set(backends)):
                if nearest := get_close_matches(key.lower(), backends, n=1, cutoff=0.85):
                    raise DefinitionError(
                        f"options of agent {name!r} has no effect under {key!r}. Did you mean "
                        f"{nearest[0]!r}?"
                    )

    def tools(self) -> Iterator[Tool]:
        """Every declared tool, once."""
        held = (tool for agent in self.agents.values() for tool in agent.tools)
        return iter(dict.fromkeys([*held, *self.spare]))

    def varying_tools(self) -> set[Tool]:
        """The tools that a constructor or a toolset defines anew, so that each copy may differ.

        This runs each constructor once more, to see what it does not give a second time.
        """
        again = list(self.flattener.possible(self._spare_sources))
        for spec in self.agents.values():
            again += AgentSpec(spec.source, self.flattener).tools
        origins = {tool.origin for tool in again}
        # A function fixes its tool's definition, unless a schema or a description is given with it.
        functions = {id(innermost(tool.function)) for tool in again}
        return {
            tool
            for tool in (each.origin for each in self.tools())
            if tool not in origins
            and (tool._schema or tool._description or id(innermost(tool.function)) not in functions)
        }

    def declaration_of(self, agent: Agent) -> AgentSpec | None:
        """What a handoff target was declared as, if it was."""
        named = self.agents.get(agent.name)
        if named and type(named.sample) is type(agent):
            return named
        return None if type(agent) is Agent else self._by_class.get(type(agent))


def holders_in(values: Iterable[Any], besides: Iterable[Agent] = ()) -> Iterator[ToolHolder]:
    """The toolsets among the values and the owners of bound tools, then those that they hold."""
    seen = set(map(id, besides))
    for value in (waiting := list(values)):
        holder = None if isinstance(value, Agent) else holder_of(value)
        if holder is not None and id(holder) not in seen:
            seen.add(id(holder))
            yield holder
            waiting += holder._held()


def unused_name(holder: Any, taken: Container[str]) -> str:
    """A toolset's id or an agent's name, with a mark for each time that it is taken."""
    name = str(holder.name if isinstance(holder, Agent) else holder.id)
    while name in taken:
        name += "+"
    return name
