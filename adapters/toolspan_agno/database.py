"""Agno's database, and one session in it."""

import inspect
import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from agno.db.base import AsyncBaseDb, BaseDb, SessionType
from agno.db.in_memory import InMemoryDb
from agno.run.agent import RunOutput
from agno.session import AgentSession, WorkflowSession
from pydantic import SecretStr

from toolspan import ConfigError, StateError

Database = BaseDb | AsyncBaseDb

# Beside `session_state`, not in it: requests can read and write that.
STATE_KEY = "toolspan"


def open_database(given: SecretStr | Database, rehearsal: bool) -> Database:
    """The database that the setting names. It connects on first use."""
    if isinstance(given, SecretStr):
        given = InMemoryDb() if rehearsal else _at_url(given.get_secret_value())  # type: ignore[no-untyped-call]
    discreet: Database = object.__new__(_discreet(type(given)))  # type: ignore[arg-type]
    discreet.__dict__ = vars(given)
    return discreet


def _at_url(url: str) -> Any:
    scheme, _, rest = url.partition("://")
    db: Any = None
    if scheme == "sqlite" and rest.startswith("/") and rest not in ("/", "/:memory:"):
        from agno.db.sqlite import SqliteDb

        db = SqliteDb(db_url=url)
    elif scheme in ("postgres", "postgresql", "postgresql+psycopg"):
        from agno.db.postgres import PostgresDb

        with suppress(ValueError):  # Its text may quote the password.
            db = PostgresDb(db_url=f"postgresql+psycopg://{rest}")
    if db is None:
        raise ConfigError("db must be sqlite:///file.db or postgresql://user:password@host/name.")
    db.db_engine.hide_parameters = True  # Agno logs a failed statement, and the state is in it.
    return db


@cache
def _discreet(cls: Any) -> Any:
    """AgentOS shows all of a session's data when asked for it with `?type=workflow`."""

    def unless_ours(found: Any) -> Any:
        is_ours = isinstance(found, WorkflowSession) and STATE_KEY in (found.session_data or ())
        return None if is_ours else found

    def get_session(*args: Any, **kwargs: Any) -> Any:
        return unless_ours(cls.get_session(*args, **kwargs))

    async def aget_session(*args: Any, **kwargs: Any) -> Any:
        return unless_ours(await cls.get_session(*args, **kwargs))

    method = aget_session if issubclass(cls, AsyncBaseDb) else get_session
    return type(cls.__name__, (cls,), {"get_session": method})


async def resolved(value: Any) -> Any:
    """What a method of a sync or an async database gave."""
    return await value if inspect.isawaitable(value) else value


class Record:
    """One session, read before a run and written after it.

    The run is given this as its database, because Agno only logs a write that fails.
    """

    def __init__(self, db: Database, session: AgentSession | None) -> None:
        self._db = db
        self.session = session
        self.runs: list[Any] = list(session.runs or ()) if session else []
        self.finished: RunOutput | None = None
        """The run that Agno has asked to store."""

    @classmethod
    async def read(cls, db: Database, session_id: str) -> "Record":
        try:
            return cls(db, await resolved(db.get_session(session_id, SessionType.AGENT)))
        except Exception as error:
            raise StateError(f"The session cannot be read ({type(error).__name__}).") from error

    @property
    def state(self) -> str | None:
        """What the conversation was last dumped as."""
        return (self.session.session_data or {}).get(STATE_KEY) if self.session else None

    async def write(self, state: str | None = None, run: RunOutput | None = None) -> None:
        """Store the session with this state, and the run. Raises `StateError`."""
        session, db = self.session, self._db
        assert session is not None
        try:
            if state is not None:
                for char in "\ufffe\uffff":  # Agno drops these on their way to PostgreSQL.
                    state = state.replace(char, json.dumps(char)[1:-1])
                session.session_data = {**(session.session_data or {}), STATE_KEY: state}
                row = replace(session, runs=None)  # They are rows of their own.
                if await resolved(db.upsert_session(session=row, deserialize=False)) is None:
                    raise LookupError("The database wrote no row.")
            if run is not None:
                ids = [each.run_id for each in self.runs]
                index = ids.index(run.run_id) if run.run_id in ids else len(ids)
                place: Any = {"session_id": session.session_id, "user_id": session.user_id}
                await resolved(db.upsert_run(run=run, run_index=index, **place))
        except Exception as error:
            raise StateError(f"The session was not saved ({type(error).__name__}).") from error

    def get_session(self, **query: Any) -> AgentSession | None:
        return self.session

    def upsert_session(self, session: AgentSession) -> None:
        self.session = session

    def upsert_run(self, run: RunOutput, **place: Any) -> None:
        self.finished = run
