"""Any other database. Agno's interface has no transaction, so the check is a step of its own."""

from typing import Any

from agno.db.base import SessionType
from agno.db.in_memory import InMemoryDb

from toolspan_agno.storage.change import Change, plain_copy

_ROW_ONLY = {"session_type": SessionType.AGENT, "deserialize": False, "runs_limit": 1}


def read(db: Any, session_id: str) -> Any:
    return db.get_session(session_id, SessionType.AGENT)


async def aread(db: Any, session_id: str) -> Any:
    return await db.get_session(session_id, SessionType.AGENT)


def write(db: Any, change: Change) -> None:
    if not isinstance(db, InMemoryDb):  # No other replica can reach that.
        change.check(db.get_session(change.session.session_id, **_ROW_ONLY))
    if plain_copy(db).upsert_session(change.session, deserialize=False) is None:
        raise LookupError("The database wrote no row.")
    if change.run:
        db.upsert_run(**change.run)


async def awrite(db: Any, change: Change) -> None:
    change.check(await db.get_session(change.session.session_id, **_ROW_ONLY))
    if await plain_copy(db).upsert_session(change.session, deserialize=False) is None:
        raise LookupError("The database wrote no row.")
    if change.run:
        await db.upsert_run(**change.run)
