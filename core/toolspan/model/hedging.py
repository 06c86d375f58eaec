"""Ask a second time when a model is far slower than usual, and take the first to answer."""

import asyncio
import statistics
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol, TypeVar

HEDGE_HEADER = "X-Toolspan-Hedge"

_TIMES_USUAL = 3.0
_LEAST_SECONDS = 1.0  # Below this a caller hardly notices, so it is not worth a request.
_SHARE = 0.1  # Each request earns this much of a second one.
_AT_FIRST = 2.0  # On LiveKit a process serves one call, which has little time to earn any.
_MOST_SAVED = 5.0
_SAMPLES = 51


class Latency:
    """How long one model takes to its first token, as this process has seen it."""

    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=_SAMPLES)
        self._credit = _AT_FIRST

    def add(self, seconds: float) -> None:
        self._seconds.append(seconds)
        self._credit = min(self._credit + _SHARE, _MOST_SAVED)

    def patience(self) -> float | None:
        """Seconds after which to ask again. None until something is known to be usual."""
        if not self._seconds:
            return None
        return max(_TIMES_USUAL * statistics.median_low(self._seconds), _LEAST_SECONDS)

    def spend(self) -> bool:
        """Whether a second request is within the budget, which it then uses."""
        if is_allowed := self._credit >= 1:
            self._credit -= 1
        return is_allowed


class Request(Protocol):
    def begin(self) -> Awaitable[None]:
        """Send it, and wait for its first token."""

    def aclose(self) -> Awaitable[None]: ...


R = TypeVar("R", bound=Request)


async def first_to_begin(first: R, seconds: float, second: Callable[[], R | None]) -> R:
    """The request that answers first. The other is dropped. If both fail, the first one's error.

    The first runs in this task, so a reply that is on time costs only a timer.
    """
    loop = asyncio.get_running_loop()
    hedges: list[tuple[R, asyncio.Future[None]]] = []
    is_waiting = True

    def hedge() -> None:
        if request := second():
            hedges.append((request, beginning := asyncio.ensure_future(request.begin())))
            beginning.add_done_callback(overtake)

    def overtake(beginning: asyncio.Future[None]) -> None:
        if not (beginning.cancelled() or beginning.exception()) and is_waiting:
            overtaken.reschedule(loop.time())

    timer, winner = loop.call_later(seconds, hedge), first
    try:
        try:
            async with asyncio.timeout(None) as overtaken:
                await first.begin()
        finally:
            is_waiting = False
            timer.cancel()
    except Exception:
        for request, beginning in hedges:
            with suppress(Exception):
                await beginning
                winner = request
        if winner is first:
            raise
    finally:
        for request, beginning in hedges:
            if request is not winner:
                beginning.cancel()
                await asyncio.wait([beginning])
                await request.aclose()
    return winner
