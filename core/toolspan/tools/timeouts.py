"""A tool that takes too long may still take effect."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from toolspan.context.context import Context
from toolspan.context.threads import contained
from toolspan.tools.results import unknown_outcome

OVERRUN_SECONDS = 60.0


async def within(
    name: str, seconds: float, work: Awaitable[Any], ctx: object, *, read_only: bool
) -> Any:
    """Wait up to `seconds` for a tool.

    A late one is cancelled only after `OVERRUN_SECONDS` more, so as not to leave it half done.
    """
    task = asyncio.ensure_future(_contained(work))
    await asyncio.wait([task], timeout=seconds)
    if task.done():
        return task.result()
    deadline = task.get_loop().call_later(OVERRUN_SECONDS, task.cancel)
    task.add_done_callback(lambda _: deadline.cancel())
    if isinstance(ctx, Context):
        ctx.session.watch(task, ctx.session.overrunning)
    return unknown_outcome(name, read_only=read_only)


async def _contained(work: Awaitable[Any]) -> Any:
    with contained:
        return await work
