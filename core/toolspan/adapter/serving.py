"""For adapters that listen on a port."""

from toolspan.serving.asgi import PROBES, AsgiApp, Receive, Scope, Send, refuse, route
from toolspan.serving.bearer import BearerGuard
from toolspan.serving.deployment import server_deployment
from toolspan.serving.endpoint import Endpoint
from toolspan.serving.lifespan import drain, lifespan
from toolspan.serving.logs import hide_websocket_urls
from toolspan.serving.loopback import LoopbackGuard
from toolspan.serving.naming import import_name
from toolspan.serving.open_store import open_store
from toolspan.serving.settings import is_loopback
from toolspan.serving.shutdown import GracefulShutdown, exit_after, seconds_for_calls
from toolspan.serving.store import MemoryStore

__all__ = [
    "PROBES",
    "AsgiApp",
    "BearerGuard",
    "Endpoint",
    "GracefulShutdown",
    "LoopbackGuard",
    "MemoryStore",
    "Receive",
    "Scope",
    "Send",
    "drain",
    "exit_after",
    "hide_websocket_urls",
    "import_name",
    "is_loopback",
    "lifespan",
    "open_store",
    "refuse",
    "route",
    "seconds_for_calls",
    "server_deployment",
]
