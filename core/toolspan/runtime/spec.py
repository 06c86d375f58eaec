"""An app's own declarations: all that its conversations share, on any backend."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from toolspan.agents.agent import Agent, Instructions
from toolspan.agents.dependencies import Dependencies
from toolspan.agents.registry import AgentRegistry
from toolspan.agents.shared import SharedObjects
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import Middleware
from toolspan.state.baselines import Baselines
from toolspan.types.context import Message, RunContext
from toolspan.types.events import Emit
from toolspan.types.idle import Idle
from toolspan.types.model import Model

Hook = Callable[[RunContext[Any]], Any]
MessageHook = Callable[[RunContext[Any], Message], Any]


@dataclass(frozen=True, eq=False)
class AppSpec:
    """What `App(...)` was given, checked."""

    shared: SharedObjects
    dependencies: Dependencies
    max_tool_steps: int
    on_start: Hook | None
    start_timeout: float
    on_end: Hook | None
    end_timeout: float
    middleware: Sequence[Middleware]
    resolver: Resolver | None
    instructions: Instructions
    on_message: MessageHook | None
    idle: Idle | None
    hints: Sequence[str]
    pronounce: Mapping[str, str]

    @property
    def registry(self) -> AgentRegistry:
        return self.shared.registry

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines(self.shared)


@dataclass(eq=False)
class BoundApp:
    """The part of a `Plan` that its conversations use. `Plan` adds what adapters need."""

    app_spec: AppSpec
    backend: str
    model: Model | None
    emit: Emit | None
    text_chat: bool
    agent_options: Mapping[str, Mapping[str, Any]]
    """This backend's `[agents.<name>.<backend>]` tables, by the agent's name."""
    running: set[asyncio.Task[Any]] = field(default_factory=set)
    counts_tokens: bool = False
    """Whether to ask the model for its token usage even if no middleware observes it."""

    def options_of(self, name: str, agent: Agent) -> Mapping[str, Any]:
        """An agent's native options for this backend. Config beats code."""
        own = agent.options.get(self.backend, {})
        return {**own, **self.agent_options[name]} if name in self.agent_options else own
