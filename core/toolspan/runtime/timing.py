"""Tells tracing, and a chat, when turns and requests to the model begin and end."""

import logging
from collections.abc import Sequence
from typing import Any

from toolspan.context.session import LiveSession
from toolspan.types.events import ModelAnswered, Timing, TurnFinished, TurnStarted

log = logging.getLogger("toolspan")


class Timings:
    """Sends the events. A turn begins with its first request, so a greeting is one too."""

    def __init__(
        self, session: LiveSession, middleware: Sequence[Any], counts_tokens: bool
    ) -> None:
        self._session = session
        self.observers = [each.on_timing for each in middleware if hasattr(each, "on_timing")]
        self.wants_usage = counts_tokens or bool(self.observers)
        self._is_in_turn = self._is_draft = False

    def start_draft(self) -> None:
        """The model is asked before the caller has finished, so the turn begins early."""
        self.finish_earlier_turn()
        self._is_draft = True

    def finish_earlier_turn(self) -> None:
        """A new turn is due, unless a draft has begun it."""
        if not self._is_draft:
            self.finish_turn()
        self._is_draft = False

    def start_turn(self) -> None:
        if not self._is_in_turn:
            self._is_in_turn = True
            self._tell(TurnStarted())

    def finish_turn(self) -> None:
        if self._is_in_turn:
            self._is_in_turn = False
            self._tell(TurnFinished())

    def note_answer(self, answer: ModelAnswered) -> None:
        self._tell(answer)
        if self._session.emit:
            self._session.emit(answer)

    def _tell(self, event: Timing) -> None:
        for observer in self.observers:
            try:
                observer(self._session, event)
            except Exception:
                log.exception("on_timing failed")
