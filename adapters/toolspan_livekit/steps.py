"""Each request to the model: what core says it is to be given, and the calls that come back."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from livekit.agents import NOT_GIVEN, FunctionToolsExecutedEvent, ModelSettings, RunContext, llm
from livekit.agents.voice import generation
from pydantic_core import from_json

from toolspan import Tool
from toolspan.adapter import Failed, FunctionCall, View, model_error
from toolspan.adapter.helpers import new_id
from toolspan.adapter.model import CATCH_UP_SECONDS
from toolspan.adapter.schema import Dialect
from toolspan_livekit.batch import Batch
from toolspan_livekit.media import media_of

if TYPE_CHECKING:
    from toolspan_livekit.agent import NativeAgent
    from toolspan_livekit.line import Line

log = logging.getLogger("toolspan")


async def _run(raw_arguments: dict, context: RunContext) -> llm.ToolResult:  # type: ignore[type-arg]
    return await context.session.line.steps.run(context)  # type: ignore[attr-defined,no-any-return]


def native_tool(tool: Tool, dialect: Dialect) -> llm.Tool:
    """An app's tool. It runs whatever its conversation offers under that name."""
    return llm.function_tool(_run, raw_schema=tool.definition(dialect))


class Steps:
    """One conversation's requests."""

    def __init__(self, line: "Line") -> None:
        self.shown: dict[str, llm.ChatMessage] = {}
        """Media that tools returned, by the id of the result that it follows."""
        self.waiting = 0
        """How many steps hold the floor while they wait for a hook."""
        self._line = line
        self._heard: llm.ChatMessage | None = None
        self._batches: dict[str, Batch] = {}
        self._running: set[Batch] = set()
        self._recent: list[llm.ChatItem] = []
        self._unsettled = False

    async def run(self, context: RunContext[Any]) -> llm.ToolResult:
        """Run a call that LiveKit has dispatched."""
        batch = self._batches[context.function_call.call_id]
        self._running.add(batch)
        return await batch.run(context)

    def record(self, event: FunctionToolsExecutedEvent) -> Batch | None:
        """Note that a batch is over. Gives None for calls that did not come through here."""
        batch = self._batches.get(event.function_calls[0].call_id)
        if batch not in self._running:
            return None
        self._running.remove(batch)
        batch.record(event)
        self._recent += batch.recorded.result()
        conversation = self._line.conversation
        if batch.turn_number == conversation.session.turn and not batch.turn.interrupted:
            self._unsettled = True
            if not event.has_tool_reply:  # No step follows to do it.
                self._line.keep_busy(asyncio.create_task(self.settle()))
        return batch

    async def catch_up(self) -> None:
        """Before a new turn, wait for the results of the one that it interrupts."""
        if ending := [batch.recorded for batch in self._running if batch.is_ending]:
            await asyncio.wait(ending, timeout=2 * CATCH_UP_SECONDS)

    async def settle(self) -> bool:
        """Close this turn's latest batch, if that is still to do. Says whether to go on."""
        unsettled, self._unsettled = self._unsettled, False
        return not unsettled or (await self._line.conversation.settle()).reply

    async def take(
        self, agent: "NativeAgent", chat: llm.ChatContext, tools: list[llm.Tool], how: ModelSettings
    ) -> AsyncIterator[llm.ChatChunk | str]:
        """One reply of the model."""
        line, view = self._line, None
        conversation = line.conversation
        is_aside = how.tool_choice == "none"  # A hold message, which is no step of the turn.
        if not is_aside and not await self._advance(agent, chat):
            return
        is_aside |= any(each.turn_number == conversation.session.turn for each in self._running)
        calls: list[llm.FunctionToolCall] = []
        try:
            view = conversation.view()
            async with self._ask(agent, view, chat, how, is_aside) as stream:
                async for chunk in stream:
                    if chunk.delta and chunk.delta.tool_calls:
                        # Held back, so that a stream that breaks off runs no half of a batch.
                        calls += chunk.delta.tool_calls
                        delta = chunk.delta.model_copy(update={"tool_calls": []})
                        chunk = chunk.model_copy(update={"delta": delta})
                    yield chunk
        except Exception as cause:
            error = model_error(view.model, cause.__cause__ or cause) if view else cause
            log.error("%s", error, exc_info=view is None)
            if line.plan.emit:
                line.plan.emit(Failed(error))
            if not is_aside:
                yield line.settings.apology
            return
        if calls and not is_aside:
            yield self._dispatch(calls, tools)
        elif not is_aside:
            conversation.progress.cues = []  # `settle` could run hooks that wait for this speech.

    async def _advance(self, agent: "NativeAgent", chat: llm.ChatContext) -> bool:
        users = (i for i in reversed(chat.items) if i.type == "message" and i.role == "user")
        latest = next(users, None)
        self.waiting += 1
        try:
            await agent.entered.wait()
            if latest is None or (self._heard and latest.created_at <= self._heard.created_at):
                return await self.settle()
            await self.catch_up()
            await self._line.conversation.begin_turn()
            _add_missing(chat, self._recent)
            self._heard, self._recent, self._unsettled = latest, [], False
            return True
        finally:
            self.waiting -= 1

    def _ask(
        self,
        agent: "NativeAgent",
        view: View,
        chat: llm.ChatContext,
        how: ModelSettings,
        is_aside: bool,
    ) -> llm.LLMStream:
        line = self._line
        if view.instructions:
            generation.update_instructions(
                chat, instructions=view.instructions, add_if_missing=True
            )
            generation.mark_instructions_cache_boundary(chat)
        else:
            generation.remove_instructions(chat)
        if self.shown:
            pairs = ((item, self.shown.get(item.id)) for item in chat.items)
            chat = llm.ChatContext([item for pair in pairs for item in pair if item])
        model = line.models.for_step(view)
        if model is not agent.llm:
            agent.update_options(llm=model)  # The session meters only its agent's own client.
        tools = [] if is_aside else view.tools.translated(native_tool, line.settings.tool_schema)
        return model.chat(
            chat_ctx=chat,
            tools=list(tools),
            tool_choice=how.tool_choice if tools else NOT_GIVEN,
            conn_options=line.session.conn_options.llm_conn_options,
        )

    def _dispatch(self, calls: list[llm.FunctionToolCall], tools: list[llm.Tool]) -> llm.ChatChunk:
        """The calls in a form that LiveKit will neither repair nor refuse, so that core judges."""
        batch, passed = Batch(self._line, media_of(self._heard)), []
        known = {tool.id for tool in tools}
        for call in calls:
            # Some providers number calls from zero in each reply, and LiveKit pairs by id alone.
            is_fresh = call.call_id and call.call_id not in self._batches
            id = call.call_id if is_fresh else f"call_{new_id()[:24]}"
            name = call.name or "unnamed"
            self._batches[id] = batch
            batch.calls[id] = FunctionCall(id, name, call.arguments)
            arguments = call.arguments if _is_object(call.arguments) else "{}"
            passed.append(
                llm.FunctionToolCall(call_id=id, name=name, arguments=arguments, extra=call.extra)
            )
            if name not in known:
                known.add(name)
                tools.append(llm.function_tool(_run, raw_schema={"name": name, "parameters": {}}))
        return llm.ChatChunk(id="calls", delta=llm.ChoiceDelta(tool_calls=passed))


def _add_missing(chat: llm.ChatContext, recorded: list[llm.ChatItem]) -> None:
    """A turn's prompt is copied early. Without these calls in it, the model would repeat them."""
    present = {item.id for item in chat.items}
    if missing := [item for item in recorded if item.id not in present]:
        stale = {item.call_id for item in missing if item.type == "function_call"}
        chat.items[:] = [item for item in chat.items if getattr(item, "call_id", None) not in stale]
        chat.insert(missing)


def _is_object(text: str) -> bool:
    try:
        return isinstance(from_json(text), dict)
    except (ValueError, TypeError):
        return False
