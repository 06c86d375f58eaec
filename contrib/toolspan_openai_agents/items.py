"""Chat messages as the SDK's input items."""

from collections.abc import Iterator, Sequence
from typing import Any

from toolspan.adapter.model import ChatMessage


def as_items(messages: Sequence[ChatMessage]) -> list[Any]:
    """The history, as a run takes it."""
    return [item for each in messages for item in _items(each)]


def _items(message: ChatMessage) -> Iterator[dict[str, Any]]:
    role, content = message["role"], message["content"]
    if role == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": content,
        }
    elif content is not None:
        yield {"role": role, "content": content if isinstance(content, str) else _parts(content)}
    for call in message.get("tool_calls", ()):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _parts(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    def converted(part: dict[str, Any]) -> dict[str, Any]:
        match part:
            case {"text": text}:
                return {"type": "input_text", "text": text}
            case {"image_url": {"url": url}}:
                return {"type": "input_image", "image_url": url, "detail": "auto"}
            case {"file": file}:
                return {"type": "input_file", **file}
        return part

    return [converted(part) for part in parts]
