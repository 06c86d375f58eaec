"""One session in Agno's database: read before a run, and written after it."""

import asyncio
import json
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from agno.agent import Agent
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

    A team or workflow stores its own session under the same id, and its own copy of each run. So
    a member's rows have a `suffix` on their ids, which nothing outside this class sees.
    """

    def __init__(self, db: Database, session: AgentSession | None, suffix: str = "") -> None:
        self._db = db
        self.suffix = suffix
        if session and suffix:
            runs = [self._as_shown(run) for run in session.runs or ()]
            session = replace(
                session, session_id=session.session_id.removesuffix(suffix), runs=runs
            )
        self.session = session
        self.runs: list[Any] = list(session.runs or ()) if session else []
        self.state: str | None = (session.session_data or {}).get(STATE_KEY) if session else None
        """What the conversation was last dumped as."""
        self.finished: RunOutput | None = None
        """The run that Agno has asked to store."""

    @staticmethod
    async def read(db: Database, session_id: str, suffix: str = "", **limits: int) -> "Record":
        try:
            found = await _ask(db, "get_session", session_id + suffix, SessionType.AGENT, **limits)
        except Exception as error:
            raise StateError(f"The session cannot be read ({type(error).__name__}).") from error
        return (_AsyncRecord if isinstance(db, AsyncBaseDb) else Record)(db, found, suffix)

    def _as_shown(self, run: Any) -> Any:
        ids = {k: getattr(run, k).removesuffix(self.suffix) for k in ("run_id", "session_id")}
        return replace(run, **ids)

    def _as_stored(self, run: Any) -> Any:
        ids = {k: getattr(run, k) + self.suffix for k in ("run_id", "session_id")}
        return replace(run, **ids) if self.suffix else run

    async def claim(self, run: RunOutput, agent: Agent) -> bool:
        """Store a run that is about to start, unless any session has one with its id."""
        try:
            if await _ask(self._db, "get_run", f"{run.run_id}{self.suffix}", deserialize=False):
                return False
            if self.session is None:
                own: Any = {k: getattr(run, k) for k in ("session_id", "agent_id", "user_id")}
                own["agent_data"] = {"agent_id": run.agent_id, "name": run.agent_name}
                own["session_data"] = {"session_state": deepcopy(agent.session_state or {})}
                own["metadata"] = deepcopy(agent.metadata)
                self.session = AgentSession(**own, created_at=int(time.time()))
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
                place = {"session_id": session.session_id + self.suffix, "user_id": session.user_id}
                await _ask(db, "upsert_run", run=self._as_stored(run), run_index=index, **place)
        except Exception as error:
            raise _not_saved(error) from error

    async def _write_session(self, session: AgentSession) -> None:
        # Runs are rows of their own.
        row = replace(session, session_id=session.session_id + self.suffix, runs=None)
        if await _ask(self._db, "upsert_session", session=row, deserialize=False) is None:
            raise LookupError("The database wrote no row.")

    async def _was_overtaken(self, session: AgentSession) -> bool:
        """A lock goes with its connection, and another replica may then have run."""
        if not _is_remote(self._db):
            return False
        now = await Record.read(self._db, session.session_id, self.suffix, runs_limit=1)
        return now.state != self.state

    def get_session(self, **query: Any) -> AgentSession | None:
        return self.session

    def upsert_session(self, session: AgentSession) -> None:
        self.session = session

    def upsert_run(self, run: RunOutput, **place: Any) -> None:
        self.finished = run


@AsyncBaseDb.register
class _AsyncRecord(Record):
    """Agno goes by the kind of the agent's database when it reads memories from the real one."""

    async def get_session(self, **query: Any) -> AgentSession | None:  # type: ignore[override]
        return self.session

    async def upsert_session(self, session: AgentSession) -> None:  # type: ignore[override]
        self.session = session

    async def upsert_run(self, run: RunOutput, **place: Any) -> None:  # type: ignore[override]
        self.finished = run
