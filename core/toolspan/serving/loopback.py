"""Keeps other machines away from a server with no credentials, and web pages from a local one.

A browser lets any site post to 127.0.0.1, or open a WebSocket there. Such a request names the site
in `Origin`. A site can also point its own name at 127.0.0.1 (DNS rebinding) and read the answers.
Then the site's name is in `Host`.
"""

import ipaddress
import logging
from urllib.parse import urlsplit

from toolspan.serving.asgi import AsgiApp, Receive, Scope, Send, is_probe, refuse
from toolspan.serving.settings import ServerSettings, is_loopback

log = logging.getLogger("toolspan")

_PUBLIC = (
    "It came to a public address, which needs authentication. Set the backend's credentials, or "
    "set hosting_authenticates if something in front of this server checks them."
)


class LoopbackGuard:
    """ASGI middleware that refuses a foreign `Origin` or `Host` on a local connection.

    It also refuses a connection to a public address, unless something authenticates it. So that
    rule holds however the app is served, as by `uvicorn --host 0.0.0.0`.

    Args:
        app: The app to guard.
        settings: Gives `allowed_origins` and `hosting_authenticates`.
        authenticated: Whether the app asks for credentials. Then any address and any `Host`
            will do, so that a tunnel or a proxy can stand in front.
    """

    def __init__(self, app: AsgiApp, settings: ServerSettings, authenticated: bool) -> None:
        self._app = app
        self._origins = set(settings.allowed_origins)
        self._hosts = {_hostname(each) for each in self._origins}
        self._any_host = authenticated or settings.hosting_authenticates

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan" and (reason := self._refusal(scope)):
            log.warning("A request was refused. %s", reason)
            await refuse(scope, send, 403, reason)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        headers = dict(scope["headers"])
        if (self._any_host and b"origin" not in headers) or is_probe(scope):
            return None
        address = (scope.get("server") or [""])[0]
        host = headers.get(b"host", b"localhost").decode("latin-1").lower()
        name = _hostname(f"//{host}")
        if not is_loopback(address):
            if _is_ip_address(address):
                return None if self._any_host else _PUBLIC
            # A test client, such as `testserver`. A serverless host puts its public name here.
            if address and address == name and "." not in name:
                return None
        # A Unix socket counts as loopback.
        if not (self._any_host or is_loopback(name) or name in self._hosts):
            return (
                f"The host {host!r} is not this machine. Behind a tunnel or a proxy, set the "
                "backend's credentials or hosting_authenticates. Otherwise add the site to "
                "allowed_origins."
            )
        origin = headers.get(b"origin", b"http://localhost").decode("latin-1").lower()
        is_own_page = origin.partition("://")[2] == host
        if not (is_own_page or origin in self._origins or is_loopback(_hostname(origin))):
            return f"It came from a page of {origin!r}. To trust it, add it to allowed_origins."
        return None


def _is_ip_address(address: str) -> bool:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False
    return True


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""
