"""Agno's database, opened so that neither its file nor its routes give the state away."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from agno.db.in_memory import InMemoryDb
from pydantic import SecretStr
from sqlalchemy import event

from toolspan import ConfigError
from toolspan_agno.off_loop import Database, dialect_of, is_in_memory
from toolspan_agno.storage.guarded import guarded_class


def open_database(given: SecretStr | Database, text_chat: bool) -> Database:
    """The database that the setting names. It connects on first use."""
    db: Any = given
    if isinstance(given, SecretStr):
        db = InMemoryDb() if text_chat else _at_url(given.get_secret_value())  # type: ignore[no-untyped-call]
    if dialect_of(db) == "sqlite" and not is_in_memory(db):
        engine = getattr(db.db_engine, "sync_engine", db.db_engine)
        if not event.contains(engine, "do_connect", _make_private):
            event.listen(engine, "do_connect", _make_private)
    guarded: Database = object.__new__(guarded_class(getattr(db, "agno_class", type(db))))  # type: ignore[arg-type]
    guarded.__dict__ = vars(db)
    return guarded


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


def _make_private(dialect: Any, record: Any, args: list[str], options: dict[str, Any]) -> None:
    """Runs before SQLite connects. It gives the files that it adds the mode of the first one."""
    path = unquote(urlsplit(args[0]).path) if options.get("uri") else args[0]
    # Never open one that exists: closing it would drop the locks that SQLite holds on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    for file in (Path(path + suffix) for suffix in ("", "-wal", "-shm")):
        with suppress(FileNotFoundError, PermissionError):  # Only its owner can change it.
            if (mode := file.stat().st_mode) & stat.S_IRWXO:
                file.chmod(mode & stat.S_IRWXU)
