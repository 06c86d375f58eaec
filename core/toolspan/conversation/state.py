"""The stored form of a conversation: one versioned JSON value."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json, to_json

from toolspan.conversation.codec import Codec, UnstorableError, is_data, step
from toolspan.conversation.travelling import TravellingCast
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


def write_contents(cast: TravellingCast, active: str) -> dict[str, Any]:
    """The part of the state that users' code can make unstorable."""
    userdata = cast.session.userdata
    cast.codec.room = MAX_STATE_BYTES
    try:
        with step("userdata"):
            if is_data(userdata) or not hasattr(userdata, "__dict__"):
                stored = {"userdata": cast.codec.write_contents(userdata)}
            else:
                stored = {"userdata_attributes": cast.codec.write_fields(vars(userdata))}
        return {"agent": active, **stored, "agents": cast.write()}
    except UnstorableError as error:
        raise StateError(
            f"The state cannot be stored: {error.path} {error.reason}. Keep plain data, "
            "dataclasses or pydantic models there, and live objects in App(dependencies=...)."
        ) from None


def read_userdata(text: str, contents: dict[str, Any], codec: Codec, fresh: Any) -> Any:
    """The stored userdata. An ordinary object is made afresh, then given its attributes."""
    if "userdata" in contents:
        return codec.read_from(text, contents["userdata"])
    userdata = fresh()
    vars(userdata).update(codec.read_from(text, contents["userdata_attributes"]))
    return userdata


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
