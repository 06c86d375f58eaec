"""What a turn did, as the JSON data that files expect and reports show."""

from typing import Any

from pydantic_core import to_jsonable_python

from toolspan.chat import Call, Chat, Turn
from toolspan.model.one_off import split_one_off
from toolspan.runtime.view import View


def is_broken(call: Call) -> bool:
    """Whether the tool timed out or met an exception. The model is not always told of an error."""
    return call.is_unknown or call.error_id is not None


def has_failed(call: Call) -> bool:
    """Whether a file must list the call in `errors`."""
    return call.is_error or is_broken(call)


def result_of(call: Call) -> str:
    """The result without its error's id, which is random."""
    return call.text.replace(f" {call.error_id}", "") if call.error_id else call.text


def observed(chat: Chat, turn: Turn) -> dict[str, Any]:
    """A turn and the state after it, as JSON data."""
    return {
        "says": turn.text,
        **observed_calls(turn.calls),
        "events": [{"name": name, "data": data} for name, data in turn.events],
        "agent": chat.agent,
        "userdata": as_data(chat.userdata),
        **_next_request(chat),
        "ended": chat.ended,
        "transferred_to": chat.transferred_to,
        "briefing": chat.briefing,
        "seconds": {name: round(each, 4) for name, each in chat.last_turn_time._asdict().items()},
    }


def observed_calls(calls: list[Call]) -> dict[str, Any]:
    return {
        "calls": [_as_json(each) for each in calls if not each.is_late],
        "late_calls": [_as_json(each) for each in calls if each.is_late],
    }


def next_view(chat: Chat) -> View | None:
    """What the app would now give the model, before a platform puts it in its own form."""
    return None if chat.ended else chat._driver.conversation.view()


def _next_request(chat: Chat) -> dict[str, Any]:
    if (view := next_view(chat)) is None:
        return {"prompt": None, "tools": None}
    prompt, _ = split_one_off(view.instructions)
    return {"prompt": prompt, "tools": [tool.definition() for tool in view.enabled]}


def _as_json(made: Call) -> dict[str, Any]:
    return {
        "name": made.name,
        "arguments": made.arguments,
        "result": result_of(made),
        "is_error": made.is_error,
        "failed": has_failed(made),
    }


def as_data(userdata: Any) -> Any:
    """A snapshot of userdata as JSON data. An ordinary object shows its public attributes."""

    def attributes(value: Any) -> Any:
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"}
        return public if value is userdata else f"<{type(value).__name__}>"

    try:
        return to_jsonable_python(
            userdata, fallback=attributes, bytes_mode="base64", inf_nan_mode="strings"
        )
    except ValueError:  # It holds itself.
        return repr(userdata)
