"""Ask a second time when a model is far slower than usual, and take the first to answer."""

import asyncio
import logging
import statistics
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from toolspan.model.errors import model_error
from toolspan.model.request import Request

log = logging.getLogger("toolspan")

_LATE_FACTOR = 3.0
_MIN_SECONDS = 1.0  # Below this a caller hardly notices, so it is not worth a request.
_CREDIT_PER_REQUEST = 0.1  # A hedge costs one credit.
_INITIAL_CREDIT = 2.0  # On LiveKit a process serves one call, which has little time to earn any.
_MAX_CREDIT = 5.0
_SAMPLES = 51


class Latency:
    """How long one model takes to its first token, as this process has seen it."""

    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=_SAMPLES)
        self._credit = _INITIAL_CREDIT

    def add(self, seconds: float) -> None:
        self._seconds.append(seconds)
        self._credit = min(self._credit + _CREDIT_PER_REQUEST, _MAX_CREDIT)

    def patience(self) -> float | None:
        """Seconds after which to ask again. None until something is known to be usual."""
        if not self._seconds:
            return None
        return max(_LATE_FACTOR * statistics.median_low(self._seconds), _MIN_SECONDS)

    def spend(self) -> bool:
        """Whether a second request is within the budget, which it then uses."""
        if is_allowed := self._credit >= 1:
            self._credit -= 1
        return is_allowed


async def first_to_begin(first: Request, seconds: float, others: Iterator[Request]) -> Request:
    """The request that answers first. The rest are dropped. If all fail, the first one's error.

    After `seconds` one of the others is sent, and the next only if that fails. The first runs in
    this task, so a reply that is on time costs only a timer.
    """
    loop = asyncio.get_running_loop()
    hedges: list[tuple[Request, asyncio.Future[None]]] = []
    is_waiting = True

    def hedge() -> None:
        if request := next(others, None):
            hedges.append((request, beginning := asyncio.ensure_future(request.begin())))
            beginning.add_done_callback(partial(overtake, request))

    def overtake(request: Request, beginning: asyncio.Future[None]) -> None:
        if beginning.cancelled():
            return
        if isinstance(error := beginning.exception(), Exception):
            log.warning("A second request failed. %s", model_error(request.model, error))
            if is_waiting:
                hedge()
        elif is_waiting:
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
