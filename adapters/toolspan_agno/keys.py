"""Idempotency keys. A call that may be a retry of an earlier one gets that call's key."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from toolspan import Outcome
from toolspan.adapter import FunctionCall
from toolspan.adapter.helpers import new_id
from toolspan.adapter.model import STARTED
from toolspan_agno.messages import arguments_of

MAX_KEPT = 100

_UNKNOWN = "so its outcome is unknown"  # Core says this of a call that timed out or was cut short.


class _Key(NamedTuple):
    call: str
    """A digest of the tool's name and the arguments."""
    value: str
    is_unknown: bool
    """Whether nobody knows if a call with this key took effect."""


def _digest(call: FunctionCall) -> str:
    text = json.dumps([call.name, arguments_of(call)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Keys:
    """One run's keys, and those that earlier runs have left for it.

    A client that got no answer sends its message again, and the model may then repeat any call.
    So all keys are kept until a run has answered. One whose outcome is unknown is kept until its
    call is repeated, since the caller may be asked about that first.
    """

    def __init__(self, stored: Iterable[Any]) -> None:
        self._spare = [_Key(*each) for each in stored]
        self._running: dict[str, _Key] = {}
        self._used: list[_Key] = []

    def take(self, call: FunctionCall, paused_key: str | None) -> str:
        """The key for a call that is about to start."""
        key = self._take_spare(call) or _Key(_digest(call), paused_key or new_id(), False)
        self._running[call.id] = key
        return key.value

    def _take_spare(self, call: FunctionCall) -> _Key | None:
        digest = _digest(call)
        if key := next((each for each in self._spare if each.call == digest), None):
            self._spare.remove(key)
        return key

    def finish(self, call: FunctionCall, outcome: Outcome) -> None:
        if not (key := self._running.pop(call.id, None)):  # A read-only call is given none.
            return
        is_unknown = _UNKNOWN in outcome.text or outcome.text == STARTED
        # A repeat that fails says nothing about the first attempt.
        if is_unknown or (key.is_unknown and outcome.is_error):
            self._spare.append(key._replace(is_unknown=True))
        else:
            self._used.append(key._replace(is_unknown=False))

    def finish_in_background(self, call: FunctionCall, outcome: Outcome) -> None:
        if _UNKNOWN not in outcome.text and (key := self._take_spare(call)):
            self._used.append(key._replace(is_unknown=False))

    def to_store(self, *, has_answered: bool = False) -> list[list[Any]]:
        """What the next run needs, if this one ends here."""
        running = [each._replace(is_unknown=True) for each in self._running.values()]
        keys = [*self._used, *self._spare, *running]
        return [list(each) for each in keys if each.is_unknown or not has_answered][-MAX_KEPT:]
