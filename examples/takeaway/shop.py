"""The shop's SQLite database and its kitchen. It is in memory, unless TAKEAWAY_DB names a file."""

import asyncio
import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

SAMPLE = """
CREATE TABLE IF NOT EXISTS dishes (name TEXT PRIMARY KEY, cents INT, minutes INT, in_stock INT);
CREATE TABLE IF NOT EXISTS orders (key TEXT PRIMARY KEY, items TEXT, address TEXT, cents INT);
CREATE TABLE IF NOT EXISTS calls (id TEXT PRIMARY KEY, end_reason TEXT, summary TEXT);
INSERT OR IGNORE INTO dishes VALUES
    ('biryani', 1200, 25, 1), ('dal', 800, 10, 1), ('naan', 300, 5, 1), ('kulfi', 500, 1, 0);
"""


class Shop:
    """Shared by all calls. Its methods are quick, and async tools call them on the event loop."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def menu(self) -> dict[str, int]:
        """The price in cents of each dish that is in stock."""
        return dict(self._connection.execute("SELECT name, cents FROM dishes WHERE in_stock"))

    async def minutes_for(self, dishes: list[str]) -> int:
        """A cook has to look at the screen and answer, which a real kitchen is slow to do."""
        await asyncio.sleep(0.2)
        minutes = dict(self._connection.execute("SELECT name, minutes FROM dishes"))
        return max(minutes[each] for each in dishes)

    def charge_and_order(self, key: str, items: str, address: str | None, cents: int) -> None:
        """A key that has been seen before charges nothing, as with a payment provider."""
        with self._connection:
            order = "INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?)"
            self._connection.execute(order, (key, items, address, cents))

    def save_call(self, id: str, end_reason: str | None, summary: str) -> None:
        with self._connection:
            self._connection.execute(
                "REPLACE INTO calls VALUES (?, ?, ?)", (id, end_reason, summary)
            )


@asynccontextmanager
async def open_shop() -> AsyncIterator[Shop]:
    with closing(sqlite3.connect(os.environ.get("TAKEAWAY_DB", ":memory:"))) as connection:
        connection.executescript(SAMPLE)
        yield Shop(connection)
