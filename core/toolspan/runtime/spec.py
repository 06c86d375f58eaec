"""An app's own declarations: all that its conversations share, on any backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolspan.agents.dependencies import Dependencies
from toolspan.agents.registry import AgentRegistry
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import Middleware
from toolspan.state.classes import Classes
from toolspan.types.context import RunContext

Hook = Callable[[RunContext[Any]], Any]


@dataclass(frozen=True, eq=False)
class AppSpec:
    """What `App(...)` was given, checked."""

    registry: AgentRegistry
    userdata: Callable[[], Any]
    dependencies: Dependencies
    max_tool_steps: int
    on_start: Hook | None
    start_timeout: float
    on_end: Hook | None
    middleware: Sequence[Middleware]
    resolver: Resolver | None
    classes: Classes = field(default_factory=Classes)
