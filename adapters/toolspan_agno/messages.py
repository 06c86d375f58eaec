"""Agno's messages and media, to and from toolspan's."""

import json
import mimetypes
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from agno.media import Audio, File, Image, Video
from agno.models.message import Message as AgnoMessage
from agno.run.agent import RunInput
from pydantic_core import from_json, to_jsonable_python

from toolspan import Media
from toolspan.adapter import FunctionCall, Message
from toolspan.adapter.helpers import new_id
from toolspan.adapter.model import TOOL_MEDIA

MEDIA_KINDS = {"images": "image", "videos": "video", "audios": "audio", "files": "application"}
"""The first half of the MIME type, by the name that Agno's tools use for a list of media."""
_MESSAGE_FIELDS = {"images": "images", "videos": "videos", "audios": "audio", "files": "files"}


def calls_in(message: AgnoMessage) -> list[FunctionCall]:
    """A message's calls, with the argument text as the model wrote it."""
    return [
        FunctionCall(each.get("id") or "", function["name"], function.get("arguments") or "")
        for each in message.tool_calls or ()
        for function in [each["function"]]
    ]


def arguments_of(call: FunctionCall) -> dict[str, Any]:
    """A call's arguments as data that a database can store, or none if they are not that."""
    try:
        arguments = from_json(str(call.arguments), allow_inf_nan=False)
        json.dumps(arguments, allow_nan=False)  # 1e999 is infinite too.
    except (ValueError, TypeError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def as_json(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Validated arguments as plain data, which is what Agno's pauses and hooks are given."""
    return dict(to_jsonable_python(arguments, serialize_unknown=True, bytes_mode="base64"))


def describe(message: AgnoMessage) -> tuple[str, str | None]:
    """A message in the terms of `HistoryLimit.apply`."""
    if message.role == "user" and message.content == TOOL_MEDIA:
        return "media", None
    return "call" if message.tool_calls else message.role, message.tool_call_id


def result_message(call: FunctionCall, text: str, is_error: bool = False) -> AgnoMessage:
    return AgnoMessage(
        role="tool",
        content=text,
        tool_call_id=call.id,
        tool_name=call.name,
        tool_call_error=is_error,
    )


def without_media(message: AgnoMessage) -> AgnoMessage:
    return message.model_copy(update=dict.fromkeys(_MESSAGE_FIELDS.values()))


def as_history(messages: Iterable[AgnoMessage]) -> list[Message]:
    """Messages as `session.history`."""
    return [
        Message(message.role, text)
        for message in messages
        if message.role in ("user", "assistant", "tool")
        and describe(message)[0] != "media"
        and (text := message.get_content_string())
    ]


def attached(messages: Iterable[AgnoMessage], given: RunInput | None = None) -> list[Media]:
    """What the caller attached to a run. Media that is kept from the model is only in `given`."""
    sent = next((m for m in messages if m.role == "user" and not m.from_history), None)
    return [
        from_agno(each, kind)
        for name, kind in MEDIA_KINDS.items()
        for each in getattr(given, name, None) or getattr(sent, _MESSAGE_FIELDS[name], None) or ()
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
    return {_MESSAGE_FIELDS[name]: items for name, items in media.items()}
