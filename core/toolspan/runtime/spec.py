"""An app's own declarations: all that its conversations share, on any backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from toolspan.agents.dependencies import Dependencies
from toolspan.agents.registry import AgentRegistry
from toolspan.agents.shared import SharedObjects
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import Middleware
from toolspan.state.baselines import Baselines
from toolspan.types.context import RunContext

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
    middleware: Sequence[Middleware]
    resolver: Resolver | None

    @property
    def registry(self) -> AgentRegistry:
        return self.shared.registry

    @cached_property
    def baselines(self) -> Baselines:
        return Baselines(self.shared)
