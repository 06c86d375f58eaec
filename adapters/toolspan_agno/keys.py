"""Idempotency keys. A call that may be a retry of an earlier one gets that call's key."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toolspan import Outcome
from toolspan.adapter import FunctionCall
from toolspan.adapter.helpers import new_id
from toolspan_agno.messages import arguments_of

MAX_KEPT = 100


class _Key(NamedTuple):
    call_digest: str
    """A digest of the tool's name and the arguments."""
    value: str
    is_unknown: bool
    """Whether nobody knows if a call with this key took effect."""


class Keys:
    """One run's keys, and those that earlier runs have left for it.

    A client that got no answer sends its message again, and the model may then repeat any call.
    So all keys are kept until a run has answered. One whose outcome is unknown is kept until its
    call is repeated, since the caller may be asked about that first.
    """

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._reusable = [_Key(*each) for each in stored.get("reusable", ())]
        self._in_background = [_Key(*each) for each in stored.get("in_background", ())]
        self._running: dict[str, _Key] = {}
        self._used: list[_Key] = []

    def peek(self, calls: Sequence[FunctionCall]) -> dict[str, str]:
        """By id, the earlier keys that `take` would give these calls."""
        left = list(self._reusable)
        return {call.id: key.value for call in calls if left and (key := _pop_for(call, left))}

    def take(self, call: FunctionCall, paused_key: str | None) -> str:
        """The key for a call that is about to start."""
        key = _pop_for(call, self._reusable) or _Key(_digest(call), paused_key or new_id(), False)
        self._running[call.id] = key
        return key.value

    def finish(self, call: FunctionCall, outcome: Outcome) -> None:
        """Note the outcome of a call of this run."""
        if not (key := self._running.pop(call.id, None)):  # A read-only call is given none.
            return
        if outcome.in_background:
            self._in_background.append(key)
        if not self._keep_if_unknown(key, outcome):
            self._used.append(key._replace(is_unknown=False))

    def finish_in_background(self, value: str | None, outcome: Outcome) -> None:
        """Note the result of the background call with this key, which any run may have started."""
        if key := next((each for each in self._in_background if each.value == value), None):
            self._in_background.remove(key)
            self._keep_if_unknown(key, outcome)

    def _keep_if_unknown(self, key: _Key, outcome: Outcome) -> bool:
        # A repeat that fails says nothing about the first attempt.
        if is_unknown := outcome.is_unknown or (key.is_unknown and outcome.is_error):
            self._reusable = [each for each in self._reusable if each.value != key.value]
            self._reusable.append(key._replace(is_unknown=True))
        return is_unknown

    def to_store(self, *, has_answered: bool = False) -> dict[str, Any]:
        """What the next run needs, if this one ends here."""
        running = [each._replace(is_unknown=True) for each in self._running.values()]
        keys = {each.value: each for each in (*self._used, *self._reusable, *running)}.values()
        reusable = [list(each) for each in keys if each.is_unknown or not has_answered]
        in_background = list(map(list, self._in_background))
        return {"reusable": reusable[-MAX_KEPT:], "in_background": in_background[-MAX_KEPT:]}


def _digest(call: FunctionCall) -> str:
    text = json.dumps([call.name, arguments_of(call)], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _pop_for(call: FunctionCall, keys: list[_Key]) -> _Key | None:
    """Take out the oldest key of a call with this name and these arguments."""
    digest = _digest(call)
    if key := next((each for each in keys if each.call_digest == digest), None):
        keys.remove(key)
    return key
