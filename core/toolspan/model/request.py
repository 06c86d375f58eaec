"""One HTTP request to a model."""

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any

from toolspan.model.attempts import Attempts
from toolspan.model.connections import shared_connections
from toolspan.model.errors import RefusedError, ReplyError, StallError
from toolspan.model.reply import Reply
from toolspan.types.model import Model

HEDGE_HEADER = "X-Toolspan-Hedge"


class Request:
    """Call `begin`, and then read `texts`. Both raise `ReplyError`."""

    def __init__(self, attempts: Attempts, timeout: float, *, is_hedge: bool = False) -> None:
        self.attempts, self.model, self.reply = attempts, attempts.model, Reply()
        self.sent_at = time.monotonic()
        self._pieces = self._send(timeout, is_hedge)
        self._first: str | None = None

    async def begin(self) -> None:
        self._first = await anext(self._pieces, None)

    async def texts(self) -> AsyncGenerator[str, None]:
        """The text as it comes. Empty text says that more of a call has come."""
        if self._first is not None:
            yield self._first
        async for text in self._pieces:
            yield text

    async def aclose(self) -> None:
        await self._pieces.aclose()

    async def _send(self, timeout: float, is_hedge: bool) -> AsyncGenerator[str, None]:
        import httpx

        url, connections = self.model.chat_url, await shared_connections()
        headers = {"Content-Type": "application/json", "User-Agent": "toolspan"}
        headers |= self.model.auth_headers | ({HEDGE_HEADER: "1"} if is_hedge else {})
        try:
            options = _target(url) | {"headers": headers, "timeout": timeout}
            async with (
                connections.borrow(self.model) as http,
                http.stream("POST", content=self.attempts.body(), **options) as response,
            ):
                if response.is_success:
                    async for text in self.reply.read(response.aiter_bytes(), timeout):
                        yield text
                    return
                async with asyncio.timeout(timeout):
                    said = (await response.aread()).decode(errors="replace")
            raise RefusedError(response.status_code, said, response.headers.get("retry-after"))
        except (httpx.TimeoutException, TimeoutError):
            raise StallError(f"no answer within {timeout:g} s") from None
        except (httpx.LocalProtocolError, httpx.InvalidURL, UnicodeError) as error:
            raise RefusedError(400, f"{type(error).__name__}: {error}") from None
        except httpx.HTTPError as error:
            raise ReplyError(f"{type(error).__name__}: {error}") from None


async def connect(model: Model, timeout: float) -> None:
    """Open a connection unless one is waiting. The endpoint's answer does not matter."""
    connections = await shared_connections()
    if not connections.has_idle(model):
        async with connections.borrow(model) as http:
            target = _target(model.chat_url.replace("/chat/completions", "/models"))
            await http.get(**target, headers=model.auth_headers, timeout=timeout)


def _target(url: str) -> dict[str, Any]:
    """httpx logs each URL, so a password in one is taken out of it."""
    import httpx

    if "@" not in url or not (parsed := httpx.URL(url)).userinfo:
        return {"url": url}
    return {"url": parsed.copy_with(userinfo=b""), "auth": (parsed.username, parsed.password)}
