"""A tool that takes too long may still take effect."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import Any

from toolspan.context.context import Context
from toolspan.context.threads import contained
from toolspan.tools.results import unknown_outcome

log = logging.getLogger("toolspan")

OVERRUN_SECONDS = 60.0


async def within(
    name: str, seconds: float, work: Awaitable[Any], ctx: object, *, read_only: bool
) -> Any:
    """Wait up to `seconds` for a tool.

    A late one is cancelled only after `OVERRUN_SECONDS` more, so as not to leave it half done.
    """
    is_late = False

    async def run() -> Any:
        try:
            with contained:
                return await work
        except Exception:
            if not is_late:
                raise
            log.exception("Tool %s raised after its timeout", name, extra={"late_tool": name})

    task = asyncio.ensure_future(run())
    await asyncio.wait([task], timeout=seconds)
    if task.done():
        return task.result()
    is_late = True
    deadline = task.get_loop().call_later(OVERRUN_SECONDS, task.cancel)
    task.add_done_callback(lambda _: deadline.cancel())
    if isinstance(ctx, Context):
        ctx.session.watch(task, ctx.session.overrunning)
    return unknown_outcome(name, read_only=read_only)
