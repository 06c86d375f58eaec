"""Messages in OpenAI's chat format."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolspan.types.calls import FunctionCall, Media
from toolspan.types.context import Message
from toolspan.types.text import encodable

ChatMessage = dict[str, Any]

TOOL_MEDIA = "The tools returned this."
"""A result cannot hold media, so that follows it in a user's message with this text."""


def user_message(text: str, media: Sequence[Media] = ()) -> ChatMessage:
    """What the caller said and attached."""
    text = encodable(text)
    parts = [{"type": "text", "text": text}, *map(_part, media)]
    return {"role": "user", "content": parts if media else text}


def assistant_message(text: str, calls: Sequence[FunctionCall] = ()) -> ChatMessage:
    """What the model said and asked for."""
    message: ChatMessage = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in calls
        ]
    return message


def tool_message(call_id: str, text: str) -> ChatMessage:
    """A call's result."""
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def text_of(message: Mapping[str, Any]) -> str:
    """A message's text, without its media."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def is_tool_media(message: Mapping[str, Any]) -> bool:
    """Whether it has the user's role only in order to show what tools returned."""
    return isinstance(message.get("content"), list) and text_of(message) == TOOL_MEDIA


def as_history(messages: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Chat messages as `session.history`."""
    return [
        Message(message["role"], text)
        for message in messages
        if message.get("role") in ("user", "assistant", "tool")
        and not is_tool_media(message)
        and (text := text_of(message))
    ]


def _part(media: Media) -> dict[str, Any]:
    kind, _, subtype = media.mime_type.partition("/")
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": media.as_url()}}
    if media.url is None and kind == "audio" and subtype in ("wav", "mpeg"):
        audio = {"data": media.as_url().partition(",")[2], "format": subtype.replace("mpeg", "mp3")}
        return {"type": "input_audio", "input_audio": audio}
    if media.url is None and media.mime_type == "application/pdf":
        file = {"filename": media.name or "file.pdf", "file_data": media.as_url()}
        return {"type": "file", "file": file}
    # The chat format has no part for the rest, so only tools can open it.
    return {"type": "text", "text": f"\n(Attached: {media.name or 'a file'}, {media.mime_type})"}
