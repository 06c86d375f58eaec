"""Tools as SWAIG functions. These share one namespace, which is fixed when a call begins."""

import logging
import re
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from toolspan import DefinitionError, Tool
from toolspan.adapter import Failed, Plan
from toolspan.adapter.schema import Schema, ToolList
from toolspan_signalwire.schema import parameters
from toolspan_signalwire.templates import literal

log = logging.getLogger("toolspan")

STARTUP, HANGUP = "startup_hook", "hangup_hook"
MAX_CONTEXTS = 50

_RESERVED = {STARTUP, HANGUP, "post_prompt", "summarize_conversation", "check_for_input"}
_RESERVED |= {"next_step", "change_context", "gather_submit"}
_LEGAL = re.compile(r"[A-Za-z_]\w*")


def aliases(tools: Iterable[Tool]) -> dict[Tool, str]:
    """A name that SignalWire accepts for each tool. The first tool of a legal name keeps it."""
    origins = list(dict.fromkeys(tool.origin for tool in tools))
    owners: dict[str, Tool | None] = dict.fromkeys(_RESERVED)
    for tool in sorted(origins, key=lambda each: not _LEGAL.fullmatch(each.name)):
        name = stem = re.sub(r"^(?=\d)|-", "_", tool.name)[:64]
        number = 1
        while owners.setdefault(name, tool) is not tool:
            number += 1
            name = f"{stem[:59]}_{number}"
    named = {tool: name for name, tool in owners.items()}
    return {tool: named[tool] for tool in origins}


def shown(tool: Tool, name: str) -> Schema:
    """The name, description and parameters that the model is shown."""
    schema, remark = parameters(tool.parameters)
    description = "\n\n".join(filter(None, [literal(tool.description), remark]))
    return {"name": name, "description": description, "parameters": schema}


def definition(tool: Tool, name: str) -> dict[str, Any]:
    """The arguments of `define_tool`, but for the handler."""
    fillers = {"fillers": {"default": [literal(tool.filler)]}} if tool.filler else {}
    return shown(tool, name) | fillers


class Offer(NamedTuple):
    """The functions that are active. Equal offers have equal digests, in any process."""

    names: frozenset[str]
    digest: int


class Functions:
    """An app's functions and contexts."""

    def __init__(self, plan: Plan) -> None:
        self._emit = plan.emit
        self.names = aliases(plan.tools)
        self.tools = {name: tool for tool, name in self.names.items()}
        counts = Counter(tool.name for tool in self.names)
        self.contested = {name for name, count in counts.items() if count > 1}
        """Names that several tools have."""
        self.contexts = {
            # Contexts differ only by name, so the agents past the limit can share one.
            agent: f"agent_{min(index, MAX_CONTEXTS - 1)}" if index else "default"
            for index, agent in enumerate(plan.agents)
        }
        self._by_name = {tool.name: name for tool, name in reversed(self.names.items())}
        self._by_agent = {
            (agent, tool.name): self.names[tool.origin]
            for agent, declared in plan.agents.items()
            for tool in declared.tools
        }
        self._latest: dict[str, tuple[ToolList, Offer]] = {}
        self.first_offer = self.offer(plan.entry.name, plan.entry.table.tools)
        """What is active until the conversation has started."""

    def name(self, agent: str, tool: Tool) -> str | None:
        """A tool's function. One that a constructor makes anew is known only by its name."""
        return (
            self.names.get(tool.origin)
            or self._by_agent.get((agent, tool.name))
            or self._by_name.get(tool.name)
        )

    def offer(self, agent: str, tools: ToolList) -> Offer:
        """The functions of these tools."""
        if (latest := self._latest.get(agent)) and latest[0] is tools:
            return latest[1]
        names = []
        for tool in tools:
            if name := self.name(agent, tool):
                names.append(name)
            else:
                self._report(
                    DefinitionError(
                        f"Tool {tool.name!r} was not known when the call began, so SignalWire "
                        "cannot offer it. List it in App(tools=[...])."
                    )
                )
        offer = Offer(frozenset(names), zlib.crc32(" ".join(names).encode()))
        self._latest[agent] = (tools, offer)
        return offer

    def _report(self, error: Exception) -> None:
        log.error("%s", error)
        if self._emit:
            self._emit(Failed(error))

    def toggles(self, offer: Offer) -> list[dict[str, Any]]:
        """Every function is listed, so that an earlier reply that was lost does not matter."""
        return [{"function": name, "active": name in offer.names} for name in self.tools]
