"""Text and media as MCP's content blocks, and back."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from urllib.parse import quote

from mcp import types

from toolspan import Media

_UNTYPED = "application/octet-stream"


def media_block(media: Media) -> types.ContentBlock:
    kind, name = media.mime_type, media.name or "file"
    if media.url:
        return types.ResourceLink(name=name, uri=media.url, mime_type=kind)
    data = b64encode(media.data or b"").decode()
    if kind.startswith("image/"):
        return types.ImageContent(data=data, mime_type=kind)
    if kind.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=kind)
    blob = types.BlobResourceContents(uri=f"attachment:{quote(name)}", blob=data, mime_type=kind)
    return types.EmbeddedResource(resource=blob)


def read_blocks(blocks: Iterable[types.ContentBlock]) -> tuple[str, list[Media]]:
    """The text and the media. A link stays text, and is never fetched."""
    texts, media = [], []
    kind: str | None
    for block in blocks:
        match block.resource if isinstance(block, types.EmbeddedResource) else block:
            case types.TextContent(text=text) | types.TextResourceContents(text=text):
                texts.append(text)
            case types.ResourceLink(name=name, uri=uri):
                texts.append(f"{name}: {uri}")
            case (
                types.ImageContent(data=data, mime_type=kind)
                | types.AudioContent(data=data, mime_type=kind)
                | types.BlobResourceContents(blob=data, mime_type=kind)
            ):
                try:
                    media.append(Media(kind or _UNTYPED, b64decode(data)))
                except ValueError:  # The tool has run, so this must not make it fail.
                    texts.append("(An attachment could not be read.)")
    return "\n".join(texts), media
