"""One request to the model, seen from the conversation. Work that is safe starts before it ends."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from toolspan.context.context import Context
from toolspan.model.calls import Draft, new_call_id
from toolspan.model.watching import watcher
from toolspan.runtime.early import EarlyStarts
from toolspan.runtime.timing import Timings
from toolspan.types.calls import FunctionCall
from toolspan.types.events import ModelAnswered
from toolspan.types.model import Model

_MAX_PIECES = 500  # Testing longer arguments after each piece would take quadratic time.


class ModelStep:
    """Ask the model inside `with`. toolspan's client finds it there, even behind an SDK.

    Attributes:
        may_start: Whether fillers and read-only tools may start. If not, see `allow_start`.
        say_filler: Replaces `session.fill`, where that could not be heard until the reply ends.
    """

    def __init__(
        self, early: EarlyStarts, timings: Timings, context: Callable[[FunctionCall], Context]
    ) -> None:
        self._early, self._timings, self._context = early, timings, context
        self.may_start = True
        self.say_filler: Callable[[str], object] | None = None
        self.wants_usage = timings.wants_usage
        self._first_token: float | None = None
        self._model: str | None = None
        self._usage: Mapping[str, Any] | None = None
        self._calls: Sequence[Draft] = ()
        self._has_spoken = False
        self._named: dict[Draft, str] = {}
        self._started: set[Draft] = set()

    def __enter__(self) -> Self:
        self._timings.start_turn()
        self._began, self._outer = time.perf_counter(), watcher.get()
        watcher.set(self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        # Not `reset`, since a generator that is dropped is closed in another context.
        watcher.set(self._outer)
        self.may_start = False
        seconds, failure = time.perf_counter() - self._began, kind.__name__ if kind else None
        answer = ModelAnswered(self._model, seconds, self._first_token, self._usage, failure)
        self._timings.note_answer(answer)

    def watch_here(self) -> None:
        """Call this in the task that sends the request, if that task is older than the `with`."""
        watcher.set(self)

    def allow_start(self) -> None:
        """A reply that was only a draft now counts, so start what it has asked for so far."""
        self.may_start = True
        self.see_calls(self._calls, self._has_spoken)

    @property
    def has_only_calls(self) -> bool:
        """Whether the reply has calls and no words, so that a filler may be due."""
        return bool(self._calls) and not self._has_spoken

    def note_token(self) -> None:
        """Call this for each piece from a platform's own model object."""
        if self._first_token is None:
            self._first_token = time.perf_counter() - self._began

    def note_answer(self, model: Model, usage: Mapping[str, Any] | None) -> None:
        self._model, self._usage = model.name, usage

    def note_failure(self) -> None:
        self._calls, self._started = (), set()
        self._early.drop_results()

    def see_calls(self, calls: Sequence[Draft], has_spoken: bool) -> None:
        self._calls, self._has_spoken = calls, has_spoken
        if not self.may_start:
            return
        # While the agent's own words play, the caller needs no filler yet.
        if not has_spoken:
            for draft in calls:
                if self._named.get(draft) != draft.name:
                    self._named[draft] = draft.name
                    self._early.say_filler(draft.name, self.say_filler)
        # Only the first calls, because a read must not overtake a write that comes before it.
        for draft in calls:
            if draft not in self._started:
                if len(draft.pieces) > _MAX_PIECES or not draft.is_whole:
                    return
                call = FunctionCall(draft.id or new_call_id(), draft.name, draft.arguments)
                if not self._early.start(call, self._context):
                    return
                self._started.add(draft)
