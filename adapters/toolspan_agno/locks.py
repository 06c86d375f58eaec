"""One run of a session at a time, in this process and across replicas."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial

from agno.db.in_memory import InMemoryDb
from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import SQLAlchemyError

from toolspan import ConfigError
from toolspan.adapter import StoreBusyError, StoreError
from toolspan.adapter.serving import MemoryStore, open_store
from toolspan_agno.off_loop import Database, in_one_thread
from toolspan_agno.settings import AgnoSettings

Lock = Callable[[str, float], AbstractAsyncContextManager[None]]

POLL_SECONDS = 0.025

_IN_PROCESS = MemoryStore()  # One for all builds, as two may share a database.


def session_lock(settings: AgnoSettings, db: Database, text_chat: bool) -> Lock:
    """The lock that suits the database. Refuses workers that would lose each other's writes."""
    engine = getattr(db, "db_engine", None)
    if text_chat:
        return _IN_PROCESS.lock
    if settings.workers > 1 and isinstance(db, InMemoryDb):
        raise ConfigError('Workers cannot share an InMemoryDb. Set db = "postgresql://...".')
    if settings.store:
        return open_store(settings.store.get_secret_value(), settings.workers, only_locks=True).lock
    if isinstance(engine, Engine) and engine.dialect.name == "postgresql":
        return AdvisoryLocks(engine).lock
    if settings.workers > 1:
        raise ConfigError(
            f"{settings.workers} workers need a shared store for their locks, or they would lose "
            'writes. Set db = "postgresql://...", or store = "redis://host:port/0".'
        )
    return _IN_PROCESS.lock


class AdvisoryLocks:
    """PostgreSQL's own locks. One connection holds them all, and they go when its process does."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._connection: Connection | None = None

    @asynccontextmanager
    async def lock(self, key: str, wait: float) -> AsyncIterator[None]:
        digest = hashlib.sha256(key.encode(errors="replace")).digest()
        number, deadline = int.from_bytes(digest[:8], signed=True), time.monotonic() + wait
        async with _IN_PROCESS.lock(key, wait):  # A connection may take its own lock twice.
            try:  # A wait that is cancelled may have taken the lock all the same.
                while not await self._ask("pg_try_advisory_lock", number):
                    if time.monotonic() > deadline:
                        raise StoreBusyError(f"The conversation was still busy after {wait:g} s.")
                    await asyncio.sleep(POLL_SECONDS)
                yield
            finally:
                with suppress(StoreError):  # The lock went with the connection.
                    await self._ask("pg_advisory_unlock", number)

    async def _ask(self, function: str, number: int) -> bool:
        return bool(await in_one_thread("locks", partial(self._select, function, number)))

    def _select(self, function: str, number: int) -> bool:
        is_new = self._connection is None
        try:
            self._connection = self._connection or self._engine.connect()
            return bool(self._connection.scalar(text(f"SELECT {function}(:n)"), {"n": number}))
        except SQLAlchemyError as error:
            if self._connection:
                self._connection.invalidate()
            self._connection = None
            if is_new:
                raise StoreError(f"The database is down ({type(error).__name__}).") from error
        return self._select(function, number)  # The server may only have restarted.
