"""SQLite and PostgreSQL. One UPDATE compares and sets, and the run joins its transaction."""

import time
from functools import cache, partial
from typing import Any

from agno.db.base import SessionType
from agno.utils.string import sanitize_postgres_strings
from sqlalchemy import Connection, Table, Update, bindparam, func
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from toolspan_agno.internals import sql_table
from toolspan_agno.storage.change import REVISION_KEY, Change, OvertakenError, plain_copy

_TABLES = ("sessions", "runs")


def read(db: Any, session_id: str) -> Any:
    # Agno takes a table that it cannot reach for one that is not there. Making it does fail.
    for name in _TABLES:
        sql_table(db, name)
    return db.get_session(session_id, SessionType.AGENT)


async def aread(db: Any, session_id: str) -> Any:
    for name in _TABLES:
        await sql_table(db, name)
    return await db.get_session(session_id, SessionType.AGENT)


def write(db: Any, change: Change) -> None:
    table = sql_table(db, "sessions")
    with db.db_engine.begin() as connection:
        _write_session(connection, table, change)
        if change.run:
            plain_copy(db, Session=partial(Session, connection)).upsert_run(**change.run)


async def awrite(db: Any, change: Change) -> None:
    table = await sql_table(db, "sessions")
    async with db.db_engine.begin() as connection:
        await connection.run_sync(_write_session, table, change)
        if change.run:
            joined = plain_copy(db, async_session_factory=partial(AsyncSession, connection))
            await joined.upsert_run(**change.run)


@cache
def _compare_and_set(table: Table) -> Update:
    revision = func.coalesce(table.c.session_data[REVISION_KEY].as_string(), "")
    return table.update().where(
        table.c.session_id == bindparam("id"), revision.in_(bindparam("replaces", expanding=True))
    )


def _write_session(connection: Connection, table: Table, change: Change) -> None:
    session = change.session
    row: Any = {name: getattr(session, name) for name in ("agent_data", "session_data", "metadata")}
    row["summary"] = session.summary.to_dict() if session.summary else None
    if connection.dialect.name == "postgresql":
        row = sanitize_postgres_strings(row)
    row |= {"agent_id": session.agent_id, "user_id": session.user_id}
    row["updated_at"] = int(time.time())
    where = {"id": session.session_id, "replaces": change.replaces}
    if change.replaces and connection.execute(_compare_and_set(table), row | where).rowcount:
        return
    if not change.is_new:
        raise OvertakenError
    row |= {"session_id": session.session_id, "session_type": SessionType.AGENT.value}
    try:
        connection.execute(table.insert(), row | {"created_at": session.created_at})
    except IntegrityError:
        raise OvertakenError from None
