"""A streaming client for any OpenAI-compatible chat endpoint."""

import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic_core import from_json, to_json

from toolspan.context.context import new_id
from toolspan.loop.messages import ChatMessage
from toolspan.tools.dialects import Dialect
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall
from toolspan.types.errors import ModelError
from toolspan.types.model import Model


def openai_tool(tool: Tool, dialect: Dialect) -> dict[str, Any]:
    """A tool as a chat request lists it."""
    return {"type": "function", "function": tool.definition(dialect)}


class CallAssembler:
    """Puts calls together from the pieces in a stream's deltas."""

    def __init__(self) -> None:
        self._calls: list[list[str]] = []
        self._by_index: dict[object, list[str]] = {}

    def add(self, piece: Mapping[str, Any]) -> None:
        """Take one entry of a delta's `tool_calls`."""
        index, id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = self._by_index.get(index)
        # Some servers give every call the same index, and tell them apart by id alone.
        if call is None or (id and id != call[0] and function.get("name")):
            call = self._by_index[index] = [id or f"call_{new_id()[:24]}", ""]
            self._calls.append(call)
        call[1] = call[1] or function.get("name") or ""
        call.append(function.get("arguments") or "")

    def __iter__(self) -> Iterator[FunctionCall]:
        return (FunctionCall(id, name, "".join(pieces)) for id, name, *pieces in self._calls)


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates takes far longer than a whole turn, so it is done once."""
    import httpx

    return httpx.create_ssl_context()


def client_options(model: Model, timeout: float) -> dict[str, Any]:
    """Arguments for an SDK's `AsyncOpenAI`. A caller would sit through retries in silence."""
    return {"base_url": model.url, "api_key": model.key, "timeout": timeout, "max_retries": 0}


class ModelClient:
    """One conversation's connection. `timeout` bounds each wait for the model, in seconds."""

    def __init__(self, timeout: float = 30.0) -> None:
        import httpx

        self._timeout = timeout
        self._http = httpx.AsyncClient(timeout=timeout, verify=tls_context())

    async def stream(
        self, model: Model, messages: Sequence[ChatMessage], tools: Sequence[Mapping[str, Any]]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """The reply's text as it comes, then its calls. Raises `ModelError`."""
        import httpx

        body = {**model.params, "model": model.name, "messages": messages, "stream": True}
        try:
            async with self._http.stream(
                "POST",
                f"{model.url}/chat/completions",
                content=to_json(body | {"tools": tools} if tools else body),
                headers={
                    "Authorization": f"Bearer {model.key}",
                    "Content-Type": "application/json",
                },
            ) as response:
                if not response.is_success:
                    said = (await response.aread()).decode(errors="replace")
                    raise model_error(model, f"HTTP {response.status_code}: {said}")
                async for piece in read_reply(model, response.aiter_bytes()):
                    yield piece
        except httpx.TimeoutException:
            raise model_error(model, f"no answer within {self._timeout:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise model_error(model, error) from None

    async def aclose(self) -> None:
        """Close the connection."""
        await self._http.aclose()


async def read_reply(
    model: Model | None, body: AsyncIterator[bytes]
) -> AsyncGenerator[str | FunctionCall, None]:
    """A streamed chat completion's text as it comes, then its calls."""
    calls, finished = CallAssembler(), False
    async for data in _events(body):
        chunk = {} if data == b"[DONE]" else from_json(data)
        if chunk.get("error"):
            raise model_error(model, str(chunk["error"]))
        choice = (chunk.get("choices") or [{}])[0]
        finished |= data == b"[DONE]" or bool(choice.get("finish_reason"))
        delta = choice.get("delta") or {}
        for piece in delta.get("tool_calls") or ():
            calls.add(piece)
        if text := delta.get("content") or delta.get("refusal"):
            yield text
    if not finished:
        raise model_error(model, "its stream ended early")
    for call in calls:
        yield call


async def _events(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Split as bytes, because text lines would also break at a U+2028 inside the JSON."""
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and (data := line[5:].strip()):
                yield data


def model_error(model: Model | None, cause: object) -> ModelError:
    """A model's failure on one line, without its key."""
    if isinstance(cause, ModelError):
        return cause
    kind = f"{type(cause).__name__}: " if isinstance(cause, Exception) else ""
    text = f"{kind}{cause}"
    if model and model.has_key:
        for spelling in (model.key, repr(model.key.encode(errors="replace"))[2:-1]):
            text = text.replace(spelling, "***")
    text = " ".join(text.split())
    return ModelError(f"The model{f' {model.name!r}' if model else ''} failed: {text[:300]}")
