"""Names that toolspan and SignalWire exchange, and how to read a request's fields."""

from collections.abc import Mapping
from typing import Any

STARTUP, HANGUP = "startup_hook", "hangup_hook"
STATE_KEY, PROMPT_KEY = "toolspan_state", "toolspan_prompt"
NO_BARGE_KEY = "toolspan_no_barge"  # The opening's speech must not be cut off.
ANSWER_KEY = "toolspan_answer"  # Changed by an answer that has no new state to give.


def table(holder: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A field that should be an object, or an empty one."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}
