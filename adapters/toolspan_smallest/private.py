"""Every private name of Smallest's SDK that the adapter uses. A test fails when one moves."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any

from smallestai.atoms.crew import OpenAIClient, _logging

from toolspan.adapter.model import ChatMessage


@contextmanager
def logging_left_alone() -> Iterator[None]:
    """Without this flag, a new app removes every loguru sink and opens a world-readable log."""
    before, _logging._configured = _logging._configured, True
    try:
        yield
    finally:
        _logging._configured = before


def request(
    client: OpenAIClient, messages: list[ChatMessage], tools: list[dict[str, Any]], timeout: float
) -> AbstractAsyncContextManager[Any]:
    """Send the client's own streaming request, and give the response unread.

    Its own reader keeps one tool call of each delta and drops the rest.
    """
    params = client._build_params([], True, None, {"timeout": timeout})
    # As an extra body, these skip OpenAI's slow walk through every message and schema.
    body = {"messages": messages, "tools": tools} if tools else {"messages": messages}
    params["extra_body"] = {**(params.get("extra_body") or {}), **body}
    return client._client.chat.completions.with_streaming_response.create(**params)
