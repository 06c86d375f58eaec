"""Connections to models, which all the conversations of one event loop share."""

import asyncio
import math
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from toolspan.types.model import Model

_KEEP_ALIVE_SECONDS = 120.0  # Longer than a caller's pauses, or each turn pays for a handshake.


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates takes far longer than a whole turn, so it is done once."""
    import httpx

    return httpx.create_ssl_context()


class Connections:
    """A pool of httpx clients with one connection each. httpx's own is slow when it is large.

    A client keeps cookies, so it serves only one key.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[str, str], deque[tuple[Any, float]]] = {}
        self._is_closed = False

    def has_idle(self, model: Model) -> bool:
        idle = self._idle.get((model.chat_url, model.key))
        return bool(idle and time.monotonic() - idle[-1][1] < _KEEP_ALIVE_SECONDS)

    @asynccontextmanager
    async def borrow(self, model: Model) -> AsyncIterator[Any]:
        """The `httpx.AsyncClient` that was last used for this endpoint, or a new one."""
        import httpx

        idle = self._idle.get(place := (model.chat_url, model.key))
        limits = httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS)
        http = idle.pop()[0] if idle else httpx.AsyncClient(verify=tls_context(), limits=limits)
        try:
            yield http
        except BaseException:
            # Its connection is gone, so the next request should try the others first.
            self._idle.setdefault(place, deque()).appendleft((http, -math.inf))
            raise
        self._idle[place] = idle = self._idle.pop(place, deque())  # The latest place goes last.
        idle.append((http, time.monotonic()))
        await self._close_expired(place)
        while self._idle and await self._close_expired(next(iter(self._idle))):
            pass

    async def _close_expired(self, place: tuple[str, str]) -> bool:
        """Says whether that left the place with no client."""
        idle, oldest = self._idle.get(place), time.monotonic() - _KEEP_ALIVE_SECONDS
        expired = []
        while idle and (self._is_closed or idle[0][1] < oldest):
            expired.append(idle.popleft()[0])
        if is_empty := not idle:
            self._idle.pop(place, None)
        for http in expired:
            await http.aclose()
        return is_empty

    async def hold(self) -> AsyncGenerator[None, None]:
        """A loop closes its async generators when it shuts down, and so these connections."""
        try:
            yield
        finally:
            self._is_closed = True
            for place in list(self._idle):
                await self._close_expired(place)


_by_loop: dict[asyncio.AbstractEventLoop, tuple[Connections, AsyncGenerator[None, None]]] = {}


async def shared_connections() -> Connections:
    """Those of the running loop."""
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        for closed in [each for each in list(_by_loop) if each.is_closed()]:
            _by_loop.pop(closed, None)
        connections = Connections()
        _by_loop[loop] = connections, connections.hold()
        await anext(_by_loop[loop][1])
    return _by_loop[loop][0]
