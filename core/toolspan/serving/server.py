"""Runs a backend's ASGI app under uvicorn, in one process or several."""

import logging
import math
import pickle
import socket
from collections.abc import Callable
from functools import partial

from toolspan.serving.asgi import AsgiApp
from toolspan.serving.endpoint import Endpoint
from toolspan.serving.logs import hide_websocket_urls, log_to_stderr
from toolspan.serving.loopback import LoopbackGuard
from toolspan.serving.settings import ServerSettings, is_loopback
from toolspan.serving.shutdown import GracefulShutdown, seconds_for_calls
from toolspan.types.errors import ConfigError

log = logging.getLogger("toolspan")

# Uvicorn kills a worker that is silent for 5 s, which importing an SDK can take on a busy machine.
_WORKER_PATIENCE_SECONDS = 60


def serve_asgi(
    app: AsgiApp,
    settings: ServerSettings,
    factory: Callable[[], AsgiApp],
    endpoint: Endpoint | None = None,
) -> None:
    """Run `app` under uvicorn, inside `LoopbackGuard` and `GracefulShutdown`.

    Each of several workers calls `factory`, which must pickle. The URL of `endpoint` is logged.
    """
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    _check_address(settings)
    log.info("The URL to call is %s", (endpoint or Endpoint()).url(settings))
    # An adapter's own settings may hold clients, which cannot be sent to a worker.
    common = ServerSettings(**settings.model_dump(include=set(ServerSettings.model_fields)))
    # An adapter that accepted a public host has seen to its authentication.
    authenticated = settings._has_credentials or not is_loopback(settings.host)
    wrap = partial(_wrapped, settings=common, authenticated=authenticated)
    several = settings.workers > 1
    config = uvicorn.Config(
        partial(_start_worker, factory, wrap) if several else wrap(app),
        factory=several,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        timeout_graceful_shutdown=math.ceil(seconds_for_calls(settings.drain_timeout)),
        timeout_worker_healthcheck=_WORKER_PATIENCE_SECONDS,
        access_log=False,  # URLs carry tokens.
        log_config=None,
    )
    if several:
        pickle.dumps(factory)  # Fail here with the cause, not later in each worker.
        Multiprocess(config, sockets=[config.bind_socket()]).run()
    else:
        uvicorn.Server(config).run()


def _check_address(settings: ServerSettings) -> None:
    """Uvicorn would open the dependencies first, and then only log that the port is taken."""
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        # Bind but do not listen, or a health check could take the probe for the server.
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((settings.host, settings.port))
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {settings.host}:{settings.port} ({error.strerror}). Set another "
            "host or port."
        ) from None


def _wrapped(app: AsgiApp, settings: ServerSettings, authenticated: bool) -> AsgiApp:
    hide_websocket_urls()
    return GracefulShutdown(LoopbackGuard(app, settings, authenticated), settings.drain_timeout)


def _start_worker(factory: Callable[[], AsgiApp], wrap: Callable[[AsgiApp], AsgiApp]) -> AsgiApp:
    log_to_stderr()
    return wrap(factory())
