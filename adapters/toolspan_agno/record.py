"""One session in Agno's database: read before a run, and written after it."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from agno.db.base import AsyncBaseDb, SessionType
from agno.db.in_memory import InMemoryDb
from agno.run.agent import RunOutput
from agno.session import AgentSession

from toolspan import StateError
from toolspan.adapter.helpers import background_loop
from toolspan_agno.database import STATE_KEY, Database


async def off_loop(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Wait for a database server, which may hang, without stopping the process."""

    async def call() -> Any:
        return function(*args, **kwargs)

    thread = background_loop("database")  # Just one, as Agno makes its tables on first use.
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), thread))


def _is_remote(db: Database) -> bool:
    dialect = getattr(getattr(db, "db_engine", None), "name", None)
    return dialect != "sqlite" and not isinstance(db, InMemoryDb)


async def _ask(db: Database, method: str, *args: Any, **kwargs: Any) -> Any:
    function = getattr(db, method)
    if isinstance(db, AsyncBaseDb):
        return await function(*args, **kwargs)
    return (
        await off_loop(function, *args, **kwargs) if _is_remote(db) else function(*args, **kwargs)
    )


def _not_saved(error: Exception) -> StateError:
    return StateError(f"The session was not saved ({type(error).__name__}).")


class Record:
    """One session, read before a run and written after it.

    The run is given this as its database, because Agno only logs a write that fails.
    """

    def __init__(self, db: Database, session: AgentSession | None) -> None:
        self._db = db
        self.session = session
        self.runs: list[Any] = list(session.runs or ()) if session else []
        self.state: str | None = (session.session_data or {}).get(STATE_KEY) if session else None
        """What the conversation was last dumped as."""
        self.finished: RunOutput | None = None
        """The run that Agno has asked to store."""

    @classmethod
    async def read(cls, db: Database, session_id: str, **limits: int) -> "Record":
        try:
            return cls(db, await _ask(db, "get_session", session_id, SessionType.AGENT, **limits))
        except Exception as error:
            raise StateError(f"The session cannot be read ({type(error).__name__}).") from error

    async def claim(self, run: RunOutput) -> bool:
        """Store a run that is about to start, unless any session has one with its id."""
        try:
            if await _ask(self._db, "get_run", run.run_id, deserialize=False):
                return False
            if self.session is None:
                ids: Any = {k: getattr(run, k) for k in ("session_id", "agent_id", "user_id")}
                ids["agent_data"] = {"agent_id": run.agent_id, "name": run.agent_name}
                self.session = AgentSession(**ids, session_data={}, created_at=int(time.time()))
                await self._write_session(self.session)
        except Exception as error:
            raise _not_saved(error) from error
        await self.write(run=run)
        return True

    async def write(self, state: str | None = None, run: RunOutput | None = None) -> None:
        """Store the session with this state, and the run. Raises `StateError`."""
        session, db = self.session, self._db
        assert session is not None
        if state is not None and await self._was_overtaken(session):
            raise StateError("The session was not saved, as something else changed it meanwhile.")
        try:
            if state is not None:
                for char in "\ufffe\uffff":  # Agno drops these on their way to PostgreSQL.
                    state = state.replace(char, json.dumps(char)[1:-1])
                session.session_data = {**(session.session_data or {}), STATE_KEY: state}
                await self._write_session(session)
                self.state = state
            if run is not None:
                ids = [each.run_id for each in self.runs]
                index = ids.index(run.run_id) if run.run_id in ids else len(ids)
                place: Any = {"session_id": session.session_id, "user_id": session.user_id}
                await _ask(db, "upsert_run", run=run, run_index=index, **place)
        except Exception as error:
            raise _not_saved(error) from error

    async def _write_session(self, session: AgentSession) -> None:
        row = replace(session, runs=None)  # They are rows of their own.
        if await _ask(self._db, "upsert_session", session=row, deserialize=False) is None:
            raise LookupError("The database wrote no row.")

    async def _was_overtaken(self, session: AgentSession) -> bool:
        """A lock goes with its connection, and another replica may then have run."""
        if not _is_remote(self._db):
            return False
        return (await Record.read(self._db, session.session_id, runs_limit=1)).state != self.state

    def get_session(self, **query: Any) -> AgentSession | None:
        return self.session

    def upsert_session(self, session: AgentSession) -> None:
        self.session = session

    def upsert_run(self, run: RunOutput, **place: Any) -> None:
        self.finished = run
