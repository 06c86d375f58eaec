"""`App(on_message=)`: each line goes to the hook in order, and no reply waits for it."""

import asyncio
from collections.abc import Callable
from typing import Any

from toolspan.context.context import Context
from toolspan.runtime.work import ABANDON_SECONDS, Work
from toolspan.types.context import Message

_WAIT_SECONDS = 5.0


class Lines:
    """Calls the hook for each line of a conversation, one at a time."""

    def __init__(
        self, hook: Callable[..., Any] | None, work: Work, context: Callable[[], Context]
    ) -> None:
        self._hook, self._work, self._context = hook, work, context
        self._last: asyncio.Task[None] | None = None

    def add(self, role: str, text: str) -> None:
        """The `user` or the `assistant` has said a line."""
        if self._hook and text.strip():
            ctx = self._context()
            self._last = self._work.spawn(
                self._pass_on(self._hook, ctx, Message(role, text), self._last)
            )
            ctx.session.watch(self._last, ctx.session.overrunning)

    async def _pass_on(
        self, hook: Callable[..., Any], ctx: Context, line: Message, before: Any
    ) -> None:
        if before:
            await asyncio.wait([before])
        await self._work.run_hook(hook, ctx, line, seconds=ABANDON_SECONDS)

    async def until_handled(self) -> None:
        """Give the hook a moment, so that what it writes is stored with this turn."""
        if self._last and not self._last.done():
            await asyncio.wait([self._last], timeout=_WAIT_SECONDS)
