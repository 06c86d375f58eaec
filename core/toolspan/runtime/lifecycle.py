"""Users' hooks, and the tasks that must finish however the turn or the process ends."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from toolspan.agents.agent import Agent
from toolspan.context.threads import call_hook
from toolspan.tools.holder import private_copy

log = logging.getLogger("toolspan")

T = TypeVar("T")


class Work:
    """One conversation's running tasks. They are the build's too, for shutdown to wait on."""

    def __init__(
        self, of_the_build: set[asyncio.Task[Any]], copy: Callable[[Any], Any] | None
    ) -> None:
        self.running: set[asyncio.Task[Any]] = set()
        self._of_the_build, self._copy = of_the_build, copy

    @contextmanager
    def in_conversation(self) -> Iterator[None]:
        """Around users' code, so that the agents that it constructs can be stored."""
        token = private_copy.set(self._copy)
        try:
            yield
        finally:
            private_copy.reset(token)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        with self.in_conversation():
            task = asyncio.create_task(work)
        self.running.add(task)
        self._of_the_build.add(task)
        task.add_done_callback(self._forget)
        return task

    def wait_at_shutdown(self, tasks: Iterable[Any]) -> None:
        """Have the build wait for tasks that the conversation does not."""
        for task in tasks:
            self._of_the_build.add(task)
            task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self.running.discard(task)
        self._of_the_build.discard(task)


async def run_hook(hook: Callable[..., Any], *args: Any, seconds: float | None = None) -> None:
    """A hook that fails or overruns is logged, and the conversation goes on."""
    try:
        async with asyncio.timeout(seconds):
            await call_hook(hook, *args)
    except (Exception, SystemExit):
        log.exception("%s failed or timed out", getattr(hook, "__qualname__", "A hook"))


async def run_agent_hook(agent: Agent, name: str) -> None:
    """Run `on_enter` or `on_exit`, if the agent has its own."""
    hook = getattr(agent, name)
    if getattr(hook, "__func__", hook) is not getattr(Agent, name):
        await run_hook(hook)
