"""Reads and writes a session in each kind of Agno's database."""

import sys
from importlib import import_module
from typing import Any

from agno.db.base import AsyncBaseDb

from toolspan_agno.off_loop import Database, dialect_of, off_loop
from toolspan_agno.storage import generic, sql
from toolspan_agno.storage.change import Change


def module_for(db: Database) -> Any:
    """The module whose `read` and `write`, or `aread` and `awrite`, suit the database."""
    if dialect_of(db) in ("sqlite", "postgresql"):
        return sql
    redis = sys.modules.get("redis")  # It is optional. A cluster has no transaction across keys.
    if redis and isinstance(getattr(db, "redis_client", None), redis.Redis):
        return import_module("toolspan_agno.storage.redis")
    return generic


async def read(db: Database, session_id: str) -> Any:
    """The session with its runs, or None if the database says that there is none."""
    if isinstance(db, AsyncBaseDb):
        return await module_for(db).aread(db, session_id)
    return await off_loop(db, module_for(db).read, db, session_id)


async def write(db: Database, change: Change) -> None:
    """Raises `OvertakenError` if the session is not at a revision that the change replaces."""
    if isinstance(db, AsyncBaseDb):
        await module_for(db).awrite(db, change)
    else:
        await off_loop(db, module_for(db).write, db, change)


async def has_run(db: Database, run_id: str) -> bool:
    """Whether any session has a run with this id."""
    if isinstance(db, AsyncBaseDb):
        return bool(await db.get_run(run_id, deserialize=False))
    return bool(await off_loop(db, db.get_run, run_id, deserialize=False))
