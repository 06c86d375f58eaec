"""An HTTP client for SDKs that would take a stalled or broken reply for a whole one."""

import math
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx

from toolspan.loop.reply import Reply

_STREAMED = re.compile(rb'"stream": ?true')


class _CheckedBody(httpx.AsyncByteStream):
    def __init__(self, body: Any, request: httpx.Request) -> None:
        self._body, self._request = body, request
        # Not in `__aiter__`, which OpenAI's client calls again to drain the connection.
        self._reply = Reply(request.extensions["timeout"]["read"] or math.inf)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = []
        async for piece in self._body:
            self._reply.feed(piece)
            pieces.append(piece)
            yield piece
        if _STREAMED.search(self._request.content):
            self._reply.finish()
        else:
            self._reply.take(b"".join(pieces))

    async def aclose(self) -> None:
        await self._body.aclose()


async def check_reply(response: httpx.Response) -> None:
    """A response hook. It needs the body uncompressed."""
    is_plain = response.headers.get("content-encoding", "identity") == "identity"
    if response.is_success and response.request.method == "POST" and is_plain:
        response.stream = _CheckedBody(response.stream, response.request)
