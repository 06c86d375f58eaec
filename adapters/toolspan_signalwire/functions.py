"""Tools as SWAIG functions. These share one namespace, which is fixed when a call begins.

A function declares only what holds for all its tools in every conversation. The prompt, which each
reply renews, says the rest.
"""

import inspect
import json
import re
import zlib
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from toolspan import DefinitionError, Tool
from toolspan.adapter import Plan
from toolspan.adapter.schema import Schema, ToolList
from toolspan_signalwire.protocol import HANGUP, STARTUP
from toolspan_signalwire.schema import parameters, without_limits, without_prose
from toolspan_signalwire.templates import literal

MAX_CONTEXTS = 50
STEP = "talk"  # The one step of each context.
ISOLATED = "isolated"  # Entering this context wipes the model's history.

_V1_RESERVED = {STARTUP, HANGUP, "post_prompt", "summarize_conversation", "check_for_input"}
_V1_RESERVED |= {"next_step", "change_context", "gather_submit"}  # 0.1.0 knew only these.
_RESERVED = _V1_RESERVED | {"hangup", "start_hook", "stop_hook", "check_time", "wait_for_user"}
_RESERVED |= {"wait_seconds", "adjust_response_latency", "pause_conversation"}
_RESERVED |= {"get_visual_input", "get_ideal_strategy"}
_LEGAL = re.compile(r"[A-Za-z_]\w*")
_SEE_PROMPT = "The instructions of the current step describe this function."


def aliases(tools: Iterable[Tool], reserved: Iterable[str] = _RESERVED) -> dict[Tool, str]:
    """A name that SignalWire accepts for each tool. The first tool of a legal name keeps it."""
    origins = list(dict.fromkeys(tool.origin for tool in tools))
    owners: dict[str, Tool | None] = dict.fromkeys(reserved)
    for tool in sorted(origins, key=lambda each: not _LEGAL.fullmatch(each.name)):
        name = stem = re.sub(r"^(?=\d)|-", "_", tool.name)[:64]
        number = 1
        while owners.setdefault(name, tool) is not tool:
            number += 1
            name = f"{stem[:59]}_{number}"
    named = {tool: name for name, tool in owners.items()}
    return {tool: named[tool] for tool in origins}


def _declarable(tool: Tool, varies: bool) -> tuple[str, Schema]:
    """The parts of the description and schema that are the same in every conversation."""
    if not varies:
        return tool.description, tool.parameters
    docstring = inspect.getdoc(tool) or ""
    description = tool.description if tool.description in docstring else _SEE_PROMPT
    return description, without_limits(without_prose(tool.parameters, but=docstring))


class Function:
    """One SWAIG function. It stands for tools of one name, schema and filler."""

    def __init__(self, name: str, tools: list[Tool], varying: Collection[Tool] = ()) -> None:
        self.name, self.tools = name, tools
        texts, schemas = zip(*(_declarable(tool, tool in varying) for tool in tools), strict=True)
        self._description = texts[0] if len(set(texts)) == 1 else _SEE_PROMPT
        self._schema = without_prose(schemas[0])
        is_agreed = all(each == schemas[0] for each in schemas)
        self._parameters = parameters(schemas[0] if is_agreed else self._schema)
        self._notes = {tool: self._note(tool) for tool in tools}

    def shown(self) -> Schema:
        """The name, description and parameters that the model is shown."""
        schema, remark = self._parameters
        description = "\n\n".join(filter(None, [literal(self._description), remark]))
        return {"name": self.name, "description": description, "parameters": schema}

    def definition(self) -> dict[str, Any]:
        """The arguments of `define_tool`, but for the handler."""
        fillers = list(map(literal, self.tools[0].fillers))
        return self.shown() | ({"fillers": {"default": fillers}} if fillers else {})

    def fits(self, tool: Tool) -> bool:
        """Whether all that this declares of its parameters is true of the tool."""
        schema = without_prose(tool.parameters)
        return self._schema in (schema, without_limits(schema))

    def note(self, tool: Tool) -> str:
        """What the prompt must add while this function stands for the tool."""
        is_fixed = tool.origin in self._notes and not tool.has_choices
        return self._notes[tool.origin] if is_fixed else self._note(tool)

    def _note(self, tool: Tool) -> str:
        lines = [f"It is the tool that is called {tool.name}."] if tool.name != self.name else []
        if tool.description != self._description:
            lines.append(tool.description)
        if parameters(tool.parameters) != self._parameters:
            schema = json.dumps(tool.parameters, ensure_ascii=False)
            lines.append(f"Its arguments must fit this schema: {schema}")
        return "\n".join([f"About the function {self.name}:", *lines]) if any(lines) else ""


class Offer(NamedTuple):
    """The functions that are active. Equal offers have equal digests, in any process."""

    names: frozenset[str]
    digest: int
    notes: list[str]
    """For the prompt."""
    faults: list[DefinitionError]
    """One for each tool that has no function."""


class Functions:
    """An app's functions and contexts."""

    def __init__(self, plan: Plan, varying: Collection[Tool], *, is_v1: bool = False) -> None:
        self._plan, self._varying = plan, varying
        names = aliases(plan.tools, _V1_RESERVED if is_v1 else _RESERVED)
        named = [*aliases(plan.tools, _V1_RESERVED).items(), *names.items()]
        self.tool_names = {name: tool.name for tool, name in named}
        """Maps a function's name to its tool's, including the names that 0.1.0 gave."""
        self.fillers = {literal(each).strip() for tool in names for each in tool.fillers}
        groups: dict[object, list[Tool]] = {}
        for tool in names:
            schema = without_prose(_declarable(tool, tool in varying)[1])
            alike = (tool.name, *tool.fillers, json.dumps(schema, sort_keys=True))
            groups.setdefault(tool if is_v1 else alike, []).append(tool)
        self.all = [Function(names[tools[0]], tools, varying) for tools in groups.values()]
        self._by_tool = {tool: function for function in self.all for tool in function.tools}
        self.contexts = {
            # Contexts differ only by name, so the agents past the limit can share one.
            agent: f"agent_{min(index, MAX_CONTEXTS - 2)}" if index else "default"
            for index, agent in enumerate(plan.agents)
        }
        self.can_wipe = not is_v1 and len(plan.agents) > 1
        """Whether the call has the isolated context, which only a handoff can need."""
        self.has_limits = {each.sample.history_limit for each in plan.agents.values()} != {None}
        self._latest: dict[str, tuple[ToolList, Offer]] = {}
        self.first_offer = self.offer(plan.entry.name, plan.entry.table.tools)
        """What is active until the conversation has started."""

    @cached_property
    def for_v1_call(self) -> "Functions":
        """The functions of a call that 0.1.0 began, which gave each tool its own."""
        return Functions(self._plan, self._varying, is_v1=True)

    def find(self, agent: str, tool: Tool) -> Function | None:
        """A tool's function.

        A tool that is made during the call uses a declared function with the same name and a
        schema that fits, and prefers one of this agent's.
        """
        if function := self._by_tool.get(tool.origin):
            return function
        declared = [*self._plan.agents[agent].tools, *self._by_tool]
        namesakes = (self._by_tool[each.origin] for each in declared if each.name == tool.name)
        return next((each for each in namesakes if each.fits(tool)), None)

    def offer(self, agent: str, tools: ToolList) -> Offer:
        """The functions of these tools."""
        if (latest := self._latest.get(agent)) and latest[0] is tools:
            return latest[1]
        found = {tool: self.find(agent, tool) for tool in tools}
        notes = {each.name: each.note(tool) for tool, each in found.items() if each}
        faults = [self._fault(tool) for tool, function in found.items() if not function]
        digest = zlib.crc32(" ".join(notes).encode())
        offer = Offer(frozenset(notes), digest, list(filter(None, notes.values())), faults)
        self._latest[agent] = (tools, offer)
        return offer

    def _fault(self, tool: Tool) -> DefinitionError:
        if tool.name in self.tool_names.values():
            return DefinitionError(
                f"Tool {tool.name!r} has other parameters than when the call began, so SignalWire "
                "cannot offer it. List a tool of that name in App(tools=[...]), with these "
                "parameters and types and with no limits on their values."
            )
        return DefinitionError(
            f"Tool {tool.name!r} was not known when the call began, so SignalWire cannot offer "
            "it. List it in App(tools=[...])."
        )

    def toggles(self, offer: Offer) -> list[dict[str, Any]]:
        """Every function is listed, so that an earlier reply that was lost does not matter."""
        return [{"function": each.name, "active": each.name in offer.names} for each in self.all]
