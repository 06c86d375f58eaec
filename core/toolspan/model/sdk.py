"""Models for platforms whose SDK insists on OpenAI's client."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any
from urllib.parse import parse_qsl

import httpx
from pydantic_core import from_json, to_json

from toolspan.context.context import new_id
from toolspan.model.client import Finished, ModelClient
from toolspan.model.errors import OWN_ERROR
from toolspan.model.messages import assistant_message
from toolspan.types.errors import ModelError
from toolspan.types.model import Model

_NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}

unencoded: ContextVar[dict[str, Any] | None] = ContextVar("unencoded", default=None)
"""Fields of the request in progress that go round the SDK, straight to its transport."""


def client_options(model: Model, timeout: float) -> dict[str, Any]:
    """Arguments for an SDK's `AsyncOpenAI` that asks the model directly, under its own rules."""
    base_url, _, query = model.url.partition("?")
    options = {"base_url": base_url, "api_key": model.key, "timeout": timeout, "max_retries": 0}
    return options | ({"default_query": dict(parse_qsl(query))} if query else {})


def routed_options(client: Callable[[], ModelClient], model: Model) -> dict[str, Any]:
    """Arguments for an SDK's `AsyncOpenAI` whose requests go through toolspan's client.

    `client` gives that client for each request. The SDK then sees only tidy replies, and never the
    key, so it cannot log that.
    """
    http = httpx.AsyncClient(transport=_Transport(client, model), trust_env=False)
    host = httpx.URL(model.url).copy_with(userinfo=b"", query=None)
    return {"base_url": str(host), "api_key": "unused", "max_retries": 0, "http_client": http}


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, client: Callable[[], ModelClient], model: Model) -> None:
        self._client, self._model = client, model

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.method != "POST":  # An SDK lists the models only to open a connection.
            await self._client().warm_up(self._model)
            return httpx.Response(200, json={"object": "list", "data": []})
        params = from_json(await request.aread()) | (unencoded.get() or {})
        messages, tools = params.pop("messages"), params.pop("tools", None) or ()
        if not (is_streamed := params.pop("stream", False)):
            params["stream_options"] = {"include_usage": True}  # A whole reply always has that.
        pieces = self._client().ask(self._model, messages, tools, params, whole=not is_streamed)
        head = {"id": new_id(), "created": 0, "model": self._model.name}
        try:
            if not is_streamed:
                return httpx.Response(200, json=head | _whole([each async for each in pieces]))
            body = _Events(head, await anext(pieces), pieces)
        except ModelError as error:
            # Retries are over by now, and no SDK repeats a request that got this status.
            return httpx.Response(400, json=_error(error))
        return httpx.Response(200, headers={"Content-Type": "text/event-stream"}, stream=body)


class _Events(httpx.AsyncByteStream):
    def __init__(
        self,
        head: dict[str, Any],
        first: str | Finished,
        rest: AsyncGenerator[str | Finished, None],
    ) -> None:
        self._head = head | {"object": "chat.completion.chunk"}
        self._piece: str | Finished | None = first
        self._rest = rest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (piece := self._piece) is not None:
            self._piece = None
            yield b"".join(_event(self._head | each) for each in _chunks(piece))
            try:
                self._piece = await anext(self._rest, None)
            except ModelError as error:
                yield _event(_error(error))
        yield b"data: [DONE]\n\n"

    async def aclose(self) -> None:
        await self._rest.aclose()


def _chunks(piece: str | Finished) -> list[dict[str, Any]]:
    if isinstance(piece, str):
        return [_choice({"role": "assistant", "content": piece})]
    calls = assistant_message("", piece.calls).get("tool_calls", ())
    chunks = [_choice({"tool_calls": [each | {"index": n}]}) for n, each in enumerate(calls)]
    chunks.append(_choice({}, "tool_calls" if calls else "stop"))
    return [*chunks, {"choices": [], "usage": _usage(piece)}] if piece.usage else chunks


def _choice(delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _whole(pieces: list[Any]) -> dict[str, Any]:
    *texts, finished = pieces
    message = assistant_message("".join(texts), finished.calls)
    reason = "tool_calls" if finished.calls else "stop"
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return {"object": "chat.completion", "choices": [choice], "usage": _usage(finished)}


def _usage(finished: Finished) -> dict[str, Any]:
    return _NO_USAGE | {name: each for name, each in (finished.usage or {}).items() if each}


def _error(error: ModelError) -> dict[str, Any]:
    return {"error": {"message": str(error), "type": OWN_ERROR, "kind": error.kind}}


def _event(data: dict[str, Any]) -> bytes:
    return b"data: " + to_json(data) + b"\n\n"
