"""The SDK's low-level server, with one conversation for each client."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NamedTuple

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import ListenHandler
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import BaseModel
from starlette.applications import Starlette

from toolspan.adapter import Caller, Conversation, Plan
from toolspan.adapter.helpers import new_id
from toolspan_mcp.server.client_conversation import ClientConversation, MCPHost
from toolspan_mcp.server.private import connection_of
from toolspan_mcp.server.settings import MCPSettings
from toolspan_mcp.server.web import guard, http_options

CALLER_KEY = "toolspan/caller"
CONVERSATION_KEY = "toolspan/conversation"


class Claims(BaseModel):
    """What a client may say about its user, in the `_meta` of its first request."""

    user_id: str | None = None
    number: str | None = None
    metadata: dict[str, Any] = {}


class SingleConnection(NamedTuple):
    """Over stdio or in process, one run of the server has one client. This is its connection."""

    state: dict[str, Any]
    exit_stack: AsyncExitStack


@asynccontextmanager
async def _single_connection(server: Server[SingleConnection]) -> AsyncIterator[SingleConnection]:
    async with AsyncExitStack() as exit_stack:
        yield SingleConnection({}, exit_stack)


class ToolServer(Server[SingleConnection]):
    """What `app.build("mcp")` gives. `conversations` holds the open ones, by id."""

    def __init__(self, plan: Plan, settings: MCPSettings) -> None:
        super().__init__(
            plan.entry.name,
            lifespan=_single_connection,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=self._listen,
            get_tool_input_schema=lambda name: None,  # No argument is copied into a header.
        )
        self.plan, self.settings = plan, settings
        self.conversations: dict[str, Conversation] = {}
        self.middleware.append(self._initialize_client)

    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *args: Any, **kwargs: Any
    ) -> InitializationOptions:
        options = notification_options or NotificationOptions(tools_changed=True)
        return super().create_initialization_options(options, *args, **kwargs)

    def streamable_http_app(self, **options: Any) -> Starlette:
        """The SDK's ASGI app, with the token, limits and health checks of the settings."""
        app = super().streamable_http_app(**http_options(self.settings) | options)
        return guard(app, self.plan, self.settings)

    async def _initialize_client(
        self, ctx: ServerRequestContext[SingleConnection], call_next: CallNext
    ) -> HandlerResult:
        """Give each client its own instructions, and over HTTP insist on a session."""
        if ctx.request is not None and ctx.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
            raise MCPError(
                types.UNSUPPORTED_PROTOCOL_VERSION,
                "This server keeps state for each client, so it needs a version with sessions.",
                {"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": ctx.protocol_version},
            )
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover"):
            assert isinstance(result, dict)
            client = await self._client(ctx)
            result["instructions"] = client.last_view.instructions
            result.setdefault("_meta", {})[CONVERSATION_KEY] = client.conversation.session.id
        return result

    async def _client(self, ctx: ServerRequestContext[SingleConnection]) -> ClientConversation:
        connection = ctx.lifespan_context if ctx.request is None else connection_of(ctx)
        if "client" not in connection.state:
            opening = asyncio.create_task(self._open(_caller(ctx.meta or {})))
            connection.state["client"] = opening
            connection.exit_stack.push_async_callback(self._close, opening)
        client: ClientConversation = await asyncio.shield(connection.state["client"])
        return client

    async def _open(self, caller: Caller) -> ClientConversation:
        conversation = await self.plan.open(caller, MCPHost(self))
        await conversation.start()
        try:
            client = ClientConversation(conversation)
        except Exception:  # Instructions and toolsets are users' code.
            await conversation.close()
            raise
        self.conversations[caller.id] = conversation
        return client

    async def _close(self, opening: asyncio.Task[ClientConversation]) -> None:
        async def close() -> None:
            await asyncio.wait([opening])
            if not (opening.cancelled() or opening.exception()):
                await self.conversations.pop(opening.result().conversation.session.id).close()

        await asyncio.shield(close())  # The SDK allows clean-up a few seconds, and then cancels.

    async def _list_tools(
        self, ctx: ServerRequestContext[SingleConnection], _: Any
    ) -> types.ListToolsResult:
        return await (await self._client(ctx)).list_tools()

    async def _call_tool(
        self, ctx: ServerRequestContext[SingleConnection], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        return await (await self._client(ctx)).call_tool(ctx, params)

    async def _listen(
        self,
        ctx: ServerRequestContext[SingleConnection],
        params: types.SubscriptionsListenRequestParams,
    ) -> types.SubscriptionsListenResult:
        return await ListenHandler((await self._client(ctx)).changes)(ctx, params)


def _caller(meta: Mapping[str, Any]) -> Caller:
    claims = Claims.model_validate(meta.get(CALLER_KEY, {}))
    return Caller(new_id(), claims.user_id, claims.number, claims.metadata)
