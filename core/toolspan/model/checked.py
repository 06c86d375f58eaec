"""A check under SDKs that would take a stalled or broken reply for a whole one."""

import math
import re
from collections.abc import AsyncIterator
from functools import cache
from importlib import import_module
from typing import Any

from toolspan.model.reply import Reply

_STREAMED = re.compile(rb'"stream": ?true')


class _CheckedBody:
    def __init__(self, body: Any, request: Any) -> None:
        self._body, self._request = body, request
        # Not in `__aiter__`, which OpenAI's client calls again to drain the connection.
        self._reply = Reply(request.extensions["timeout"]["read"] or math.inf)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = []
        async for piece in self._body:
            self._reply.feed(piece)
            pieces.append(piece)
            yield piece
        if _STREAMED.search(await self._request.aread()):
            self._reply.finish()
        else:
            self._reply.take(b"".join(pieces))

    async def aclose(self) -> None:
        await self._body.aclose()


@cache
def _body_class(response_class: type) -> type:
    """Some SDKs use httpx and some httpx2, and each takes only its own kind of stream."""
    library = import_module(response_class.__module__.partition(".")[0])
    return type("CheckedBody", (_CheckedBody, library.AsyncByteStream), {})


async def check_reply(response: Any) -> None:
    """A response hook. It needs the body uncompressed."""
    is_plain = response.headers.get("content-encoding", "identity") == "identity"
    if response.is_success and response.request.method == "POST" and is_plain:
        response.stream = _body_class(response.__class__)(response.stream, response.request)
