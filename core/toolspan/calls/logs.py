"""One structured log record for each call and handoff."""

import logging

from toolspan.types.calls import Outcome

log = logging.getLogger("toolspan")


def log_call(
    conversation: str,
    agent: str,
    tool: str,
    outcome: Outcome,
    seconds: float,
    *,
    redelivery: bool = False,
) -> None:
    """One structured event for a call. It holds no arguments, result or userdata."""
    if log.isEnabledFor(logging.INFO):
        log_event(
            event="call",
            conversation=conversation,
            agent=agent,
            tool=tool[:64],
            latency_ms=round(seconds * 1000, 2),
            outcome="error" if outcome.is_error else "ok",
            error_id=outcome.error_id,
            redelivery=redelivery,
        )


def log_event(**fields: object) -> None:
    """Log fields as attributes of the record, and quoted in its message."""
    log.info(" ".join(f"{key}=%r" for key in fields), *fields.values(), extra=fields)
