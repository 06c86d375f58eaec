"""A way past the SDK's middleware and router, which take most of a webhook's time."""

from collections.abc import Awaitable, Callable, Mapping

from fastapi import Request, Response
from fastapi.responses import JSONResponse

from toolspan.adapter.serving import AsgiApp, Receive, Scope, Send, route

_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"strict-origin-when-cross-origin"),
    (b"vary", b"Origin"),
]
_TLS_HEADER = (b"strict-transport-security", b"max-age=31536000; includeSubDomains")


class Shortcut:
    """Hands POSTs straight to their handlers, and adds the headers that the SDK would.

    It also answers `/ready`. A browser's request needs CORS, so it goes the long way.
    """

    def __init__(
        self,
        app: AsgiApp,
        routes: Mapping[str, Callable[[Request], Awaitable[Response]]],
        is_ready: Callable[[], Awaitable[bool]],
        tls: bool,
    ) -> None:
        self._app, self._routes, self._is_ready = app, routes, is_ready
        self._headers = [*_HEADERS, _TLS_HEADER] if tls else _HEADERS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or b"origin" in dict(scope["headers"]):
            return await self._app(scope, receive, send)
        path = route(scope).removesuffix("/")
        if scope["method"] == "POST" and path in self._routes:
            response = await self._routes[path](Request(scope, receive))
        elif path == "/ready" and not await self._is_ready():
            response = JSONResponse({"status": "not_ready"}, 503)
        else:
            return await self._app(scope, receive, send)
        response.raw_headers += self._headers
        return await response(scope, receive, send)
