"""Replies of a model that is not realtime. LiveKit asks for each one through `llm_node`."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from livekit import agents
from livekit.agents import RunContext, llm
from livekit.agents.voice import SpeechHandle

from toolspan.adapter import FunctionCall, View, model_error
from toolspan_livekit import private
from toolspan_livekit.batches import Batches
from toolspan_livekit.early import Piece, starting_early
from toolspan_livekit.host import NativeSpeech
from toolspan_livekit.parts import Parts


class Replies:
    """Gives each request core's view, and passes the model's calls on to LiveKit."""

    def __init__(self, parts: Parts, batches: Batches) -> None:
        self._parts, self._batches = parts, batches

    async def reply(
        self, chat: llm.ChatContext, tools: list[llm.Tool], model_settings: agents.ModelSettings
    ) -> AsyncIterator[Piece]:
        """Stream one reply. Its calls come last, once the reply is whole."""
        parts = self._parts
        speech, view = private.current_speech(), None
        # A hold message or a farewell, which may call no tools.
        is_aside = model_settings.tool_choice == "none"
        calls: list[llm.FunctionToolCall] = []
        try:
            if is_aside:
                view, tools[:] = await parts.show(), []
            elif view := await self._view_for(speech, chat):
                tools[:] = parts.agent.offer(speech, parts.prompts.tools(view.tools), tools)
            else:
                return
            chat = parts.calls.completed(chat, parts.agent.chat_ctx)
            if not is_aside:
                parts.histories.note_request()
            step = parts.conversation.model_step(partial(self._early_context, speech))
            step.may_start = False
            if not speech.scheduled:
                parts.conversation.timings.start_draft()
            asking = parts.agent.ask(chat, tools, model_settings, calls, step)
            pieces: AsyncGenerator[Piece, None] = asking
            if not is_aside and any(tool.filler or tool.read_only for tool in view.tools):
                pieces = starting_early(step, asking, partial(self._may_start, speech, chat))
            async with aclosing(pieces):
                try:
                    async for piece in pieces:
                        yield piece
                except BaseException:
                    parts.note_unfinished_reply(speech)
                    raise
        except Exception as cause:
            error = model_error(view.model, cause.__cause__ or cause) if view else cause
            await private.until_scheduled(speech)
            if parts.conversation.excuses(error):
                return
            if speech in parts.own_speeches:
                parts.conversation.report(error)
            else:
                parts.conversation.apologise(error, parts.apology)
            return
        if calls and not is_aside:
            parts.calls.pass_on(calls, tools)
            yield llm.ChatChunk(id="calls", delta=llm.ChoiceDelta(tool_calls=calls))

    async def _view_for(self, speech: SpeechHandle, chat: llm.ChatContext) -> View | None:
        """What the model is to be given, or None if this reply is to stay empty."""
        parts = self._parts
        if not speech.scheduled:
            if view := self._view_for_draft():
                return view
            await private.until_scheduled(speech)
        if speech.num_steps == 1:
            parts.turns.hear_last(chat)
            if self._batches.running and not parts.takeover.task:
                parts.turns.enqueue(parts.conversation.catch_up())
            await parts.until_interruptions_recorded()
        await parts.takeover.wait_unless_begun(parts.turns.latest)
        if parts.takeover.defer_answer() or parts.hung_up.done():
            return None
        return await parts.show()

    def _view_for_draft(self) -> View | None:
        """The view that the turn would begin with, if that is known without beginning it."""
        parts = self._parts
        if parts.has_work or self._batches.running or parts.conversation.background.has_news:
            return None
        if parts.live.reply_instructions or parts.live.ending:
            return None
        view = parts.conversation.view()
        if parts.agent.shown != parts.prompts.of(view):
            return None
        return view._replace(tools=view.enabled)  # The last turn's limits end with it.

    async def _may_start(self, speech: SpeechHandle, chat: llm.ChatContext) -> bool:
        """Wait until a reply is no longer a draft, and core has begun its turn."""
        parts = self._parts
        await private.until_authorized(speech)
        if speech.num_steps == 1:
            parts.turns.hear_last(chat)
        await parts.takeover.wait_unless_begun(parts.turns.latest)
        return not (speech.interrupted or parts.takeover.task or parts.hung_up.done())

    def _early_context(self, speech: SpeechHandle, call: FunctionCall) -> dict[str, Any]:
        parts = self._parts
        sent = llm.FunctionCall(call_id=call.id, name=call.name, arguments=str(call.arguments))
        native = RunContext(session=parts.session, speech_handle=speech, function_call=sent)
        turn = NativeSpeech(native, parts)
        return {"native": native, "speech": turn, "media": parts.turns.media}
