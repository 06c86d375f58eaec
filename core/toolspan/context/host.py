"""What a platform does for a conversation. Core calls all of it on the event loop."""

import asyncio
import concurrent.futures
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

from toolspan.context.threads import running_loop, wait_on
from toolspan.types.capabilities import Capabilities
from toolspan.types.context import Message
from toolspan.types.errors import UnsupportedError


def unsupported(feature: str) -> UnsupportedError:
    """The error for a feature whose absence matters."""
    return UnsupportedError(f"Not done: {feature} is not available in this conversation.")


class Host:
    """One conversation's line to its platform. Override what `capabilities` declares.

    A method that speaks starts at once. It may return an awaitable that ends when the speech has.
    """

    capabilities = Capabilities()

    def can(self, feature: str) -> bool:
        """Whether a feature works on this very call. A transfer may need a phone line."""
        return self.capabilities.has(feature)

    def history(self) -> Sequence[Message]:
        """What has been said so far."""
        return ()

    def say(self, text: str) -> Awaitable[object] | None:
        """Speak the text, and put it in the history."""
        raise NotImplementedError

    def generate_reply(self, instructions: str) -> Awaitable[object] | None:
        """Have the model speak once, with no tools, while a tool is running."""
        raise NotImplementedError

    def reply_later(self, instructions: str) -> None:
        """Where `generate_reply` is absent: steer the answer that follows the tool instead."""
        raise unsupported("generate_reply")

    def fill(self, text: str) -> Awaitable[object] | None:
        """Speak a tool's filler."""
        return self.say(text)

    def end(self) -> None:
        """Hang up once the current turn has played."""
        raise NotImplementedError

    def transfer(self, number: str) -> Awaitable[object] | None:
        """Put the caller through. The awaitable, if any, raises when that fails."""
        raise NotImplementedError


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
