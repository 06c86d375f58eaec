"""What replicas share so that nothing runs twice and no write is lost."""

import asyncio
import threading
import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Protocol

from toolspan.types.errors import StoreError


class StoreBusyError(StoreError):
    """The store works, but another holder still had the lock when the wait ran out."""


class Store(Protocol):
    """Expiring values and locks, by key. Every method raises `StoreError` if the store is down."""

    shared: bool
    """Whether other processes see it."""

    async def get(self, key: str) -> str | None:
        """The value, unless it is missing or has expired."""

    async def set(self, key: str, value: str, ttl: float) -> None:
        """Keep the value for `ttl` seconds."""

    async def set_if(
        self, expected: Mapping[str, str | None], values: Mapping[str, tuple[str, float]]
    ) -> bool:
        """Compare and set, in one atomic step. Says whether the values were written.

        Args:
            expected: What each key must hold, or None if it must be missing. A store whose locks
                can expire also refuses if it locked one of these keys and another has taken that.
            values: Each key's new value, and the seconds to keep it for.
        """

    async def delete(self, *keys: str) -> None:
        """Forget the values, if they are there."""

    def lock(self, key: str, wait: float) -> AbstractAsyncContextManager[None]:
        """Hold the key alone, or raise `StoreBusyError` after `wait` seconds.

        Another task may release it. If the holder's process dies, it comes free by itself.
        """


class MemoryStore:
    """The default store, for one process and any number of threads.

    Past either bound, the value that was written longest ago goes first.
    """

    shared = False

    def __init__(self, max_entries: int = 50_000, max_characters: int = 200_000_000) -> None:
        self._max_entries, self._max_characters = max_entries, max_characters
        self._values: OrderedDict[str, tuple[str, float]] = OrderedDict()
        self._characters = self._writes = 0
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # Has a key while it is locked.
        self._mutex = threading.Lock()

    async def get(self, key: str) -> str | None:
        return self._read(key, time.monotonic())

    async def set(self, key: str, value: str, ttl: float) -> None:
        with self._mutex:
            self._write(key, value, ttl, time.monotonic())

    async def set_if(
        self, expected: Mapping[str, str | None], values: Mapping[str, tuple[str, float]]
    ) -> bool:
        now = time.monotonic()
        with self._mutex:
            for key, wanted in expected.items():
                if self._read(key, now) != wanted:
                    return False
            for key, (value, ttl) in values.items():
                self._write(key, value, ttl, now)
        return True

    def _read(self, key: str, now: float) -> str | None:
        value, expires = self._values.get(key, (None, 0.0))
        return value if expires > now else None

    def _write(self, key: str, value: str, ttl: float, now: float) -> None:
        values = self._values
        self._characters += len(value) - len(values.pop(key, ("",))[0])
        values[key] = (value, now + ttl)
        self._writes += 1
        # Sweep once every len/4 writes, so that the average cost of a write stays constant.
        if self._writes * 4 >= len(values):
            self._writes = 0
            for expired in [each for each, kept in values.items() if kept[1] <= now]:
                self._characters -= len(values.pop(expired)[0])
        while len(values) > self._max_entries or self._characters > self._max_characters:
            self._characters -= len(values.popitem(last=False)[1][0])

    async def delete(self, *keys: str) -> None:
        with self._mutex:
            for key in keys:
                self._characters -= len(self._values.pop(key, ("",))[0])

    @asynccontextmanager
    async def lock(self, key: str, wait: float) -> AsyncIterator[None]:
        ticket = None
        with self._mutex:
            if key in self._waiting:
                ticket = asyncio.get_running_loop().create_future()
                self._waiting[key].append(ticket)
            else:
                self._waiting[key] = deque()
        try:
            if ticket and not (await asyncio.wait([ticket], timeout=wait))[0]:
                raise StoreBusyError(f"The conversation was still busy after {wait:g} s.")
            yield
        finally:
            self._leave(key, ticket)

    def _leave(self, key: str, ticket: asyncio.Future[None] | None) -> None:
        with self._mutex:
            queue = self._waiting[key]
            if ticket and ticket in queue:  # It gave up while waiting.
                queue.remove(ticket)
                return
            while queue:
                following = queue.popleft()
                with suppress(RuntimeError):  # Its loop has closed.
                    following.get_loop().call_soon_threadsafe(following.set_result, None)
                    return
            del self._waiting[key]
