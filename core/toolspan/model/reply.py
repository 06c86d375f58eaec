"""Reading a chat completion, and telling one that stalled or broke off from a whole one."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from typing import Any

from pydantic_core import from_json

from toolspan.context.context import new_id
from toolspan.types.calls import FunctionCall


class ReplyError(ValueError):
    """The reply must not be acted on. Pass this to `model_error`."""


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


class Reply:
    """One reply, as its bytes arrive. Raises `ValueError`."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._calls = CallAssembler()
        self._rest = b""
        self._is_finished = False
        self._idle_since: float | None = None

    def feed(self, received: bytes) -> list[str]:
        """The text in the next bytes of a stream."""
        # Split as bytes, because text lines would also break at a U+2028 inside the JSON.
        *lines, self._rest = (self._rest + received).split(b"\n")
        events = [data for line in lines if line[:5] == b"data:" and (data := line[5:].strip())]
        # A gateway's keep-alive comments would put off the connection's own timeout for ever.
        self._idle_since = None if events else self._idle_since or time.monotonic()
        if self._idle_since and time.monotonic() - self._idle_since > self._timeout:
            raise ReplyError(f"no answer within {self._timeout:g} s")
        return [text for event in events if (text := self.take(event))]

    def take(self, event: bytes) -> str | None:
        """The text in one event of a stream, or in a whole reply."""
        chunk = {} if event == b"[DONE]" else from_json(event)
        if chunk.get("error"):
            raise ReplyError(str(chunk["error"]))
        choice = (chunk.get("choices") or [{}])[0]
        delta = choice.get("delta") or choice.get("message") or {}
        reason = choice.get("finish_reason")
        self._is_finished |= event == b"[DONE]" or bool(reason)
        for piece in delta.get("tool_calls") or ():
            self._calls.add(piece)
        cut = list(self._calls) if reason in ("length", "content_filter") else []
        if cut and not cut[-1].arguments:
            raise ReplyError("it was cut off before a call's arguments")  # Defaults would run.
        return delta.get("content") or delta.get("refusal")

    def finish(self) -> list[FunctionCall]:
        """The calls, once the stream has ended."""
        if not self._is_finished:
            raise ReplyError("its stream ended early")
        return list(self._calls)


async def read_reply(
    body: AsyncIterator[bytes], timeout: float
) -> AsyncGenerator[str | FunctionCall, None]:
    """A streamed chat completion's text as it comes, then its calls."""
    reply = Reply(timeout)
    async for received in body:
        for text in reply.feed(received):
            yield text
    for call in reply.finish():
        yield call
