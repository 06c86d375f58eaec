"""Tools from a module with postponed annotations and imports for type checkers only."""

from __future__ import annotations

from typing import TYPE_CHECKING

import toolspan

if TYPE_CHECKING:
    from collections.abc import Sequence

    from toolspan import RunContext


def postponed(ctx: toolspan.RunContext, n: int) -> str:
    return f"{n!r} {ctx.function_call.name}"


def unimported(where: RunContext[dict[str, int]], n: int) -> Sequence[str]:
    return f"{n!r} {where.function_call.name}"
