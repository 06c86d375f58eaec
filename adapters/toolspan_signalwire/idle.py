"""`App(idle=)`, which SignalWire runs in its cloud, and why a call has ended."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from toolspan import Idle
from toolspan_signalwire.call_log import full_log, logged_at, table
from toolspan_signalwire.templates import literal

MIN_SECONDS, MAX_NUDGE_SECONDS, MAX_SILENCE_SECONDS = 10.0, 600.0, 3600.0  # SignalWire's limits.
_SLACK_SECONDS = 1.0


def within_limits(idle: Idle) -> Idle:
    """The nearest times that SignalWire takes."""
    after = min(max(idle.after, MIN_SECONDS), MAX_NUDGE_SECONDS)
    further = idle.hang_up_after and min(idle.hang_up_after, MAX_SILENCE_SECONDS - after)
    return Idle(after, idle.instructions, further)


def idle_params(idle: Idle | None) -> dict[str, Any]:
    """The `ai` verb's params. Both timeouts count from the start of the silence."""
    if idle is None:
        return {}
    idle = within_limits(idle)
    params = {
        "attention_timeout": round(idle.after * 1000),
        "attention_timeout_prompt": literal(idle.instructions),
    }
    if idle.hang_up_after:
        params["inactivity_timeout"] = round((idle.after + idle.hang_up_after) * 1000)
    return params


def end_reason(body: Mapping[str, Any], idle: Idle | None) -> Literal["error", "idle"] | None:
    """Why the platform ended the call by itself, if it did.

    The log seldom names the inactivity timeout, so it also counts if the time for that has passed.
    """
    if body.get("fatal_error"):
        return "error"
    nudged, now = 0.0, time.time()
    for entry in full_log(body):
        now = max(now, logged_at(entry))
        if table(entry, "metadata").get("reason") == "inactivity_timeout":
            return "idle"
        if entry.get("role") == "user":
            nudged = 0.0
        elif entry.get("action") == "attention_timeout":
            nudged = nudged or logged_at(entry)
    allowed = idle and within_limits(idle).hang_up_after
    return "idle" if nudged and allowed and now - nudged >= allowed - _SLACK_SECONDS else None
