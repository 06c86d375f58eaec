"""Asks each request for a bearer token."""

import hmac
import logging
from collections.abc import Collection

from toolspan.serving.asgi import PROBES, AsgiApp, Receive, Scope, Send, is_probe, refuse

log = logging.getLogger("toolspan")


class BearerGuard:
    """ASGI middleware that refuses a request without the token, unless it is one of `probes`."""

    def __init__(self, app: AsgiApp, token: str, probes: Collection[str] = PROBES) -> None:
        self._app = app
        self._token = token.encode()
        self._probes = probes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._has_token(scope) or is_probe(scope, self._probes):
            await self._app(scope, receive, send)
        else:
            log.warning("A request was refused. It lacks the token.")
            await refuse(scope, send, 401, "Send the token as `Authorization: Bearer <token>`.")

    def _has_token(self, scope: Scope) -> bool:
        sent = dict(scope["headers"]).get(b"authorization", b"")
        return sent[:7].lower() == b"bearer " and hmac.compare_digest(sent[7:], self._token)
