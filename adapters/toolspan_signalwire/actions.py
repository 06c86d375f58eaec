"""Builds the user-event and transfer actions, and finds actions that users must not send."""

import json
import re
from typing import Any

from toolspan_signalwire.templates import literal

SwaigAction = dict[str, Any]

_TEMPLATE_BRACE = re.compile(r"(?<=[$%@])\{")
_STEERING = ("change_context", "change_step", "context_switch", "toggle_functions")


def user_event(name: str, data: Any) -> SwaigAction:
    """The data goes as JSON text, where an escape keeps `${...}` from being expanded."""
    text = _TEMPLATE_BRACE.sub(r"\\u007b", json.dumps(data))
    return {"SWML": _document({"user_event": {"event": {"type": literal(name), "json": text}}})}


def connect(number: str, briefing: str) -> SwaigAction:
    """A transfer. `confirm` runs on the new leg alone, before the two are joined."""
    target: dict[str, Any] = {"to": number}
    if words := " ".join(briefing.split()):  # The URL must be one line.
        target["confirm"] = [{"play": {"url": f"say:{literal(words)}"}}]
    return {"SWML": _document({"connect": target}), "transfer": "true"}


def reserved_key_in(action: SwaigAction) -> str | None:
    """The name of anything in a user's action that only toolspan may change."""
    keys: list[Any] = []
    for name in ("set_global_data", "unset_global_data"):
        given = action.get(name, ())
        keys += [given] if isinstance(given, str) else given
    ours = [each for each in keys if str(each).startswith("toolspan_")]
    return next(iter([name for name in _STEERING if name in action] + ours), None)


def _document(verb: dict[str, Any]) -> dict[str, Any]:
    return {"version": "1.0.0", "sections": {"main": [verb]}}
