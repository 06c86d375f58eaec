"""Which connection to an MCP server a conversation uses."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcp import types

from toolspan.adapter import LiveSession
from toolspan_mcp.remote import Remote, Target

CHECK_SECONDS = 5.0
# These two apply where a conversation may end without this process learning of it.
IDLE_SECONDS = 1800.0
MAX_IDLE = 200


@dataclass
class _Lease:
    """One conversation's connection."""

    remote: Remote
    session: LiveSession
    last_used: float = 0.0
    running: int = 0

    @property
    def may_expire(self) -> bool:
        return not (self.running or self.session.host.capabilities.has("live_state"))

    @property
    def is_over(self) -> bool:
        idle = time.monotonic() - self.last_used
        if self.session.end_reason:  # Its last tools and `on_end` may still make calls.
            return not self.running and idle >= CHECK_SECONDS
        return self.may_expire and idle >= IDLE_SECONDS


class Connections:
    """One for each conversation if the server can tell clients apart, and otherwise one for all.

    A server that can may keep a user's data for each client. Use this through `submit`.
    """

    def __init__(self, target: Target, headers: Mapping[str, str]) -> None:
        self._target, self._headers = target, headers
        self._next = Remote(target, headers)  # Opened ahead, so that no caller waits for that.
        self._is_shared = True
        self._leases: dict[object, _Lease] = {}

    async def list_tools(self) -> list[types.Tool]:
        tools = await self._next.list_tools()
        self._is_shared = not self._next.has_sessions
        return tools

    async def call_tool(
        self, session: LiveSession, name: str, arguments: dict[str, Any]
    ) -> types.CallToolResult | None:
        """As `Remote.call_tool`."""
        if self._is_shared:
            return await self._next.call_tool(name, arguments)
        lease = self._lease_for(session)
        lease.session = session  # A backend that stores its state makes one for each request.
        lease.running += 1
        try:
            return await lease.remote.call_tool(name, arguments)
        finally:
            lease.running -= 1
            lease.last_used = time.monotonic()

    async def close(self) -> None:
        remotes = self._remotes()
        self._leases.clear()
        await asyncio.gather(*(remote.close() for remote in remotes))

    def abandon(self) -> None:
        """As `Remote.abandon`."""
        for remote in self._remotes():
            remote.abandon()

    def _remotes(self) -> list[Remote]:
        return [self._next, *(lease.remote for lease in self._leases.copy().values())]

    def _lease_for(self, session: LiveSession) -> _Lease:
        # `Tool.invoke` has no backend and no conversation, so its calls share one connection.
        key = (session.backend, session.user_id, session.id) if session.backend else None
        if key not in self._leases:
            self._make_room()
            self._leases[key] = _Lease(self._next, session)
            self._next = Remote(self._target, self._headers)
            self._next.open()
            self._check_later(key, self._leases[key])
        return self._leases[key]

    def _make_room(self) -> None:
        idle = {key: lease.last_used for key, lease in self._leases.items() if lease.may_expire}
        if len(idle) >= MAX_IDLE:
            self._leases.pop(min(idle, key=idle.__getitem__)).remote.abandon()

    def _check_later(self, key: object, lease: _Lease) -> None:
        def check() -> None:
            if self._leases.get(key) is not lease:
                return
            if lease.is_over:
                self._leases.pop(key).remote.abandon()
            else:
                self._check_later(key, lease)

        asyncio.get_running_loop().call_later(CHECK_SECONDS, check)
