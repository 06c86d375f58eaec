"""`App(idle=)`, which SignalWire runs in its cloud."""

from typing import Any

from toolspan import Idle
from toolspan_signalwire.templates import literal

MIN_SECONDS, MAX_NUDGE_SECONDS, MAX_SILENCE_SECONDS = 10.0, 600.0, 3600.0  # SignalWire's limits.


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
