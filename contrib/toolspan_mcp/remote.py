"""A remote MCP server: connecting to it, and calling its tools at most once."""

import asyncio
import atexit
import logging
from collections.abc import AsyncIterator, Coroutine, Mapping
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server import MCPServer, Server
from mcp.shared.exceptions import SessionNotFoundError

from toolspan import ToolError
from toolspan.adapter.helpers import background_loop
from toolspan_mcp.link import Link, list_tools
from toolspan_mcp.listing import mend_listing

log = logging.getLogger("toolspan")

T = TypeVar("T")
Target = str | StdioServerParameters | Server[Any] | MCPServer

CONNECT_SECONDS = 60.0

_UNREACHABLE = "The tool did not run: its server cannot be reached."
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_connected: set["Remote"] = set()


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run it on the one loop that every `Remote` lives on, so that any loop or thread may ask."""
    return asyncio.run_coroutine_threadsafe(work, background_loop("mcp"))


@atexit.register
def _close_all() -> None:
    for closing in [submit(each.close()) for each in _connected.copy()]:
        closing.result()


class Remote:
    """One connection, made again by the first call after it is lost. Use it through `submit`."""

    def __init__(self, target: Target, headers: Mapping[str, str]) -> None:
        self._target, self._headers = target, headers
        self._link: Link | None = None

    @property
    def has_sessions(self) -> bool:
        """Whether the server, at a URL, gave this connection a session."""
        return bool(self._link and self._link.has_session_id)

    def open(self) -> Link:
        """Begin to connect, unless there is a connection."""
        link = self._link
        if link is None or link.ended or link.loop is not asyncio.get_running_loop():  # Forked.
            link = self._link = Link(partial(_client, self._target, self._headers))
            _connected.add(self)
        return link

    async def list_tools(self) -> list[types.Tool]:
        link = await self._connect()
        async with asyncio.timeout(CONNECT_SECONDS):
            return await list_tools(await link.client())

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult | None:
        """The result, or None if the outcome is unknown. A `ToolError` means that nothing ran."""
        for _ in range(2):
            try:
                link = await self._connect()
            except Exception as error:
                log.error("The MCP server of %s cannot be reached (%s)", name, type(error).__name__)
                break
            try:
                return await link.call_tool(name, arguments)
            except SessionNotFoundError:  # The server ran nothing, so a retry is safe.
                await self._drop(link)
            except Exception as error:
                if isinstance(error, MCPError) and error.code in _REFUSALS:
                    raise ToolError(f"The tool's server refused the call: {error}") from None
                log.error("The MCP server of %s did not answer (%s)", name, type(error).__name__)
                if _never_sent(error):
                    break
                return None
        raise ToolError(_UNREACHABLE)

    async def close(self) -> None:
        if self._link:
            await self._drop(self._link)

    def abandon(self) -> None:
        """Close without waiting or taking a lock, as the garbage collector must."""
        if link := self._link:
            asyncio.run_coroutine_threadsafe(self.close(), link.loop)

    async def _connect(self) -> Link:
        link = self.open()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await link.client()
        except Exception:
            await self._drop(link)
            raise
        return link

    async def _drop(self, link: Link) -> None:
        if self._link is link:
            self._link = None
            _connected.discard(self)
        if link.loop is asyncio.get_running_loop():  # After a fork it is the parent's.
            await link.close()


def _never_sent(error: Exception) -> bool:
    """Resuming the stream of a call that ran can also fail to connect, so check the text too."""
    is_refused = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    return is_refused and str(error).startswith("HTTP request failed")


@asynccontextmanager
async def _client(target: Target, headers: Mapping[str, str], link: Link) -> AsyncIterator[Client]:
    async def note_session(response: httpx2.Response) -> None:
        link.has_session_id |= "mcp-session-id" in response.headers

    async with AsyncExitStack() as stack:
        server: Any = target
        if isinstance(target, str):
            timeout = httpx2.Timeout(10.0, read=None)  # The tool's own timeout bounds a call.
            http = await stack.enter_async_context(
                httpx2.AsyncClient(
                    headers=dict(headers), timeout=timeout, event_hooks={"response": [note_session]}
                )
            )
            server = streamable_http_client(
                target, http_client=http, keep_open_on_network_error=True
            )
        elif isinstance(target, StdioServerParameters):
            server = _watched(target, link)
        # A tool that ran must not count as failed because its result breaks its own schema.
        client = Client(server, validate_tool_results=False, middleware=[mend_listing])
        yield await stack.enter_async_context(client)


@asynccontextmanager
async def _watched(command: StdioServerParameters, link: Link) -> AsyncIterator[Any]:
    """End the link when the process exits. Otherwise the next call fails, its outcome unknown."""
    sender, receiver = anyio.create_memory_object_stream[Any]()

    async def forward(messages: Any) -> None:
        with sender, suppress(anyio.BrokenResourceError):
            async for message in messages:
                await sender.send(message)
        link.end()

    async with stdio_client(command) as (read, write), anyio.create_task_group() as tasks:
        tasks.start_soon(forward, read)
        yield receiver, write
        tasks.cancel_scope.cancel()
