"""An open connection to an MCP server."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from mcp import Client, types

_DRAIN_SECONDS = 10.0
_MAX_PAGES = 1000


class Link:
    """Holds a client open in a task of its own.

    The SDK's task groups must be left by the task that entered them, and they would wrap any
    error that passed through in an `ExceptionGroup`.
    """

    def __init__(self, connect: Callable[["Link"], AbstractAsyncContextManager[Client]]) -> None:
        self.loop = asyncio.get_running_loop()
        self.has_session_id = False
        self._opened: asyncio.Future[Client] = self.loop.create_future()
        self._ending, self._connecting = asyncio.Event(), anyio.CancelScope()
        self._calls: set[asyncio.Task[types.CallToolResult]] = set()
        self._holding = asyncio.create_task(self._hold(connect(self)))

    async def client(self) -> Client:
        """The client, once it has connected. Raises what kept it from that."""
        return await asyncio.shield(self._opened)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Make a call that closing waits for."""
        call = asyncio.create_task((await self.client()).call_tool(name, arguments))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return await call

    @property
    def ended(self) -> bool:
        return self._ending.is_set()

    def end(self) -> None:
        """Begin to disconnect."""
        self._ending.set()

    async def close(self) -> None:
        """Let running calls finish, disconnect, and stop the server if this link started it."""
        self.end()
        if not self._opened.done():
            self._connecting.cancel()
        await asyncio.wait([self._holding])

    async def _hold(self, connecting: AbstractAsyncContextManager[Client]) -> None:
        failure: BaseException = ConnectionError("it was closed while connecting")
        try:
            with self._connecting:
                async with connecting as client:
                    self._opened.set_result(client)
                    await self._ending.wait()
                    if self._calls:
                        await asyncio.wait(self._calls, timeout=_DRAIN_SECONDS)
        except Exception as error:
            failure = error
        self.end()
        if not self._opened.done():
            while isinstance(failure, ExceptionGroup):
                failure = failure.exceptions[0]
            self._opened.set_exception(failure)
            self._opened.exception()  # Asyncio would log it if the link was never used.


async def list_tools(client: Client) -> list[types.Tool]:
    """The tools on every page."""
    tools, cursor = [], None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ConnectionError(f"its list of tools goes on past {_MAX_PAGES} pages")
