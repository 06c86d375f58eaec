"""Users' hooks, and the tasks that must finish however the turn or the process ends."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from toolspan.agents.agent import Agent
from toolspan.context.threads import call_hook, is_cancellation
from toolspan.model.watching import watcher
from toolspan.tools.holder import private_copy

log = logging.getLogger("toolspan")

T = TypeVar("T")

ABANDON_SECONDS = 600.0
"""How long a tool or a hook may go on after its conversation has ended, before it is cancelled."""


class Work:
    """One conversation's running tasks. They are the plan's too, for shutdown to wait on."""

    def __init__(
        self, of_the_plan: set[asyncio.Task[Any]], copy: Callable[[Any], Any] | None
    ) -> None:
        self.running: dict[asyncio.Task[Any], float] = {}
        """Each task, with the timeout that its tool declares."""
        self._of_the_plan, self._copy = of_the_plan, copy

    def spawn(self, work: Coroutine[Any, Any, T], timeout: float | None = None) -> asyncio.Task[T]:
        context = contextvars.copy_context()
        context.run(private_copy.set, self._copy)
        context.run(watcher.set, None)  # A tool's own requests are not the turn's.
        task = asyncio.create_task(work, context=context)
        self.running[task] = timeout or 0.0
        self._of_the_plan.add(task)
        task.add_done_callback(self._forget)
        return task

    def wait_at_shutdown(self, tasks: Iterable[Any]) -> None:
        """Have the plan wait for tasks that the conversation does not."""
        for task in tasks:
            self._of_the_plan.add(task)
            task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self.running.pop(task, None)
        self._of_the_plan.discard(task)

    async def run_hook(self, hook: Callable[..., Any], *args: Any, seconds: float | None) -> Any:
        """What the hook returns. One that fails or overruns is logged, and gives None."""
        # In a task of its own, so that not even cancelling itself reaches the conversation.
        task = self.spawn(_logged(hook, *args))
        if not (await asyncio.wait([task], timeout=seconds))[0]:
            log.error("%s timed out after %g s", _name_of(hook), seconds)
            task.cancel()
        return task.result() if task.done() and not task.cancelled() else None

    async def run_agent_hook(self, agent: Agent, name: str) -> None:
        """Run `on_enter` or `on_exit`, if the agent has its own."""
        hook = getattr(agent, name)
        if getattr(hook, "__func__", hook) is not getattr(Agent, name):
            await self.run_hook(hook, seconds=None)


async def wait_at_most(tasks: Iterable[asyncio.Future[Any]], seconds: float) -> None:
    """Wait at the end of a conversation. What takes longer goes on without it, for a while."""
    if not (tasks := list(tasks)):
        return
    for task in (await asyncio.wait(tasks, timeout=seconds))[1]:
        log.warning("A tool or a hook is still running %g s after its conversation", seconds)
        timer = task.get_loop().call_later(ABANDON_SECONDS, task.cancel)
        task.add_done_callback(lambda _, timer=timer: timer.cancel())  # type: ignore[misc]


async def _logged(hook: Callable[..., Any], *args: Any) -> Any:
    try:
        return await call_hook(hook, *args)
    except BaseException as error:
        if is_cancellation(error):
            raise
        log.exception("%s failed", _name_of(hook))
        return None


def _name_of(hook: Callable[..., Any]) -> str:
    return getattr(hook, "__qualname__", "A hook")
