"""The ASGI types, and small helpers for middleware."""

from collections.abc import Awaitable, Callable, Collection, MutableMapping
from typing import Any

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]

PROBES = ("/health", "/ready")

_PLAIN_TEXT = [
    (b"content-type", b"text/plain; charset=utf-8"),
    (b"x-content-type-options", b"nosniff"),
]


def route(scope: Scope) -> str:
    """The request's path inside the app, wherever that is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def is_probe(scope: Scope, paths: Collection[str] = PROBES) -> bool:
    """Whether the request is a health check, which anyone may make."""
    return scope.get("method") in ("GET", "HEAD") and route(scope) in paths


async def refuse(scope: Scope, send: Send, status: int, reason: str) -> None:
    """Answer a request with an error. A WebSocket's handshake always fails with 403."""
    if scope["type"] == "websocket":
        await send({"type": "websocket.close", "code": 1008})
    else:
        headers = [*_PLAIN_TEXT]
        if status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reason.encode()})
