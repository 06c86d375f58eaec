"""A guess at when the agent's audio has finished, for a platform that does not report it."""

import asyncio
from collections.abc import Callable

CHARACTERS_PER_SECOND = 11.0
"""Slower than voices speak, so that the guess errs towards waiting."""


class Playout:
    """Calls `set_playing` when speech is sent, and again when it should have played."""

    def __init__(self, set_playing: Callable[[bool], None]) -> None:
        self._set_playing = set_playing
        self._timer: asyncio.TimerHandle | None = None
        self._ends_at = 0.0

    @property
    def seconds_left(self) -> float:
        """How long until all that was sent should have played."""
        return self._ends_at - asyncio.get_running_loop().time() if self._timer else 0.0

    def add(self, text: str) -> None:
        """This text plays after all that was sent before it."""
        seconds = len(text) / CHARACTERS_PER_SECOND
        if self._timer:
            self._ends_at += seconds
        else:
            self._set_playing(True)
            self._ends_at = asyncio.get_running_loop().time() + seconds
            self._wait_until(self._ends_at)

    def _wait_until(self, end: float) -> None:
        """Text arrives word by word, so the timer is set again only when it runs out."""

        def check() -> None:
            if self._ends_at > end:
                self._wait_until(self._ends_at)
            else:
                self.stop()

        self._timer = asyncio.get_running_loop().call_at(end, check)

    def stop(self) -> None:
        """The audio is over, or has been cut off."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._set_playing(False)
