"""Who may connect. Smallest's own server lets everyone in."""

import ipaddress
import logging

from toolspan.adapter.serving import AsgiApp, Receive, Scope, Send, has_bearer, refuse
from toolspan_smallest.settings import SmallestSettings

log = logging.getLogger("toolspan")

_PROBES = ("/", "/health", "/ready")


class Guard:
    """ASGI middleware. It holds however the app is served, also under a bare `uvicorn`."""

    def __init__(self, app: AsgiApp, settings: SmallestSettings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] in _PROBES
        if is_open or not (reason := self._refusal(scope)):
            await self._app(scope, receive, send)
            return
        log.warning("A connection was refused: %s", reason)
        await refuse(scope, send, 403, "Forbidden")

    def _refusal(self, scope: Scope) -> str | None:
        if token := self._settings.token:
            return None if has_bearer(scope, token.get_secret_value()) else "it lacks the token."
        if self._settings.hosting_authenticates:
            return None
        if _is_public((scope.get("server") or [""])[0]):
            return "a public address needs the setting token, or hosting_authenticates."
        return None


def _is_public(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_loopback
    except ValueError:  # A Unix socket, or a test client.
        return False
