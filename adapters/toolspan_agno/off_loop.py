"""Calls a sync database from async code, so that a slow one does not stop the process."""

import asyncio
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from agno.db.base import AsyncBaseDb, BaseDb
from agno.db.in_memory import InMemoryDb

from toolspan.adapter.helpers import background_loop, in_thread

Database = BaseDb | AsyncBaseDb

# By name, since importing one of these classes needs its driver.
_THREAD_SAFE = {"RedisDb", "ValkeyDb", "MongoDb", "DynamoDb", "FirestoreDb"}


def dialect_of(db: Database) -> str | None:
    """SQLAlchemy's name for the kind of database, if it uses SQLAlchemy."""
    return getattr(getattr(db, "db_engine", None), "name", None)


def is_in_memory(db: Any) -> bool:
    """Whether the database goes when the process does."""
    if dialect_of(db) == "sqlite":
        url = db.db_engine.url
        return url.database in (None, "", ":memory:", "file::memory:") or (
            url.query.get("mode") == "memory"
        )
    return isinstance(db, InMemoryDb)


async def in_one_thread(name: str, function: Callable[[], Any]) -> Any:
    """Call a function in the thread of that name, after those that were sent there before it."""

    async def call() -> Any:
        return function()

    return await asyncio.wrap_future(
        asyncio.run_coroutine_threadsafe(call(), background_loop(name))
    )


async def off_loop(db: Database, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that uses a sync database."""
    call = partial(function, *args, **kwargs)
    if is_in_memory(db):  # It never waits, and SQLite would give each thread a database of its own.
        return call()
    if _is_thread_safe_server(db):  # One slow call must not hold up other conversations.
        return await in_thread(call)
    # A file takes one writer at a time, and an unknown client may not be safe in several threads.
    return await in_one_thread("database", call)


def _is_thread_safe_server(db: Database) -> bool:
    if dialect := dialect_of(db):
        return dialect != "sqlite"
    return any(cls.__name__ in _THREAD_SAFE for cls in type(db).__mro__)


@AsyncBaseDb.register
class OffLoopDb:
    """A sync database shown as an async one. AgentOS would call the sync one on its event loop."""

    def __init__(self, wrapped: BaseDb) -> None:
        self.wrapped = wrapped

    def __deepcopy__(self, memo: Any) -> "OffLoopDb":
        return self

    def __getattr__(self, name: str) -> Any:
        value, declared = getattr(self.wrapped, name), getattr(AsyncBaseDb, name, None)
        stays_sync = declared is not None and not inspect.iscoroutinefunction(declared)
        if stays_sync or not inspect.ismethod(value) or inspect.iscoroutinefunction(value):
            return value

        @wraps(value)
        async def method(*args: Any, **kwargs: Any) -> Any:
            return await off_loop(self.wrapped, value, *args, **kwargs)

        return method


def unwrapped(db: Any) -> Database:
    """The database itself, if this is an `OffLoopDb`."""
    return db.wrapped if isinstance(db, OffLoopDb) else db
