"""Agno's database, opened so that its routes do not show the state."""

from contextlib import suppress
from functools import cache
from typing import Any

from agno.db.base import AsyncBaseDb, BaseDb
from agno.db.in_memory import InMemoryDb
from agno.session import WorkflowSession
from pydantic import SecretStr

from toolspan import ConfigError

Database = BaseDb | AsyncBaseDb

# Beside `session_state`, not in it: requests can read and write that.
STATE_KEY = "toolspan"


def open_database(given: SecretStr | Database, text_chat: bool) -> Database:
    """The database that the setting names. It connects on first use."""
    if isinstance(given, SecretStr):
        given = InMemoryDb() if text_chat else _at_url(given.get_secret_value())  # type: ignore[no-untyped-call]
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
