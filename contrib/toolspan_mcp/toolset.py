"""The tools of an MCP server, for an agent on any backend."""

import asyncio
import logging
import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, cast

from mcp import MCPError, StdioServerParameters, types
from pydantic_core import to_json

from toolspan import (
    ConfigError,
    DefinitionError,
    Outcome,
    RunContext,
    Tool,
    ToolError,
    ToolResult,
    Toolset,
)
from toolspan.adapter import LiveSession
from toolspan_mcp.connections import Connections
from toolspan_mcp.content import read_blocks
from toolspan_mcp.remote import Target, submit

log = logging.getLogger("toolspan")

_UNKNOWN = (
    "The tool's server failed before it answered, so the outcome is unknown: the call may have "
    "taken effect. Do not repeat it without checking."
)
_NO_ANSWER = (
    "The tool's server failed before it answered. The tool only reads, so it may run again."
)


class MCPToolset(Toolset):
    """An MCP server's tools. The constructor connects, and lists them once.

    On a backend with `live_state`, each conversation gets its own MCP session from a URL whose
    server has sessions. In every other case, all conversations share one. A tool that cannot work
    is logged and left out, unless `include` asks for it, which is an error.

    Args:
        server: A streamable HTTP URL, a command as a list of words, the SDK's
            `StdioServerParameters`, or a server object to run in this process.
        id: The group's name.
        include: Offer only the tools with these names.
        exclude: Offer all but the tools with these names.
        headers: Sent with every HTTP request, such as `Authorization`.
        timeout: Seconds until the model is told that a call's outcome is unknown.
    """

    shared = True

    def __init__(
        self,
        server: Target | list[str],
        *,
        id: str = "mcp",
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 30.0,
    ) -> None:
        target, headers = _target(server), dict(headers or {})
        # An agent's constructor runs for each conversation, and must not start a server each time.
        self._key = _identity(target), *headers.items(), timeout
        with _opening:
            self._catalog = _catalogs.get(self._key) or _Catalog(id, target, headers, timeout)
            _catalogs[self._key] = self._catalog
        super().__init__(id, include=include, exclude=exclude)
        self._give(self._usable_tools())

    def _usable_tools(self) -> list[Tool]:
        catalog = self._catalog
        # A tool that the filters turn away is never read, so it costs nothing and cannot fail.
        tools = [tool for tool in catalog.tools if not self._admits(tool) or catalog.can_use(tool)]
        names = {tool.name for tool in tools}
        for name, fault in list(catalog.faults.items()):
            if name in self.exclude:
                if name not in names:  # It is not misspelt, though no tool here has that name.
                    self.exclude = frozenset(self.exclude) - {name}
            elif self.include is not None and name in self.include and name not in names:
                raise DefinitionError(f"Toolset {self.id!r} cannot include {name!r}. {fault}")
            elif (self.include is None or name in self.include) and name not in catalog.reported:
                catalog.reported.add(name)
                log.warning("Toolset %r leaves out a tool of its MCP server. %s", self.id, fault)
        return tools

    def close(self) -> None:
        """Let running calls finish, then disconnect. Otherwise that happens when Python exits."""
        _catalogs.pop(self._key, None)
        submit(self._catalog.connections.close()).result()

    async def aclose(self) -> None:
        """`close`, for async code."""
        await asyncio.to_thread(self.close)


class _Catalog:
    """A server's tools. Its connections last for as long as any of them is in use."""

    def __init__(self, id: str, target: Target, headers: dict[str, str], timeout: float) -> None:
        self.connections = connections = Connections(target, headers)
        try:
            listed = submit(connections.list_tools()).result()
        except Exception as error:
            submit(connections.close()).result()
            # An HTTP client's message can quote a URL or a header, and so a secret.
            said = f": {error}" if isinstance(error, MCPError | OSError) and str(error) else ""
            raise ConfigError(
                f"Toolset {id!r} cannot list its MCP server's tools ({type(error).__name__}"
                f"{said}). Check the command, or the URL and headers."
            ) from None
        weakref.finalize(self, connections.abandon).atexit = False
        self.faults: dict[str, str] = {}
        """Why a tool cannot be offered, by the name that a filter would call it."""
        self.reported: set[str] = set()
        self.tools = list(self._named(listed, timeout))

    def _named(self, listed: list[types.Tool], timeout: float) -> Iterator[Tool]:
        """One tool for each legal name. It goes to the tool that really has it, or the first."""
        owners = {each.name: each for each in reversed(listed)}
        for each in listed:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", each.name)[:64]  # Models allow less than MCP.
            if not name:
                self.faults[name] = "It has no name."
            elif (owner := owners.setdefault(name, each)) is not each:
                self.faults[each.name] = (
                    f"Tool {each.name!r} would be called {name!r}, as {owner.name!r} already is."
                )
            else:
                read_only = bool(each.annotations and each.annotations.read_only_hint)
                yield Tool.from_schema(
                    partial(self._call, each.name, read_only),
                    each.input_schema,
                    name=name,
                    description=each.description or "",
                    timeout=timeout,
                    read_only=read_only,
                )

    def can_use(self, tool: Tool) -> bool:
        """Whether the tool's schema works. If not, the reason is kept in `faults`."""
        try:
            return bool(tool.parameters)
        except DefinitionError as error:
            self.faults[tool.name] = str(error)
            return False

    async def _call(
        self, name: str, read_only: bool, ctx: RunContext[Any], arguments: dict[str, Any]
    ) -> ToolResult | Outcome:
        calling = self.connections.call_tool(cast(LiveSession, ctx.session), name, arguments)
        result = await asyncio.wrap_future(submit(calling))
        if result is None:
            return Outcome(_NO_ANSWER if read_only else _UNKNOWN, is_unknown=True)
        text, media = read_blocks(result.content)
        if not text and result.structured_content is not None:
            text = to_json(result.structured_content).decode()
        if result.is_error:
            raise ToolError(text)
        return ToolResult(text, media)


_catalogs: weakref.WeakValueDictionary[object, _Catalog] = weakref.WeakValueDictionary()
_opening = threading.RLock()


def _target(server: Target | list[str]) -> Target:
    if isinstance(server, list) and server:
        return StdioServerParameters(command=str(server[0]), args=list(map(str, server[1:])))
    if isinstance(server, list) or (isinstance(server, str) and not re.match("https?://", server)):
        raise ConfigError(
            'MCPToolset takes an http(s) URL, or a command as a list: ["python", "server.py"].'
        )
    return server


def _identity(target: Target) -> object:
    return target.model_dump_json() if isinstance(target, StdioServerParameters) else target
