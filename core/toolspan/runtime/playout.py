"""A guess at when the agent's audio has finished, for a platform that does not report it."""

import asyncio
from collections.abc import Callable

CHARACTERS_PER_SECOND = 11.0
"""Slower than voices speak, so that the guess errs towards waiting."""


class Playout:
    """Calls `set_playing` when speech is sent, and again when it should have played."""

    def __init__(self, set_playing: Callable[[bool], None]) -> None:
        self._set_playing = set_playing
        self._end: asyncio.TimerHandle | None = None

    @property
    def seconds_left(self) -> float:
        """How long until all that was sent should have played."""
        return self._end.when() - asyncio.get_running_loop().time() if self._end else 0.0

    def add(self, text: str) -> None:
        """This text plays after all that was sent before it."""
        loop = asyncio.get_running_loop()
        if self._end:
            self._end.cancel()
        else:
            self._set_playing(True)
        start = self._end.when() if self._end else loop.time()
        self._end = loop.call_at(start + len(text) / CHARACTERS_PER_SECOND, self.stop)

    def stop(self) -> None:
        """The audio is over, or has been cut off."""
        if self._end:
            self._end.cancel()
            self._end = None
            self._set_playing(False)
