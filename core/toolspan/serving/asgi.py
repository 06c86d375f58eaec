"""The ASGI types, and small helpers for middleware."""

import hmac
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]

_PLAIN_TEXT = [
    (b"content-type", b"text/plain; charset=utf-8"),
    (b"x-content-type-options", b"nosniff"),
]


def has_bearer(scope: Scope, token: str) -> bool:
    """Whether an ASGI request carries this bearer token."""
    sent = dict(scope["headers"]).get(b"authorization", b"")
    return sent[:7].lower() == b"bearer " and hmac.compare_digest(sent[7:], token.encode())


def route(scope: Scope) -> str:
    """The request's path inside the app, wherever that is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


async def refuse(scope: Scope, send: Send, status: int, reason: str) -> None:
    """Answer a request with an error. A WebSocket's handshake always fails with 403."""
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1008})
    else:
        await send({"type": "http.response.start", "status": status, "headers": [*_PLAIN_TEXT]})
        await send({"type": "http.response.body", "body": reason.encode()})
