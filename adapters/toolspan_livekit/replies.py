"""Replies of a model that is not realtime. LiveKit asks for each one through `llm_node`."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

from livekit import agents
from livekit.agents import RunContext, llm
from livekit.agents.voice import SpeechHandle

from toolspan.adapter import FunctionCall, View, model_error
from toolspan_livekit import private
from toolspan_livekit.early import Piece, starting_early
from toolspan_livekit.host import NativeSpeech

if TYPE_CHECKING:
    from toolspan_livekit.runtime import Runtime


class Replies:
    """Gives each request core's view, and passes the model's calls on to LiveKit."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

    async def reply(
        self, chat: llm.ChatContext, tools: list[llm.Tool], model_settings: agents.ModelSettings
    ) -> AsyncIterator[Piece]:
        """Stream one reply. Its calls come last, once the reply is whole."""
        runtime = self._runtime
        speech, view = private.current_speech(), None
        # A hold message or a farewell, which may call no tools.
        is_aside = model_settings.tool_choice == "none"
        calls: list[llm.FunctionToolCall] = []
        try:
            if is_aside:
                view, tools[:] = await runtime.show(), []
            elif view := await self._view_for(speech, chat):
                tools[:] = runtime.agent.offer(speech, runtime.prompts.tools(view.tools), tools)
            else:
                return
            chat = runtime.calls.completed(chat, runtime.agent.chat_ctx)
            if not is_aside:
                runtime.histories.note_request()
            step = runtime.conversation.model_step(partial(self._early_context, speech))
            step.may_start = False
            if not speech.scheduled:
                runtime.conversation.timings.start_draft()
            asking = runtime.agent.ask(chat, tools, model_settings, calls, step)
            pieces: AsyncGenerator[Piece, None] = asking
            if not is_aside and any(tool.filler or tool.read_only for tool in view.tools):
                pieces = starting_early(step, asking, partial(self._may_start, speech, chat))
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece
        except Exception as cause:
            error = model_error(view.model, cause.__cause__ or cause) if view else cause
            await private.until_scheduled(speech)
            if runtime.conversation.excuses(error):
                return
            if speech in runtime.own_speeches:
                runtime.conversation.report(error)
            else:
                runtime.conversation.apologise(error, runtime.apology)
            return
        if calls and not is_aside:
            runtime.calls.pass_on(calls, tools)
            yield llm.ChatChunk(id="calls", delta=llm.ChoiceDelta(tool_calls=calls))

    async def _view_for(self, speech: SpeechHandle, chat: llm.ChatContext) -> View | None:
        """What the model is to be given, or None if this reply is to stay empty."""
        runtime = self._runtime
        if not speech.scheduled:
            if view := self._view_for_draft():
                return view
            await private.until_scheduled(speech)
        if speech.num_steps == 1:
            runtime.turns.hear_last(chat)
            if runtime.batches.running and not runtime.takeover.task:
                runtime.turns.enqueue(runtime.conversation.catch_up())
            await runtime.until_interruptions_recorded()
        await runtime.takeover.wait_unless_begun(runtime.turns.latest)
        if runtime.takeover.defer_answer() or runtime.hung_up.done():
            return None
        return await runtime.show()

    def _view_for_draft(self) -> View | None:
        """The view that the turn would begin with, if that is known without beginning it."""
        runtime = self._runtime
        if runtime.has_work or runtime.batches.running or runtime.conversation.background.has_news:
            return None
        if runtime.live.reply_instructions or runtime.live.ending:
            return None
        view = runtime.conversation.view()
        if runtime.agent.shown != runtime.prompts.of(view):
            return None
        return view._replace(tools=view.enabled)  # The last turn's limits end with it.

    async def _may_start(self, speech: SpeechHandle, chat: llm.ChatContext) -> bool:
        """Wait until a reply is no longer a draft, and core has begun its turn."""
        runtime = self._runtime
        await private.until_authorized(speech)
        if speech.num_steps == 1:
            runtime.turns.hear_last(chat)
        await runtime.takeover.wait_unless_begun(runtime.turns.latest)
        return not (speech.interrupted or runtime.takeover.task or runtime.hung_up.done())

    def _early_context(self, speech: SpeechHandle, call: FunctionCall) -> dict[str, Any]:
        runtime = self._runtime
        sent = llm.FunctionCall(call_id=call.id, name=call.name, arguments=str(call.arguments))
        native = RunContext(session=runtime.session, speech_handle=speech, function_call=sent)
        turn = NativeSpeech(native, runtime)
        return {"native": native, "speech": turn, "media": runtime.turns.media}
