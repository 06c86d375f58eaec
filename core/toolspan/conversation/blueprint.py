"""An app's own declarations: all that its conversations share, on any backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from toolspan.conversation.approval import Resolver
from toolspan.conversation.classes import Classes
from toolspan.conversation.dependencies import Dependencies
from toolspan.conversation.dispatch import Middleware
from toolspan.conversation.roster import Roster
from toolspan.types.context import RunContext

Hook = Callable[[RunContext[Any]], Any]


@dataclass(frozen=True, eq=False)
class Blueprint:
    """What `App(...)` was given, checked."""

    roster: Roster
    userdata: Callable[[], Any]
    dependencies: Dependencies
    max_tool_steps: int
    on_start: Hook | None
    start_timeout: float
    on_end: Hook | None
    middleware: Sequence[Middleware]
    resolver: Resolver | None
    classes: Classes = field(default_factory=Classes)
