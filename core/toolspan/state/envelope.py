"""The stored form of a conversation: one versioned JSON value."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

FORMAT_VERSION = 2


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
    reply_instructions: list[str] = field(default_factory=list)
    """What `on_enter` asked of the agent's next answer."""


class Envelope(NamedTuple):
    """toolspan's own part of the state, around the users' `contents`."""

    progress: Progress
    turn: int
    notes: dict[str, Any]
    contents: Any
    version: int = FORMAT_VERSION
    is_stale: bool = False
    """A later state could not be stored, so these contents must not be acted on."""
    secrets: dict[str, Any] | None = None
    """What marks the places of secrets in the text that this was decoded from."""

    def encode(self) -> bytes:
        state = {"version": self.version, "progress": self.progress, "turn": self.turn}
        state |= {"notes": self.notes, "stale": self.is_stale, "contents": self.contents}
        try:
            return to_json(state)
        except ValueError:  # Only the slower encoder takes text with half of a surrogate pair.
            return json.dumps(state, default=asdict).encode()

    @classmethod
    def decode(cls, text: str | bytes) -> "Envelope":
        try:
            state = from_json(text)
        except ValueError:
            state = json.loads(text)
        if (version := state["version"]) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(
                f"its format is version {version!r}, and this release of toolspan reads up to "
                f"version {FORMAT_VERSION}"
            )
        if version == 1:
            state["progress"]["reply_instructions"] = state["progress"].pop("cues")
        own = Progress(**state["progress"]), state["turn"], state["notes"]
        return cls(
            *own, state["contents"], version, state.get("stale", False), state.get("secrets")
        )
