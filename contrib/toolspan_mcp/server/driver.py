"""A small MCP host for `chat`. Instructions, tools and results reach it only by the protocol."""

import asyncio
from collections.abc import Sequence
from typing import Any

from mcp import Client
from pydantic_core import from_json

from toolspan import Media, Outcome, UnsupportedError
from toolspan.adapter import Caller, CallFinished, Conversation, Emit, FunctionCall, Spoke
from toolspan.adapter.model import (
    TOOL_MEDIA,
    ChatMessage,
    ModelClient,
    assistant_message,
    tool_message,
    user_message,
)
from toolspan_mcp.content import read_blocks
from toolspan_mcp.link import Link, list_tools
from toolspan_mcp.server.client_conversation import INSTRUCTIONS_KEY
from toolspan_mcp.server.tool_server import CALLER_KEY, CONVERSATION_KEY, ToolServer

_NOT_AN_OBJECT = "The tool did not run, because its arguments are not one valid JSON object."


class MCPDriver:
    """Every host has a model and a step limit of its own. This one borrows the app's."""

    conversation: Conversation

    def __init__(self, server: ToolServer, caller: Caller, emit: Emit) -> None:
        self._server, self._caller, self._emit = server, caller, emit
        self._model = server.plan.require_model()
        self._models = ModelClient(server.settings.model_timeout)
        self._messages: list[ChatMessage] = []
        self._turn: asyncio.Task[None] | None = None
        self._link = Link(lambda _: Client(server, mode="legacy", middleware=[self._introduce]))

    async def open(self) -> None:
        self._client = await self._link.client()
        self._instructions = self._client.instructions

    async def close(self) -> None:
        if self._turn and self._turn.cancel():
            await asyncio.wait([self._turn])
        if hasattr(self, "conversation"):
            await self.conversation.close()
        await self._link.close()

    async def _introduce(self, message: Any, call_next: Any) -> Any:
        if message.method != "initialize":
            return await call_next(message)
        _, user_id, number, metadata = self._caller
        claims = {"user_id": user_id, "number": number, "metadata": dict(metadata)}
        result = await call_next(message.with_meta({CALLER_KEY: claims}))
        # Only for `chat.agent` and `chat.userdata`.
        self.conversation = self._server.conversations[result["_meta"][CONVERSATION_KEY]]
        return result

    async def send(self, text: str, media: Sequence[Media]) -> None:
        if self._link.ended:
            raise UnsupportedError("The conversation has ended.")
        # A turn outlives a cancelled `send`, so that a call that ran stays in the history.
        turn = self._turn = asyncio.create_task(self._answer(text, self._turn))
        await asyncio.wait([turn])
        if not turn.cancelled():
            turn.result()

    async def _answer(self, text: str, previous: asyncio.Task[None] | None) -> None:
        if previous and not previous.done():
            await previous
        self._messages.append(user_message(text))
        for _ in range(self._server.plan.app_spec.max_tool_steps):
            if not (calls := await self._ask(await self._tools())):
                return
            await self._run(calls)
        await self._ask([])

    async def _tools(self) -> list[dict[str, Any]]:
        functions = (
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
            for tool in await list_tools(self._client)
        )
        return [{"type": "function", "function": each} for each in functions]

    async def _ask(self, tools: list[dict[str, Any]]) -> list[FunctionCall]:
        system = [{"role": "system", "content": self._instructions}] if self._instructions else []
        pieces: list[str] = []
        calls: list[FunctionCall] = []
        try:
            async for piece in self._models.stream(self._model, [*system, *self._messages], tools):
                if isinstance(piece, str):
                    pieces.append(piece)
                    self._emit(Spoke(piece, final=False))
                else:
                    calls.append(piece)
        finally:
            if pieces:
                self._emit(Spoke(""))
                self._messages.append(assistant_message("".join(pieces)))
        return calls

    async def _run(self, calls: list[FunctionCall]) -> None:
        results = await asyncio.gather(*map(self._call, calls))
        self._messages.append(assistant_message("", calls))
        for call, (text, _) in zip(calls, results, strict=True):
            self._messages.append(tool_message(call.id, text))
        if shown := [each for _, media in results for each in media]:
            self._messages.append(user_message(TOOL_MEDIA, shown))

    async def _call(self, call: FunctionCall) -> tuple[str, list[Media]]:
        if (arguments := _as_object(str(call.arguments))) is None:  # MCP cannot carry it.
            self._emit(CallFinished(call, Outcome(_NOT_AN_OBJECT, is_error=True)))
            return _NOT_AN_OBJECT, []
        blocks = (await self._client.call_tool(call.name, arguments)).content
        if INSTRUCTIONS_KEY in (meta := blocks[-1].meta or {}):
            self._instructions, blocks = meta[INSTRUCTIONS_KEY], blocks[:-1]
        return read_blocks(blocks)


def _as_object(text: str) -> dict[str, Any] | None:
    try:
        value = from_json(text.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
