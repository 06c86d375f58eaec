"""An app's own declarations: all that its conversations share, on any backend."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from toolspan.agents.dependencies import Dependencies
from toolspan.agents.registry import AgentRegistry
from toolspan.agents.shared import SharedObjects
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import Middleware
from toolspan.state.baselines import Baselines
from toolspan.types.context import RunContext
from toolspan.types.events import Emit
from toolspan.types.model import Model

Hook = Callable[[RunContext[Any]], Any]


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

    @property
    def registry(self) -> AgentRegistry:
        return self.shared.registry

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines(self.shared)


@dataclass(eq=False)
class BoundApp:
    """The part of a `Plan` that its conversations use."""

    app_spec: AppSpec
    backend: str
    model: Model | None
    emit: Emit | None
    running: set[asyncio.Task[Any]] = field(default_factory=set)
