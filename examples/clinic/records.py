"""The clinic's SQLite database. It is in memory, unless CLINIC_DB names a file."""

import os
import sqlite3
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

SAMPLE = """
CREATE TABLE IF NOT EXISTS patients (id INTEGER PRIMARY KEY, phone TEXT, born TEXT, owes_cents INT);
CREATE TABLE IF NOT EXISTS slots (starts TEXT PRIMARY KEY, patient INTEGER);
CREATE TABLE IF NOT EXISTS payments (key TEXT PRIMARY KEY, patient INTEGER, cents INTEGER);
CREATE TABLE IF NOT EXISTS summaries (conversation TEXT PRIMARY KEY, summary TEXT);
CREATE TRIGGER IF NOT EXISTS paid AFTER INSERT ON payments BEGIN
    UPDATE patients SET owes_cents = owes_cents - NEW.cents WHERE id = NEW.patient;
END;
INSERT OR IGNORE INTO patients VALUES
    (1001, '+15550100', '1984-03-09', 4000), (1002, '+15550101', '1991-11-23', 0);
INSERT OR IGNORE INTO slots VALUES
    ('2030-05-06 09:00', 1002), ('2030-05-06 10:30', NULL), ('2030-05-06 14:00', NULL);
"""


class Records:
    """One connection, shared by all calls. Sync tools use it from their own threads."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def run(self, statement: str, *values: object) -> list:
        """Run one statement as a transaction, and give the first column of its rows."""
        with self._lock, self._connection:
            return [row[0] for row in self._connection.execute(statement, values)]


@asynccontextmanager
async def open_records() -> AsyncIterator[Records]:
    path = os.environ.get("CLINIC_DB", ":memory:")
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.executescript(SAMPLE)
        yield Records(connection)
