"""Finds requests that may have run before a restart, which the default store has forgotten."""

import os
import time
from collections.abc import Mapping
from typing import Any

from toolspan_signalwire.answers import ANSWER_SECONDS
from toolspan_signalwire.call_log import full_log, logged_at
from toolspan_signalwire.protocol import ANSWER_KEY, table

STARTED_AT = time.time()
"""When this process began to take requests."""

_CLOCK_SLACK_SECONDS = 2.0
_BEGAN_KEY = "toolspan_began"


def _note_start() -> None:
    global STARTED_AT
    STARTED_AT = time.time()


if hasattr(os, "register_at_fork"):  # A server may fork a new worker to replace a dead one.
    os.register_at_fork(after_in_child=_note_start)


def may_have_run_before(body: Mapping[str, Any], stamp: float | None) -> bool:
    """Whether an earlier process may have been sent this request.

    It may if it had the phone call, unless something in the request is newer than this process.

    Args:
        body: The request.
        stamp: When we last wrote something that the request carries, if that is known.
    """
    if (stamp or 0.0) >= STARTED_AT or time.time() > STARTED_AT + ANSWER_SECONDS:
        return False
    # The platform may add notes of its own between two deliveries, but hardly a line or a result.
    said = (each for each in full_log(body) if each.get("role") in ("user", "assistant", "tool"))
    times = list(filter(None, map(logged_at, said)))
    was_elsewhere = stamp is not None or min(times, default=STARTED_AT) < STARTED_AT
    return was_elsewhere and max(times, default=0.0) < STARTED_AT + _CLOCK_SLACK_SECONDS


class RenderTime(dict[str, Any]):
    """An exported function's `meta_data`, which SignalWire sends back with its webhooks.

    It holds the time at which the phone call's SWML was rendered. A function is defined only once,
    so the time is filled in by `items`, which `json.dumps` calls at each render.
    """

    def __init__(self) -> None:
        super().__init__({_BEGAN_KEY: ""})

    def items(self) -> Any:
        return (self | {_BEGAN_KEY: str(time.time())}).items()


def stamped(key: str) -> str:
    """The marker that an exported tool's answer sets: its request's key, and the time."""
    return f"{key} {time.time()}"


def latest_stamp(body: Mapping[str, Any]) -> float | None:
    """The latest time from `RenderTime` or `stamped` that a request carries."""
    data, meta = table(body, "global_data"), table(body, "meta_data")
    text = data.get(ANSWER_KEY) or meta.get(ANSWER_KEY) or meta.get(_BEGAN_KEY)
    try:
        return float(str(text).rpartition(" ")[2])
    except ValueError:
        return None
