"""From the `store` setting to a store."""

from toolspan.backends.discovery import installed_plugins
from toolspan.serving.store import MemoryStore, Store
from toolspan.types.errors import ConfigError


def open_store(store: str | Store | None, workers: int = 1, *, only_locks: bool = False) -> Store:
    """The store that a setting names. Several workers need one that they share."""
    opened = installed_plugins().open_store(store) if isinstance(store, str) else store
    if opened is None and store is not None:
        raise ConfigError("No plugin knows the store's URL. Use redis://host:port/0.")
    opened = opened or MemoryStore()
    method = getattr(opened, "set_if", None)  # A subclass of `Store` inherits an empty one.
    if not only_locks and getattr(method, "__func__", method) in (None, Store.set_if):
        raise ConfigError(
            f"The store {type(opened).__name__} has no set_if method, which keeps one replica "
            "from overwriting another. Add it as toolspan.adapter.Store describes."
        )
    if workers > 1 and not opened.shared:
        raise ConfigError(
            f"{workers} workers need a shared store, or a call could run twice. "
            'Set store = "redis://host:port/0".'
        )
    return opened
