"""For adapters that listen on a port."""

from toolspan.serving.asgi import AsgiApp, Receive, Scope, Send, has_bearer, open_store
from toolspan.serving.naming import import_name
from toolspan.serving.store import MemoryStore

__all__ = [
    "AsgiApp",
    "MemoryStore",
    "Receive",
    "Scope",
    "Send",
    "has_bearer",
    "import_name",
    "open_store",
]
