"""Agno's messages and media, to and from toolspan's."""

import json
import mimetypes
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from agno.media import Audio, File, Image, Video
from agno.models.message import Message as AgnoMessage
from agno.run.agent import RunOutput
from agno.run.base import RunStatus
from pydantic_core import from_json

from toolspan import Media
from toolspan.adapter import FunctionCall, Message
from toolspan.adapter.helpers import new_id

WAITING = "The tool has not run: it was waiting for approval."
UNKNOWN = "The run was cut short, so the outcome is unknown. Do not repeat it without checking."

_KINDS = {"images": "image", "videos": "video", "audio": "audio", "files": "application"}


def calls_in(message: AgnoMessage) -> list[FunctionCall]:
    """A message's calls, with the argument text as the model wrote it."""
    return [
        FunctionCall(each["id"], each["function"]["name"], each["function"].get("arguments") or "")
        for each in message.tool_calls or ()
    ]


def arguments_of(call: FunctionCall) -> dict[str, Any]:
    """A call's arguments as data that a database can store, or none if they are not that."""
    try:
        arguments = from_json(str(call.arguments), allow_inf_nan=False)
        json.dumps(arguments, allow_nan=False)  # 1e999 is infinite too.
    except (ValueError, TypeError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def give_own_ids(message: AgnoMessage) -> None:
    """Some servers repeat a call's id or leave it out, but an approval goes by it."""
    seen = {None, ""}
    for call in message.tool_calls or ():
        if call.get("id") in seen:
            call["id"] = f"call_{new_id()[:24]}"
        seen.add(call["id"])


def unanswered(messages: Sequence[AgnoMessage]) -> list[FunctionCall]:
    """The calls of the last batch that have no result."""
    answered = set()
    for message in reversed(messages):
        if message.role != "tool":
            return [call for call in calls_in(message) if call.id not in answered]
        answered.add(message.tool_call_id)
    return []


def result_message(call: FunctionCall, text: str, is_error: bool = False) -> AgnoMessage:
    return AgnoMessage(
        role="tool",
        content=text,
        tool_call_id=call.id,
        tool_name=call.name,
        tool_call_error=is_error,
    )


def history_of(runs: Iterable[RunOutput]) -> list[AgnoMessage]:
    """Every run's messages. Agno's own history leaves out a failed run, and the calls in it."""
    history: list[AgnoMessage] = []
    for run in runs:
        if messages := run.messages:
            own = [m for m in messages if m.role != "system" and not m.from_history]
            if run.status == RunStatus.error:  # Media that the model refused would fail every run.
                own = [m.model_copy(update=dict.fromkeys(_KINDS)) for m in own]
            history += own
            if run.status != RunStatus.completed:
                text = WAITING if run.status == RunStatus.paused else UNKNOWN
                history += [result_message(call, text) for call in unanswered(messages)]
    return history


def as_history(messages: Iterable[AgnoMessage]) -> list[Message]:
    """Messages as `session.history`."""
    return [
        Message(message.role, text)
        for message in messages
        if message.role in ("user", "assistant", "tool") and (text := message.get_content_string())
    ]


def attached(messages: Iterable[AgnoMessage]) -> list[Media]:
    """What the caller attached to the run that has these messages."""
    sent = next((m for m in messages if m.role == "user" and not m.from_history), None)
    return [
        from_agno(each, kind)
        for name, kind in _KINDS.items()
        for each in getattr(sent, name, None) or ()
    ]


def from_agno(media: Image | Video | Audio | File, kind: str) -> Media:
    """One piece of media. `kind` is the first half of its MIME type, for when it names none."""
    name = media.filename if isinstance(media, File) else None
    guessed, _ = mimetypes.guess_type(
        str(name or media.filepath or media.url or f"a.{media.format}")
    )
    data = media.content.encode() if isinstance(media.content, str) else media.content
    # A path is not opened: a request to AgentOS can name any file on the server.
    url = media.url or (Path(media.filepath).absolute().as_uri() if media.filepath else None)
    return Media(media.mime_type or guessed or f"{kind}/octet-stream", data, url, name)


def to_agno(media: Iterable[Media]) -> dict[str, list[Any]]:
    """Media under the names that Agno's tools use: images, videos, audios and files."""
    sorted_media: dict[str, list[Any]] = {}
    for each in media:
        if not (each.url or each.data):
            continue  # Agno could not read its session back.
        kind, _, subtype = each.mime_type.replace("audio/mpeg", "audio/mp3").partition("/")
        source: dict[str, Any] = {"url": each.url} if each.url else {"content": each.data}
        if cls := {"image": Image, "video": Video, "audio": Audio}.get(kind):
            item = cls(**source, mime_type=each.mime_type, format=subtype)
        else:
            known = each.mime_type if each.mime_type in File.valid_mime_types() else None
            kind, item = "file", File(**source, id=new_id(), mime_type=known, filename=each.name)
        sorted_media.setdefault(f"{kind}s", []).append(item)
    return sorted_media


def for_message(media: dict[str, list[Any]]) -> dict[str, Any]:
    """The same, under the names that a message or a run takes."""
    return {name.replace("audios", "audio"): items for name, items in media.items()}
