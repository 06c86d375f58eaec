"""The default store dies with its process, and so do the marks of running requests."""

import os
import time
from collections.abc import Mapping
from typing import Any

from toolspan_signalwire.call_log import full_log, logged_at
from toolspan_signalwire.seal import StoredCall

STARTED_AT = time.time()
"""When this process began to take requests."""

_CLOCK_SLACK_SECONDS = 2.0


def _note_start() -> None:
    global STARTED_AT
    STARTED_AT = time.time()


if hasattr(os, "register_at_fork"):  # A server may fork a new worker to replace a dead one.
    os.register_at_fork(after_in_child=_note_start)


def may_have_run_before(body: Mapping[str, Any], carried: StoredCall | None) -> bool:
    """Whether an earlier process may have been sent this request.

    It may if it had the call, unless the state or a line of the log is newer than this process.
    Exported tools carry no state, so for those only the log can say who had the call.
    """
    if carried and carried.sealed_at >= STARTED_AT:
        return False
    # The platform may add notes of its own between two deliveries, but hardly a line or a result.
    said = (each for each in full_log(body) if each.get("role") in ("user", "assistant", "tool"))
    times = list(filter(None, map(logged_at, said)))
    was_elsewhere = carried is not None or min(times, default=STARTED_AT) < STARTED_AT
    return was_elsewhere and max(times, default=0.0) < STARTED_AT + _CLOCK_SLACK_SECONDS
