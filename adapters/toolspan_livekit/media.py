"""Attachments in LiveKit's messages, which can show a model only images."""

from collections.abc import Sequence

from livekit.agents.llm import ChatContent, ChatMessage, ImageContent

from toolspan import Media

_KEY = "toolspan_media"
_SHOWABLE = ("image/jpeg", "image/png", "image/webp", "image/gif")


def user_message(text: str, media: Sequence[Media]) -> ChatMessage:
    """The text and its attachments. Tools get all of them, whatever the model is shown."""
    content = [text, *map(_content, media)]
    return ChatMessage(role="user", content=content, extra={_KEY: media} if media else {})


def media_of(message: ChatMessage | None) -> Sequence[Media]:
    """What was attached to a message."""
    return message.extra.get(_KEY, ()) if message else ()


def _content(media: Media) -> ChatContent:
    if media.mime_type in _SHOWABLE:
        return ImageContent(image=media.as_url(), mime_type=media.mime_type)
    return f"(Attached: {media.name or 'a file'}, {media.mime_type})"
