"""SQLite and PostgreSQL. One UPDATE compares and sets, and the run joins its transaction."""

import time
from functools import cache, partial
from typing import Any

from agno.db.base import SessionType
from agno.db.utils import build_single_run_row
from agno.utils.string import sanitize_postgres_strings
from sqlalchemy import Connection, Insert, Table, Update, bindparam, func, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from toolspan_agno.private import sql_table
from toolspan_agno.storage.change import REVISION_KEY, Change, OvertakenError, plain_copy

_TABLES = ("sessions", "runs")


def read(db: Any, session_id: str) -> Any:
    # On a connection error Agno reports no table, and so no session. Creating the table raises.
    for name in _TABLES:
        sql_table(db, name)
    return db.get_session(session_id, SessionType.AGENT)


async def aread(db: Any, session_id: str) -> Any:
    for name in _TABLES:
        await sql_table(db, name)
    return await db.get_session(session_id, SessionType.AGENT)


def write(db: Any, change: Change) -> None:
    sessions, runs = (sql_table(db, name) for name in _TABLES)
    with db.db_engine.begin() as connection:
        _write_rows(connection, sessions, runs, change)
        if change.run and not change.is_run_new:
            plain_copy(db, Session=partial(Session, connection)).upsert_run(**change.run)


async def awrite(db: Any, change: Change) -> None:
    sessions, runs = [await sql_table(db, name) for name in _TABLES]
    async with db.db_engine.begin() as connection:
        await connection.run_sync(_write_rows, sessions, runs, change)
        if change.run and not change.is_run_new:
            joined = plain_copy(db, async_session_factory=partial(AsyncSession, connection))
            await joined.upsert_run(**change.run)


def _write_rows(connection: Connection, sessions: Table, runs: Table, change: Change) -> None:
    _write_session(connection, sessions, change)
    if change.run and change.is_run_new:  # Agno compiles its upsert anew each time, which is slow.
        row = build_single_run_row(**change.run)
        row["run_data"] = _storable(connection, row["run_data"])
        del row["run_index"]
        connection.execute(_append_run(runs), row | {"id": row["session_id"]})


def _storable(connection: Connection, data: Any) -> Any:
    return sanitize_postgres_strings(data) if connection.dialect.name == "postgresql" else data


@cache
def _append_run(table: Table) -> Insert:
    following = select(func.coalesce(func.max(table.c.run_index) + 1, 0))
    return table.insert().values(
        run_index=following.where(table.c.session_id == bindparam("id")).scalar_subquery()
    )


@cache
def _compare_and_set(table: Table) -> Update:
    revision = func.coalesce(table.c.session_data[REVISION_KEY].as_string(), "")
    return table.update().where(
        table.c.session_id == bindparam("id"), revision.in_(bindparam("replaces", expanding=True))
    )


def _write_session(connection: Connection, table: Table, change: Change) -> None:
    session = change.session
    row = {name: getattr(session, name) for name in ("agent_data", "session_data", "metadata")}
    row["summary"] = session.summary.to_dict() if session.summary else None
    row = _storable(connection, row)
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
