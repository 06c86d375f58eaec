"""A conversation's data, and for backends that need it, the storing and opening of that."""

import logging
from typing import Any

from toolspan.agents.instances import AgentInstances, BoundAgent
from toolspan.context.session import LiveSession
from toolspan.runtime.spec import AppSpec
from toolspan.state import envelope
from toolspan.state.records import read_contents, write_contents
from toolspan.state.travelling import TravellingCast
from toolspan.types.errors import StateError
from toolspan.types.events import Emit, Failed

log = logging.getLogger("toolspan")


class Keeper:
    """Holds the cast, the active agent and the progress."""

    cast: AgentInstances
    active: BoundAgent

    def __init__(self, app_spec: AppSpec, session: LiveSession, stored: str | None) -> None:
        self._app_spec = app_spec
        self._session = session
        self._last_good = stored
        if stored is None:
            self._begin()
            return
        try:
            self.progress, session.turn, session.notes, contents = envelope.decode(stored)
            self._restore(stored, contents)
        except Exception as error:
            reason = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise StateError(f"The stored state cannot be opened: {reason}.") from error

    def _begin(self) -> None:
        app_spec, session = self._app_spec, self._session
        self.progress = envelope.Progress()
        session.userdata = app_spec.userdata()
        if session.host.capabilities.has("live_state"):
            self.cast = AgentInstances(app_spec.registry, session)
        else:
            self.cast = TravellingCast(app_spec.registry, session, app_spec.classes)
        session.agents = self.cast
        self.active = self.cast.member(app_spec.registry.entry.name)
        if isinstance(self.cast, TravellingCast):
            self._last_good = self._encode(self.cast)

    def _restore(self, text: str, contents: dict[str, Any]) -> None:
        app_spec, session = self._app_spec, self._session
        if contents["agent"] not in app_spec.registry.agents:
            raise ValueError(f"its active agent {contents['agent']!r} is no longer declared")
        cast = TravellingCast(app_spec.registry, session, app_spec.classes)
        self.cast = session.agents = cast
        read_contents(cast, text, contents, app_spec.userdata)
        self.active = cast.member(contents["agent"])

    def dump(self, emit: Emit | None) -> str:
        """The state as text. If it cannot be stored, report that and go back to the last good."""
        if not isinstance(self.cast, TravellingCast) or self._last_good is None:
            raise StateError("A backend that declares live_state does not store its state.")
        session = self._session
        self.progress.revision += 1
        try:
            self._last_good = self._encode(self.cast)
        except StateError as error:
            log.error("Conversation %r keeps its last good state. %s", session.id, error)
            if emit:
                emit(Failed(error))
            # Progress and notes move on all the same, or a used approval would come back.
            contents = envelope.decode(self._last_good)[-1]
            self._last_good = envelope.encode(self.progress, session.turn, session.notes, contents)
            self._restore(self._last_good, contents)
        return self._last_good

    def _encode(self, cast: TravellingCast) -> str:
        contents = write_contents(cast, self.active.declared.name)
        return envelope.encode(self.progress, self._session.turn, self._session.notes, contents)
