"""One session in Agno's database: read before a run, and written during and after it."""

import json
import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

from agno.agent import Agent
from agno.db.base import AsyncBaseDb
from agno.run.agent import RunOutput
from agno.session import AgentSession

from toolspan import StateError
from toolspan.adapter.helpers import new_id
from toolspan_agno import storage
from toolspan_agno.off_loop import Database, is_in_memory, unwrapped
from toolspan_agno.storage.change import (
    REVISION_KEY,
    STATE_KEY,
    Change,
    OvertakenError,
    revision_in,
)

_NOTES_KEY = "toolspan_notes"
_RECENT = "recent_revisions"
_MAX_RECENT = 20


def _not_saved(error: Exception) -> StateError:
    return StateError(f"The session was not saved ({type(error).__name__}).")


def _escaped(state: str) -> str:
    for char in "\ufffe\uffff":  # Agno drops these on their way to PostgreSQL.
        state = state.replace(char, json.dumps(char)[1:-1])
    return state


class WriteHistory:
    """Which dump of one copy of a conversation was the last to reach the database."""

    def __init__(self, state: str | None) -> None:
        self.confirmed = state
        self.unconfirmed: dict[str, str] = {}
        """By revision, the dumps whose write seemed to fail, but may have been made."""

    def last_stored_dump(self, record: "Record") -> str | None:
        """This copy's latest dump that the record has seen written."""
        for revision in reversed(record.notes.get(_RECENT, ())):
            if revision in self.unconfirmed:
                return self.unconfirmed[revision]
        return self.confirmed


class Record:
    """One session. Each write is refused if anything else has written since this was read.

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
        data = (session.session_data if session else None) or {}
        self.state: str | None = data.get(STATE_KEY)
        """What the conversation was last dumped as."""
        self.notes: dict[str, Any] = data.get(_NOTES_KEY, {})
        """JSON data that is stored beside the state, such as the run in progress."""
        self.writes = WriteHistory(self.state)
        """The write history of the in-memory conversation that uses this record."""
        self.finished: RunOutput | None = None
        """The run that Agno has asked to store."""
        self.is_durable = not is_in_memory(db)
        self._is_new = session is None
        self._run_ids = [each.run_id for each in self.runs]
        self._revisions = [revision_in(data)] if session else []

    @staticmethod
    async def read(db: Database, session_id: str, suffix: str = "") -> "Record":
        try:
            found = await storage.read(unwrapped(db), session_id + suffix)
        except Exception as error:
            raise StateError(f"The session cannot be read ({type(error).__name__}).") from error
        cls = _AsyncRecord if isinstance(db, AsyncBaseDb) else Record
        return cls(unwrapped(db), found, suffix)

    def _as_shown(self, run: Any) -> Any:
        ids = {k: getattr(run, k).removesuffix(self.suffix) for k in ("run_id", "session_id")}
        return replace(run, **ids)

    def _as_stored(self, run: Any) -> Any:
        ids = {k: getattr(run, k) + self.suffix for k in ("run_id", "session_id")}
        return replace(run, **ids) if self.suffix else run

    def run_with(self, run_id: str | None) -> Any:
        """The stored run with this id, or None."""
        return next((each for each in self.runs if each.run_id == run_id), None)

    async def is_taken(self, run_id: str) -> bool:
        """Whether any session has a run with this id."""
        try:
            return await storage.has_run(self._db, run_id + self.suffix)
        except Exception as error:
            raise _not_saved(error) from error

    def ensure_session(self, run: RunOutput, agent: Agent) -> None:
        """Agno hands over a new session only at the end of its first run."""
        if self.session is None:
            own: Any = {k: getattr(run, k) for k in ("session_id", "agent_id", "user_id")}
            own["agent_data"] = {"agent_id": run.agent_id, "name": run.agent_name}
            own["session_data"] = {"session_state": deepcopy(agent.session_state or {})}
            own["metadata"] = deepcopy(agent.metadata)
            self.session = AgentSession(**own, created_at=int(time.time()))

    async def write(
        self,
        state: str,
        run: RunOutput | None = None,
        notes: Mapping[str, Any] | None = None,
        *,
        dump: str | None = None,
    ) -> None:
        """Store the session with this state, the run and these notes, or raise `StateError`.

        If the state comes from a merge, `dump` is this copy's side of it.
        """
        session, revision, notes = self.session, new_id(), self.notes | dict(notes or {})
        assert session is not None
        state = _escaped(state)
        self.writes.unconfirmed[revision] = dump = _escaped(dump) if dump else state
        notes[_RECENT] = [*notes.get(_RECENT, ()), revision][-_MAX_RECENT:]
        data = {STATE_KEY: state, REVISION_KEY: revision, _NOTES_KEY: notes}
        id, data = session.session_id + self.suffix, (session.session_data or {}) | data
        row = replace(session, session_id=id, session_data=data, runs=None)
        change = Change(row, list(self._revisions), self._is_new)
        if run:
            is_run_new = run.run_id not in self._run_ids
            change = change._replace(run=self._place(run, row), is_run_new=is_run_new)
        self._revisions.append(revision)  # A write that seems to fail may have been made.
        try:
            await storage.write(self._db, change)
        except OvertakenError:
            raise
        except Exception as error:
            raise _not_saved(error) from error
        self.state, self.notes, self._revisions, self._is_new = state, notes, [revision], False
        self.writes.confirmed, self.writes.unconfirmed = dump, {}
        if run and run.run_id not in self._run_ids:
            self._run_ids.append(run.run_id)

    def _place(self, run: RunOutput, row: AgentSession) -> Any:
        ids = self._run_ids
        index = ids.index(run.run_id) if run.run_id in ids else len(ids)
        place = {"session_id": row.session_id, "user_id": row.user_id, "run_index": index}
        return {"run": self._as_stored(run), **place}

    def get_session(self, **query: Any) -> AgentSession | None:
        return self.session

    def upsert_session(self, session: AgentSession) -> None:
        self.session = session

    def upsert_run(self, run: RunOutput, **place: Any) -> None:
        self.finished = run


@AsyncBaseDb.register
class _AsyncRecord(Record):
    """For an async database. Agno picks sync or async memory calls by the type of `agent.db`."""

    async def get_session(self, **query: Any) -> AgentSession | None:  # type: ignore[override]
        return self.session

    async def upsert_session(self, session: AgentSession) -> None:  # type: ignore[override]
        self.session = session

    async def upsert_run(self, run: RunOutput, **place: Any) -> None:  # type: ignore[override]
        self.finished = run
