"""One write of a session, which holds only if nobody else has written since it was read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agno.session import AgentSession

from toolspan import StateError

# Beside `session_state`, not in it: requests can read and write that.
STATE_KEY = "toolspan"
REVISION_KEY = "toolspan_revision"


class OvertakenError(StateError):
    """A lock can be lost, with its connection or in a long stall, and another replica then runs."""

    def __init__(self) -> None:
        super().__init__("The session was not saved, as something else changed it meanwhile.")


class Change(NamedTuple):
    session: AgentSession
    replaces: Sequence[str]
    """The revisions that it may be written over."""
    is_new: bool = False
    """Whether it may be written where there is no session."""
    run: Mapping[str, Any] | None = None
    """The arguments of `upsert_run`, for a run that is stored in the same step."""
    is_run_new: bool = False

    def check(self, stored: Mapping[str, Any] | None) -> None:
        """Raises `OvertakenError`, unless it may be written over this row."""
        if not (revision_in(stored["session_data"]) in self.replaces if stored else self.is_new):
            raise OvertakenError


def revision_in(session_data: Mapping[str, Any] | None) -> str:
    """A session that Agno or version 0.1.0 wrote has the empty revision."""
    return str((session_data or {}).get(REVISION_KEY, ""))


def plain_copy(db: Any, **attributes: Any) -> Any:
    """The database with Agno's own methods, and these attributes replaced."""
    twin = object.__new__(getattr(db, "agno_class", type(db)))
    twin.__dict__ = vars(db) | attributes if attributes else vars(db)
    return twin
