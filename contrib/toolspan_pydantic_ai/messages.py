"""History and media, between toolspan's form and Pydantic AI's."""

from collections.abc import Iterator, Sequence
from typing import Any

import pydantic_ai as pai

from toolspan import Media
from toolspan.adapter import Message

_URLS = {"image": pai.ImageUrl, "audio": pai.AudioUrl, "video": pai.VideoUrl}


def as_history(messages: Sequence[pai.ModelMessage]) -> list[Message]:
    """What was said, and the results of tools."""
    return [line for message in messages for part in message.parts for line in _lines(part)]


def _lines(part: Any) -> Iterator[Message]:
    if isinstance(part, pai.UserPromptPart):
        yield Message("user", "\n".join(e for e in as_list(part.content) if isinstance(e, str)))
    elif isinstance(part, pai.TextPart):
        yield Message("assistant", part.content)
    elif isinstance(part, pai.ToolReturnPart):
        yield Message("tool", part.model_response_str())


def from_history(history: Sequence[Message]) -> list[pai.ModelMessage]:
    """What was said. A result is left out, as it would need its call."""
    return [
        pai.ModelRequest([pai.UserPromptPart(each.content)])
        if each.role == "user"
        else pai.ModelResponse([pai.TextPart(each.content)])
        for each in history
        if each.role != "tool"
    ]


def as_list(content: Any) -> list[Any]:
    """Content may be one item, several or None."""
    if content is None:
        return []
    return list(content) if isinstance(content, list | tuple) else [content]


def is_media(item: Any) -> bool:
    """Whether it is a file, given as bytes or by URL."""
    return isinstance(item, pai.BinaryContent | pai.FileUrl)


def attached(content: Any) -> list[Media]:
    """The files in a prompt or a result."""
    return [
        Media(each.media_type, getattr(each, "data", None), getattr(each, "url", None))
        for each in filter(is_media, as_list(content))
    ]


def to_content(media: Media) -> Any:
    """One file, as a model is sent it."""
    if media.data is not None:
        return pai.BinaryContent(media.data, media_type=media.mime_type)
    kind = _URLS.get(media.mime_type.partition("/")[0], pai.DocumentUrl)
    return kind(media.as_url(), media_type=media.mime_type)
