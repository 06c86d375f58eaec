"""Fillers and read-only tools, which start while the model is still writing its calls."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from toolspan.agents.instances import AgentInstances
from toolspan.agents.task import Task
from toolspan.context.context import Context
from toolspan.runtime.offer import Offer
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall, Outcome

_NOT_RUN = "You began to call {!r} and said so, but that call was not made, so it did not run."

Spawn = Callable[[Tool, Context], asyncio.Task[Outcome] | None]


class EarlyStarts:
    """What the current step has started ahead of its calls."""

    def __init__(
        self,
        agents: AgentInstances,
        offer: Offer,
        middleware: Sequence[Any],
        spawn: Spawn,
    ) -> None:
        self._agents, self._session, self._offer = agents, agents.session, offer
        self._middleware, self._spawn = middleware, spawn
        self._started: list[tuple[FunctionCall, asyncio.Task[Outcome]]] = []
        self._tools: dict[str, Tool | None] = {}
        self._announced: str | None = None
        """A tool with side effects whose filler was said, until its call is made."""
        self._session.has_filled = False

    def say_filler(self, name: str, say: Callable[[str], object] | None) -> None:
        """The model has named a tool, and its arguments are still to come."""
        tool = self._runnable(name)
        if not (tool and tool.filler) or self._session.has_filled:
            return
        # A filler must not announce a side effect that middleware then refuses. Tracing never does.
        if tool.read_only or all(hasattr(each, "on_timing") for each in self._middleware):
            self._session.fill(tool.fillers, say)
            if self._session.has_filled and not tool.read_only:
                self._announced = name

    def start(self, call: FunctionCall, context: Callable[[FunctionCall], Context]) -> bool:
        """Start a call if it only reads. Says whether it was started."""
        tool = self._runnable(call.name)
        # An imported tool may need a native context, which a platform makes only for a real call.
        if not (tool and tool.read_only) or tool.background or tool.platform:
            return False
        if tool.signature.targets or isinstance(self._agents.active.agent, Task):
            return False
        if running := self._spawn(tool, context(call)):
            self._started.append((call, running))
        return running is not None

    def _runnable(self, name: str) -> Tool | None:
        """The tool of that name, if nothing but its arguments and middleware could refuse it."""
        if name not in self._tools:  # This is asked for each piece of a reply.
            self._tools[name] = None
            with suppress(BaseException):  # A toolset's `tools` may raise. The real call says so.
                tool = None if self._agents.is_stale else self._offer.offered(name)
                self._tools[name] = None if tool is None or tool.needs else tool
        return self._tools[name]

    def take(self, tool: Tool | Outcome, call: FunctionCall) -> asyncio.Task[Outcome] | None:
        """The call is being made. Gives its run, if that has started already."""
        if call.name == self._announced:
            self._announced = None
        for index, (sent, running) in enumerate(self._started if isinstance(tool, Tool) else ()):
            if (sent.name, sent.parsed_arguments()) == (call.name, call.parsed_arguments()):
                del self._started[index]
                return running
        self.drop_results()  # This call may change what they have read.
        return None

    def drop_results(self) -> None:
        self._started = []

    def close(self) -> None:
        """The step is over. The model must not take a filler in the history for a finished call."""
        if self._announced:
            self._session.reply_instructions.append(_NOT_RUN.format(self._announced))
        self._started, self._tools, self._announced = [], {}, None
        self._session.has_filled = False
