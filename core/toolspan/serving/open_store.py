"""From the `store` setting to a store."""

from toolspan.backends.discovery import installed_plugins
from toolspan.serving.store import MemoryStore, Store
from toolspan.types.errors import ConfigError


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
