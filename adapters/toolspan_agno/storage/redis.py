"""Agno's Redis database. Its own writes are queued, and run only if the session is unchanged."""

import json
from typing import Any

from agno.db.redis.utils import generate_redis_key
from agno.db.utils import merge_runs_table_with_legacy_blob
from agno.session import AgentSession

from toolspan_agno.private import redis_run_index
from toolspan_agno.storage.change import Change, plain_copy


def read(db: Any, session_id: str) -> AgentSession | None:
    """Agno's own reading gives no session, or one with fewer runs, when a command fails."""
    client = db.redis_client
    if (row := _row(client, generate_redis_key(db.db_prefix, "sessions", session_id))) is None:
        return None
    ids = client.zrange(redis_run_index(db, session_id), 0, -1)
    ids = [each.decode() if isinstance(each, bytes) else each for each in ids]
    found = client.mget([generate_redis_key(db.db_prefix, "runs", id) for id in ids]) if ids else ()
    runs = [json.loads(each)["run_data"] for each in found if each]
    row["runs"] = merge_runs_table_with_legacy_blob(runs, row.get("runs"))
    return AgentSession.from_dict(row)


def write(db: Any, change: Change) -> None:
    key = generate_redis_key(db.db_prefix, "sessions", change.session.session_id)

    def queue(transaction: Any) -> None:
        change.check(_row(transaction, key))
        transaction.multi()
        queued = plain_copy(db, redis_client=_Queued(db.redis_client, transaction))
        if queued.upsert_session(change.session, deserialize=False) is None:
            raise LookupError("The database wrote no row.")
        if change.run:
            queued.upsert_run(**change.run)

    db.redis_client.transaction(queue, key)


def _row(client: Any, key: str) -> Any:
    return json.loads(client.get(key) or "null")


class _Queued:
    """A client that reads at once, and leaves its writes to a transaction."""

    def __init__(self, client: Any, transaction: Any) -> None:
        self.get, self.exists = client.get, client.exists
        self._transaction = transaction

    def pipeline(self) -> "_Queued":
        return self

    def execute(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transaction, name)
