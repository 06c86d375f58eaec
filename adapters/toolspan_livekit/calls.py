"""The model's calls on their way through LiveKit to core, and their results on the way back."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from livekit.agents import FunctionToolsExecutedEvent, RunContext, llm
from pydantic_core import from_json

from toolspan import Outcome, Tool
from toolspan.adapter import Conversation, FunctionCall
from toolspan.adapter.model import STILL_RUNNING, TOOL_MEDIA
from toolspan.adapter.schema import Dialect
from toolspan_livekit.media import user_message


async def _run(raw_arguments: dict, context: RunContext) -> llm.ToolResult:  # type: ignore[type-arg]
    return await context.session.runtime.batches.run_call(context)  # type: ignore[attr-defined,no-any-return]


def native_tool(tool: Tool, dialect: Dialect) -> llm.Tool:
    """An app's tool. It runs whatever its conversation offers under that name."""
    return llm.function_tool(_run, raw_schema=tool.definition(dialect))


def is_app_tool(tool: object) -> bool:
    """False for LiveKit's own tools, such as the session's."""
    return getattr(tool, "__wrapped__", None) is _run


class ToolCalls:
    """Keeps calls' original arguments, late results and media, which LiveKit rewrites or drops."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._as_sent: dict[str, FunctionCall] = {}
        self._answered: dict[str, asyncio.Future[Outcome]] = {}
        self._recorded: set[str] = set()
        self._recent: list[llm.ChatItem] = []
        self._media: dict[str, llm.ChatMessage] = {}

    def pass_on(self, calls: Sequence[llm.FunctionToolCall], tools: list[llm.Tool]) -> None:
        """Edit a reply's calls and tools so that LiveKit neither repairs nor refuses a call."""
        known = {tool.id: tool for tool in tools}
        sent = (FunctionCall(c.call_id, c.name or "unnamed", c.arguments) for c in calls)
        for native, call in zip(calls, self._conversation.with_own_ids(sent), strict=True):
            native.call_id, native.name = call.id, call.name
            if call.name not in known:
                schema = {"name": call.name, "parameters": {}}
                known[call.name] = llm.function_tool(_run, raw_schema=schema)
                tools.append(known[call.name])
            if is_app_tool(known[call.name]):
                self._as_sent[call.id] = call
                native.arguments = native.arguments if _is_object(native.arguments) else "{}"

    def as_sent(self, call: llm.FunctionCall) -> FunctionCall:
        """The call as the model wrote it. LiveKit has already repaired a realtime model's."""
        return self._as_sent.get(
            call.call_id, FunctionCall(call.call_id, call.name, call.arguments)
        )

    def is_recorded(self, call_id: str) -> bool:
        """Whether a running call is in the history already, because its tool used `ctx.update`."""
        return call_id in self._recorded

    def answer(self, call_id: str, running: asyncio.Future[Outcome], reply: bool) -> llm.ToolResult:
        """The result so far. If the tool is still running, the history gets its result later."""
        self._answered[call_id] = running
        outcome = running.result() if running.done() else Outcome(STILL_RUNNING)
        return llm.ToolResult(outcome.text, reply_required=reply and outcome.reply)

    def record(self, event: FunctionToolsExecutedEvent) -> None:
        """Complete the items of a batch, which LiveKit is about to add to the history."""
        self._recent += [*event.function_calls, *event.function_call_outputs]
        answered_at = event.function_call_outputs[0].created_at
        for call, output in event.zipped():
            self._recorded.add(call.call_id)
            if self._as_sent.pop(call.call_id, None):
                call.created_at = answered_at  # After the hold messages, so the result comes last.
            if running := self._answered.pop(call.call_id, None):
                if running.done():
                    self._fill(output, running)
                else:
                    running.add_done_callback(partial(self._fill, output))

    def add_result(self, call: FunctionCall, outcome: Outcome) -> list[llm.ChatItem]:
        """The items for a background tool's result, which LiveKit knows nothing of."""
        names: dict[str, Any] = {"call_id": call.id, "name": call.name}
        asked = llm.FunctionCall(**names, arguments=str(call.arguments))
        output = llm.FunctionCallOutput(**names, output="", is_error=False)
        self._set_outcome(output, outcome)
        self._recent += [asked, output]
        return [asked, output]

    def _fill(self, output: llm.FunctionCallOutput, running: asyncio.Future[Outcome]) -> None:
        if not running.cancelled():  # It is if the process is being stopped.
            self._set_outcome(output, running.result())

    def _set_outcome(self, output: llm.FunctionCallOutput, outcome: Outcome) -> None:
        # Raising LiveKit's ToolError would set the flag too, but would log the text.
        output.output, output.is_error = outcome.text, outcome.is_error
        if outcome.media:
            self._media[output.id] = user_message(TOOL_MEDIA, outcome.media)

    def completed(self, chat: llm.ChatContext, whole: llm.ChatContext) -> llm.ChatContext:
        """A request's history, with tools' media and with the calls that ended since it was copied.

        LiveKit copies it early, and a model that is not shown a call makes it again.
        """
        self._recent = [i for i in self._recent if not _has(chat, i) and _has(whole, i)]
        if self._recent:
            stale = {item.call_id for item in self._recent if item.type == "function_call"}
            chat.items[:] = [i for i in chat.items if getattr(i, "call_id", None) not in stale]
            chat.insert(self._recent)
        if not self._media:
            return chat
        pairs = ((item, self._media.get(item.id)) for item in chat.items)
        return llm.ChatContext([item for pair in pairs for item in pair if item])


def _has(chat: llm.ChatContext, recent: llm.ChatItem) -> bool:
    """LiveKit's `get_by_id` would search a long call from its start."""
    return any(item.id == recent.id for item in reversed(chat.items))


def _is_object(text: str) -> bool:
    try:
        return isinstance(from_json(text), dict)
    except (ValueError, TypeError):
        return False
