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


@dataclass
class _Lease:
    """One conversation's connection."""

    remote: Remote
    last_used: float = 0.0
    running: int = 0

    @property
    def is_idle(self) -> bool:
        return not self.running and time.monotonic() - self.last_used >= CHECK_SECONDS


class Connections:
    """One shared connection, and one for each conversation that can have its own.

    That takes a URL whose server has sessions, and a backend with `live_state`, where this process
    sees the whole conversation and its end. Use this through `submit`.
    """

    def __init__(self, target: Target, headers: Mapping[str, str]) -> None:
        self._target, self._headers = target, headers
        self._shared = Remote(target, headers)
        self._next = Remote(target, headers)  # Opened ahead, so that no caller waits for that.
        self._has_sessions = False
        self._leases: dict[LiveSession, _Lease] = {}

    async def list_tools(self) -> list[types.Tool]:
        tools = await self._shared.list_tools()
        self._has_sessions = self._shared.has_sessions
        if self._has_sessions:
            self._next.open()
        return tools

    async def call_tool(
        self, session: LiveSession, name: str, arguments: dict[str, Any]
    ) -> types.CallToolResult | None:
        """As `Remote.call_tool`."""
        # A context that a test makes up only emulates it, and never ends.
        will_see_end = session.host.capabilities.live_state == "native"
        if not (self._has_sessions and will_see_end):
            return await self._shared.call_tool(name, arguments)
        lease = self._lease_for(session)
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
        return [self._shared, self._next, *(each.remote for each in self._leases.copy().values())]

    def _lease_for(self, session: LiveSession) -> _Lease:
        if session not in self._leases:
            self._leases[session] = _Lease(self._next)
            self._next = Remote(self._target, self._headers)
            self._next.open()
            self._release_when_over(session)
        return self._leases[session]

    def _release_when_over(self, session: LiveSession) -> None:
        def check() -> None:
            if session not in self._leases:
                return
            # After the end, its last tools and `on_end` may still make calls.
            if session.end_reason and self._leases[session].is_idle:
                self._leases.pop(session).remote.abandon()
            else:
                self._release_when_over(session)

        asyncio.get_running_loop().call_later(CHECK_SECONDS, check)
