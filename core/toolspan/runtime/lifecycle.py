"""The start and the end of a conversation. Each runs once, whoever asks and however often."""

import asyncio
from collections.abc import Callable
from typing import Any

from toolspan.context.context import Context
from toolspan.runtime.handoff import Handoff
from toolspan.runtime.lines import Lines
from toolspan.runtime.spec import AppSpec
from toolspan.runtime.work import ABANDON_SECONDS, Work, wait_at_most
from toolspan.state.envelope import Progress

OVERRUN_WAIT_SECONDS = 5.0


class Lifecycle:
    """Runs the app's hooks in tasks of their own, so that cancelling stops only the wait."""

    def __init__(
        self,
        spec: AppSpec,
        progress: Progress,
        work: Work,
        handoff: Handoff,
        lines: Lines,
        context: Callable[[], Context],
    ) -> None:
        self._spec, self._progress, self._work = spec, progress, work
        self._handoff, self._lines, self._context = handoff, lines, context
        self._starting: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    async def start(self) -> bool:
        """Run `on_start` and the first `on_enter`. Says whether this was the first to ask."""
        if is_first := not self._progress.started:
            self._progress.started, self._starting = True, self._work.spawn(self._start())
        if self._starting and not self._starting.done():  # The first wait may have been cut short.
            await asyncio.shield(self._starting)
        return is_first

    async def _start(self) -> None:
        first = None
        if on_start := self._spec.on_start:
            seconds = self._spec.start_timeout
            first = await self._work.run_hook(on_start, self._context(), seconds=seconds)
        await self._handoff.begin(first)

    async def close(self, complete_history: Callable[[], None]) -> None:
        """Let running tools finish and complete the history, then run `on_exit` and `on_end`."""
        if not self._progress.closed:
            self._progress.closed = True
            self._closing = self._work.spawn(
                self._close(dict(self._work.running), complete_history)
            )
        if self._closing:
            await asyncio.shield(self._closing)

    async def _close(
        self, running: dict[asyncio.Task[Any], float], complete_history: Callable[[], None]
    ) -> None:
        seconds = self._spec.end_timeout
        await wait_at_most(running, max([seconds, *running.values()]))
        if overrunning := self._context().session.overrunning:
            await asyncio.wait(overrunning, timeout=OVERRUN_WAIT_SECONDS)
        complete_history()
        if self._progress.started:
            await wait_at_most([self._work.spawn(self._handoff.leave_all())], seconds)
            await self._lines.until_handled()
            if on_end := self._spec.on_end:
                await self._work.run_hook(on_end, self._context(), seconds=ABANDON_SECONDS)
