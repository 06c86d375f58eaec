"""Reads from the hang-up's request why a call has ended."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from toolspan import Idle
from toolspan_signalwire.call_log import full_log, logged_at
from toolspan_signalwire.idle import within_limits
from toolspan_signalwire.protocol import table

_SLACK_SECONDS = 1.0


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
