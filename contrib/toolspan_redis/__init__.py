"""A store on Redis, for replicas. Set `store = "redis://host:port/0"`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from toolspan.backends import hookimpl

if TYPE_CHECKING:
    from toolspan.adapter import Store


@hookimpl
def toolspan_open_store(url: str) -> Store | None:
    if not url.startswith(("redis://", "rediss://")):
        return None
    try:
        from toolspan_redis.store import RedisStore
    except ModuleNotFoundError as error:
        from toolspan import ConfigError
        from toolspan.adapter.helpers import install_command

        raise ConfigError(
            f"The Redis store is not installed. Run: {install_command('redis')}"
        ) from error
    return RedisStore(url)
