"""One reply of the model, through a Smallest client that the user gave."""

from collections.abc import AsyncGenerator
from typing import Any

from smallestai.atoms.crew import OpenAIClient
from smallestai.atoms.crew.clients.base import BaseLLMClient

from toolspan.adapter import FunctionCall, model_error
from toolspan.adapter.model import ChatMessage, read_reply, repaired
from toolspan_smallest.private import request


async def ask_native(
    client: BaseLLMClient, messages: list[ChatMessage], tools: list[dict[str, Any]], timeout: float
) -> AsyncGenerator[str | FunctionCall, None]:
    """Pieces of text, then calls. Raises `ModelError`."""
    messages = repaired(messages)
    try:
        if isinstance(client, OpenAIClient) and type(client).chat is OpenAIClient.chat:
            async with request(client, messages, tools, timeout) as sent:
                async for piece in read_reply(sent.iter_bytes(), timeout):
                    yield piece
        else:
            async for chunk in await client.chat(messages, stream=True, tools=tools or None):
                if chunk.content:
                    yield chunk.content
                for call in chunk.tool_calls or ():
                    yield FunctionCall(call.id, call.name, call.arguments)
    except Exception as error:
        raise model_error(None, error) from None
