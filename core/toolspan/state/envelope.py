"""The stored form of a conversation: one versioned JSON value."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from toolspan.types.errors import StateError
from toolspan.types.limits import MAX_STATE_BYTES

FORMAT_VERSION = 1


@dataclass(slots=True)
class Progress:
    """Where a conversation stands, apart from its users' data."""

    revision: int = 0
    """How many times it has been stored."""
    started: bool = False
    closed: bool = False
    steps: int = 0
    """Batches of calls in this turn."""
    entering: bool = False
    """The caller has not spoken since the active agent took over."""
    cues: list[str] = field(default_factory=list)
    """What `on_enter` asked of the agent's next answer."""


def encode(progress: Progress, turn: int, notes: Any, contents: dict[str, Any]) -> str:
    """The whole state as text."""
    state = {
        "version": FORMAT_VERSION,
        "progress": progress,
        "turn": turn,
        "notes": notes,
        "contents": contents,
    }
    try:
        encoded = to_json(state)
    except ValueError as error:
        raise StateError(f"The state cannot be stored as JSON: {error}") from None
    if len(encoded) > MAX_STATE_BYTES:
        raise StateError(
            f"The state cannot be stored: its size of {len(encoded):,} bytes is over the limit of "
            f"{MAX_STATE_BYTES:,}. Keep large data in a database, and its key in userdata."
        )
    return encoded.decode()


def decode(text: str) -> tuple[Progress, int, Any, dict[str, Any]]:
    """What `encode` was given."""
    state = from_json(text)
    if state["version"] != FORMAT_VERSION:
        raise ValueError(
            f"its format is version {state['version']!r}, and this release of toolspan "
            f"reads version {FORMAT_VERSION}"
        )
    return Progress(**state["progress"]), state["turn"], state["notes"], state["contents"]
