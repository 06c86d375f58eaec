"""Refuses an AgentOS that would serve an agent without that agent's `security_key`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from toolspan import ConfigError
from toolspan_agno.settings import key_from_environment

log = logging.getLogger("toolspan")

_our_servers_key: ContextVar[str | None] = ContextVar("our_servers_key", default=None)

_KEY_IGNORED = (
    "This AgentOS would not apply the agent's security_key. Serve the agent with "
    "toolspan_agno.serving.agent_os, or remove security_key and give the AgentOS a key of its own."
)
_UNGUARDED = (
    "This AgentOS does not apply toolspan's allowed_origins or drain_timeout. Unless it has a key "
    "of its own, any web page can run tools on it. Use toolspan_agno.serving.agent_os."
)


@contextmanager
def in_our_server(key: str) -> Iterator[None]:
    """Marks the AgentOS that is made or run inside as toolspan's own, which demands this key."""
    token = _our_servers_key.set(key)
    try:
        yield
    finally:
        _our_servers_key.reset(token)


class ServerCheck:
    """Checks each AgentOS that serves one built agent."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._has_warned = False

    def __call__(self) -> None:
        """Raises `ConfigError` if there is a key, and the current AgentOS does not demand it."""
        if (demanded := _our_servers_key.get()) is None:
            if not self._has_warned:
                self._has_warned = True
                log.warning(_UNGUARDED)
            demanded = key_from_environment().get_secret_value()
        if self._key and self._key != demanded:
            raise ConfigError(_KEY_IGNORED)
