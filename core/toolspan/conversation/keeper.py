"""A conversation's data, and for backends that need it, the storing and opening of that."""

import logging
from typing import Any

from toolspan.context.session import LiveSession
from toolspan.conversation import state
from toolspan.conversation.blueprint import Blueprint
from toolspan.conversation.cast import Cast, Member
from toolspan.conversation.travelling import TravellingCast
from toolspan.types.errors import StateError
from toolspan.types.events import Emit, Failed

log = logging.getLogger("toolspan")


class Keeper:
    """Holds the cast, the active agent and the progress."""

    cast: Cast
    active: Member

    def __init__(self, blueprint: Blueprint, session: LiveSession, stored: str | None) -> None:
        self._blueprint = blueprint
        self._session = session
        self._last_good: dict[str, Any] | None = None
        if stored is None:
            self.progress = state.Progress()
            session.userdata = blueprint.userdata()
            self._seat(blueprint.roster.entry.name, {})
            if isinstance(self.cast, TravellingCast):
                self._last_good = state.write_contents(self.cast, self.active.declared.name)
            return
        try:
            self.progress, session.turn, session.notes, self._last_good = state.decode(stored)
            self._restore(self._last_good)
        except Exception as error:
            reason = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise StateError(f"The stored state cannot be opened: {reason}.") from error

    def _seat(
        self, active: str, agents: dict[str, Any], contents: dict[str, Any] | None = None
    ) -> None:
        roster, session = self._blueprint.roster, self._session
        if contents is None and session.host.capabilities.has("live_state"):
            self.cast = session.agents = Cast(roster, session)
        else:
            cast = TravellingCast(roster, session, self._blueprint.classes, agents)
            self.cast = session.agents = cast
            if contents:
                session.userdata = state.read_userdata(
                    contents, cast.codec, self._blueprint.userdata
                )
        self.active = self.cast.member(active)

    def _restore(self, contents: dict[str, Any]) -> None:
        if contents["agent"] not in self._blueprint.roster.agents:
            raise ValueError(f"its active agent {contents['agent']!r} is no longer declared")
        self._seat(contents["agent"], contents["agents"], contents)

    def dump(self, emit: Emit | None) -> str:
        """The state as text. If it cannot be stored, report that and go back to the last good."""
        if not isinstance(self.cast, TravellingCast) or self._last_good is None:
            raise StateError("A backend that declares live_state does not store its state.")
        session = self._session
        self.progress.revision += 1
        try:
            contents = state.write_contents(self.cast, self.active.declared.name)
            text = state.encode(self.progress, session.turn, session.notes, contents)
        except StateError as error:
            log.error("Conversation %r keeps its last good state. %s", session.id, error)
            if emit:
                emit(Failed(error))
            # Progress and notes move on all the same, or a used approval would come back.
            self._restore(self._last_good)
            return state.encode(self.progress, session.turn, session.notes, self._last_good)
        self._last_good = contents
        return text
