"""The URL that a platform or client must be given to reach a server."""

from typing import NamedTuple
from urllib.parse import quote, urlsplit

from toolspan.serving.settings import ServerSettings


class Endpoint(NamedTuple):
    """Where a backend's server is called. It is logged, so it must hold no secret.

    Attributes:
        path: With a placeholder, such as `<token>`, in place of a secret.
        is_websocket: Whether the URL starts with `ws`.
        public_url: Where a proxy shows the server, if the settings say.
        user: For basic authentication. The password is shown as `<password>`.
    """

    path: str = "/"
    is_websocket: bool = False
    public_url: str = ""
    user: str = ""

    def url(self, settings: ServerSettings) -> str:
        """The URL, without any credentials or query that `public_url` holds."""
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        if settings.host in ("", "0.0.0.0", "::"):  # Nobody can call these addresses.
            host = "<host>"
        own = "http", f"{host}:{settings.port or '<port>'}", ""
        scheme, address, prefix = urlsplit(self.public_url)[:3] if self.public_url else own
        if self.is_websocket:
            scheme = scheme.replace("http", "ws")
        login = f"{quote(self.user, safe='')}:<password>@" if self.user else ""
        return f"{scheme}://{login}{address.rpartition('@')[2]}{prefix.rstrip('/')}{self.path}"
