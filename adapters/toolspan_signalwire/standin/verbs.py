"""What a chat sees of the SWML that a reply runs."""

import json
from typing import Any

from toolspan.adapter import Ended, PageEvent
from toolspan_signalwire.standin.prompt import expanded


def expanded_in(value: Any, global_data: dict[str, Any]) -> Any:
    """The platform expands every text in a verb, however deep."""
    if isinstance(value, dict):
        return {key: expanded_in(each, global_data) for key, each in value.items()}
    if isinstance(value, list):
        return [expanded_in(each, global_data) for each in value]
    return expanded(value, global_data) if isinstance(value, str) else value


def event_of(verb: dict[str, Any]) -> Ended | PageEvent | None:
    """A transfer, or an event as a page would read it."""
    match verb:
        case {"connect": {"to": number, "confirm": [{"play": {"url": str(url)}}]}}:
            return Ended(number, as_heard(url.removeprefix("say:")))
        case {"connect": {"to": number}}:
            return Ended(number)
        case {"user_event": {"event": {"type": name, "json": str(text)}}}:
            return PageEvent(name, json.loads(text))
        case {"user_event": {"event": dict(event)}}:
            return PageEvent(str(event.get("type", "")), event)
    return None


def as_heard(text: str) -> str:
    """A word joiner makes no sound."""
    return text.replace("\u2060", "")
