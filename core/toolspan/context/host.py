"""What a platform does for a conversation. Core calls all of it on the event loop."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

from toolspan.context.threads import running_loop, wait_on
from toolspan.types.actions import Action, AddResult, HandOff, Save
from toolspan.types.capabilities import Capabilities
from toolspan.types.context import Message
from toolspan.types.errors import UnsupportedError


def unsupported(feature: str) -> UnsupportedError:
    """The error for a feature whose absence matters."""
    return UnsupportedError(f"Not done: {feature} is not available in this conversation.")


class Host:
    """One conversation's line to its platform.

    Attributes:
        capabilities: Core asks only for the actions that these declare.
        tools: The platform's own tools, which every agent offers beside its own.
        middleware: The platform's own hooks around a call. They run inside the app's.
        apology: Said when a model goes on calling tools past the step limit.
        backend: Shows as `session.backend` in exported tools. An app's conversation knows it.
        native_actions: The types that `ToolResult(native=)` may have here.
    """

    capabilities = Capabilities()
    tools: Sequence[Any] = ()
    middleware: Sequence[Any] = ()
    apology = ""
    backend = ""
    native_actions: tuple[type, ...] = ()

    @property
    def native_context(self) -> Any:
        """What hooks get as `ctx.native`, and tools too unless their call brings its own."""
        return None

    @property
    def can_add_result(self) -> bool:
        """Whether `AddResult` would reach the model. If not, a background tool is waited for."""
        return True

    def can(self, feature: str) -> bool:
        """Whether a feature works on this very call. A transfer may need a phone line."""
        return self.capabilities.has(feature)

    def history(self) -> Sequence[Message] | None:
        """What has been said so far, if the platform keeps that. Otherwise core does.

        A host that overrides this passes each new line to `conversation.lines.add`.
        """
        return None

    def history_as_written(self) -> Sequence[Message] | None:
        """The same messages, with each `Say` and filler in the words that core gave for it.

        Override this if the platform may reword those, since spoken confirmation looks for them.
        If the platform runs the steps, also leave out any reply that the model did not finish.
        """
        return self.history()

    def perform(self, action: Action) -> Awaitable[object] | None:
        """Start an action at once. An awaitable, if any, ends when it is done or has played."""
        if not isinstance(action, HandOff | AddResult | Save):
            raise NotImplementedError(f"{type(self).__name__}.perform must take {action!r}.")
        return None


class Speech:
    """One turn of the agent, which the caller may interrupt.

    A platform with turns of its own overrides `interrupted` and the three methods after it.
    """

    def __init__(self) -> None:
        self._loop = running_loop()
        self._interruption = asyncio.Event()
        self.interruptible = True
        self.task: asyncio.Task[None] | None = None
        """What an interruption cancels."""

    def interrupt(self) -> bool:
        """Mark the turn as interrupted, unless a tool has disallowed that."""
        if self.interruptible and not self._interruption.is_set():
            self._interruption.set()
            if self.task:
                self.task.cancel()
        return self.interruptible

    @property
    def interrupted(self) -> bool:
        """Whether the caller has talked over this turn."""
        return self._interruption.is_set()

    async def until_interrupted(self) -> None:
        """Wait for an interruption, which may never come."""
        await self._interruption.wait()

    async def until_played(self) -> None:
        """Wait for what the agent said before the call."""

    def disallow_interruptions(self) -> None:
        """Ignore interruptions for the rest of the turn."""
        self.interruptible = False

    def wait_if_not_interrupted(self, work: Iterable[Any]) -> Awaitable[None]:
        """Wait until all the tasks or futures finish, or the caller interrupts."""
        return wait_on(self._loop, self._race(list(work)))

    async def _race(self, work: list[Any]) -> None:
        futures = [
            asyncio.wrap_future(each)
            if isinstance(each, concurrent.futures.Future)
            else asyncio.ensure_future(each)
            for each in work
        ]
        if not futures:
            return
        racers = [
            asyncio.ensure_future(each)
            for each in (asyncio.wait(futures), self.until_interrupted())
        ]
        try:
            await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for racer in racers:
                racer.cancel()
