"""What an agent sends to the page, as Agno's custom events."""

from dataclasses import dataclass
from typing import Any

from agno.run.agent import CustomEvent

from toolspan.adapter import LiveSession
from toolspan.adapter.actions import Native, Say, SendEvent

NATIVE_ACTIONS = (CustomEvent,)
MAX_HELD = 100

_HELD = "held"


@dataclass
class SentEvent(CustomEvent):
    """One `session.send_event`. Agno sends only the fields that a dataclass declares."""

    name: str = ""
    data: Any = None

    def __str__(self) -> str:
        return ""  # Agno adds this to the result of the tool that yields the event.


def as_event(action: SendEvent | Native) -> CustomEvent:
    if isinstance(action, SendEvent):
        return SentEvent(name=action.name, data=action.data)
    event: CustomEvent = action.action
    return event


def hold(session: LiveSession, action: Say | SendEvent | Native) -> None:
    """No run is open, as for a tool in the background, so keep the action with the state."""
    held = session.adapter_data.setdefault(_HELD, [])
    held.append([type(action).__name__, *action])
    del held[:-MAX_HELD]


def take_held(session: LiveSession) -> list[Say | SendEvent | Native]:
    """What `hold` has kept, oldest first."""
    kinds: dict[str, Any] = {kind.__name__: kind for kind in (Say, SendEvent, Native)}
    held = session.adapter_data.get(_HELD, [])
    actions = [kinds[name](*fields) for name, *fields in held]
    held.clear()  # The list stays, as another replica may be adding to it.
    return actions
