"""What every backend that listens on a port shares: safe defaults, the store and uvicorn."""

import hmac
import ipaddress
import pickle
import socket
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt

from toolspan.backends.discovery import installed_plugins
from toolspan.serving.logs import log_to_stderr
from toolspan.serving.store import MemoryStore, Store
from toolspan.settings import Settings
from toolspan.types.errors import ConfigError

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]


class ServerSettings(Settings):
    """For a backend that listens on a port."""

    host: str = "127.0.0.1"
    port: int = Field(default=8080, ge=0, le=65535)
    workers: PositiveInt = 1
    hosting_authenticates: bool = False
    """Set this where the platform's hosting, or your own proxy, lets only the platform in."""
    drain_timeout: PositiveFloat = 60.0
    """Seconds that running calls get to finish after SIGTERM."""

    def require_authentication(self, given: object, setting: str) -> None:
        """Refuse a public address, unless the named setting was given or the hosting guards it."""
        if not (given or self.hosting_authenticates or _is_loopback(self.host)):
            raise ConfigError(
                f"Listening on {self.host} needs authentication. Set {setting}, or set "
                "hosting_authenticates = true if something in front of this server does it."
            )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def open_store(store: str | Store | None, workers: int = 1) -> Store:
    """The store that a setting names. Several workers need one that they share."""
    opened = installed_plugins().open_store(store) if isinstance(store, str) else store
    if opened is None and store is not None:
        raise ConfigError("No plugin knows the store's URL. Use redis://host:port/0.")
    opened = opened or MemoryStore()
    if workers > 1 and not opened.shared:
        raise ConfigError(
            f"{workers} workers need a shared store, or a call could run twice. "
            'Set store = "redis://host:port/0".'
        )
    return opened


def has_bearer(scope: Scope, token: str) -> bool:
    """Whether an ASGI request carries this bearer token."""
    sent = dict(scope["headers"]).get(b"authorization", b"")
    return sent[:7].lower() == b"bearer " and hmac.compare_digest(sent[7:], token.encode())


def _start_worker(factory: Callable[[], AsgiApp]) -> AsgiApp:
    log_to_stderr()
    return factory()


def serve_asgi(app: AsgiApp, settings: ServerSettings, factory: Callable[[], AsgiApp]) -> None:
    """Run `app` under uvicorn. Each of several workers calls `factory`, which must pickle."""
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    try:  # Uvicorn would open the dependencies first, and then only log this.
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        with socket.socket(family) as probe:  # It must not listen, or the server would look up.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((settings.host, settings.port))
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {settings.host}:{settings.port} ({error.strerror}). Set another "
            "host or port."
        ) from None
    several = settings.workers > 1
    config = uvicorn.Config(
        partial(_start_worker, factory) if several else app,
        factory=several,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        timeout_graceful_shutdown=round(settings.drain_timeout),
        access_log=False,  # URLs carry tokens.
        log_config=None,
    )
    if several:
        pickle.dumps(factory)  # Fail here with the cause, not later in each worker.
        Multiprocess(config, sockets=[config.bind_socket()]).run()
    else:
        uvicorn.Server(config).run()
