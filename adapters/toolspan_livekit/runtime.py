"""One conversation on a native session. LiveKit runs the loop, and this tells core of each step."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

from livekit import agents
from livekit.agents import RunContext, llm
from livekit.agents.voice import SpeechHandle

from toolspan import Outcome, ToolCall
from toolspan.adapter import Caller, Conversation, FunctionCall, Plan, Settled, View, model_error
from toolspan.adapter.actions import Action, AddResult, GenerateReply, HandOff, Say, SpeakUp
from toolspan.adapter.helpers import unavailable
from toolspan_livekit import private
from toolspan_livekit.agent import NativeAgent
from toolspan_livekit.calls import CallLog
from toolspan_livekit.early import Piece, starting_early
from toolspan_livekit.history import History, limit_at_handoff, limited
from toolspan_livekit.host import NativeSpeech, SessionHost
from toolspan_livekit.models import Models
from toolspan_livekit.phone import Phone
from toolspan_livekit.prompts import Prompts
from toolspan_livekit.session import NativeSession
from toolspan_livekit.settings import LiveKitSettings
from toolspan_livekit.silence import SilenceWatcher
from toolspan_livekit.takeover import Takeover
from toolspan_livekit.turns import CallerTurns


async def _allow_agent_tasks(ctx: Any, call: ToolCall, next: Callable[..., Awaitable[Any]]) -> Any:
    """A tool runs in a task of core's, which no interruption cancels. LiveKit must know it."""
    private.adopt_task(ctx.native)
    return await next(ctx, call)


class Runtime(SessionHost):
    """Joins core's conversation to an `AgentSession`."""

    middleware = (_allow_agent_tasks,)
    conversation: Conversation

    def __init__(self, plan: Plan, settings: LiveKitSettings, phone: Phone) -> None:
        self._plan, self._settings = plan, settings
        self._models, self.apology = Models(plan, settings), settings.apology
        super().__init__(NativeSession(self, plan, settings, self._models.default()), phone)
        self.pronounce = plan.app_spec.pronounce
        self._prompts = Prompts(plan, settings, self._models)
        self._takeover = Takeover(self, self._after_takeover)
        self._batches: dict[object, tuple[list[asyncio.Future[Outcome]], asyncio.Task[None]]] = {}
        self._closing: asyncio.Task[None] | None = None

    async def start(self, caller: Caller, **options: Any) -> None:
        """Open the conversation and start the session. The greeting follows."""
        self.conversation = await self._plan.open(caller, self)
        self.live, self._calls = self.conversation.session, CallLog(self.conversation)
        self._history = History(self.session, self.conversation, self._calls)
        self._watcher = SilenceWatcher(self, self.conversation, self._takeover)
        self._agent = self._prompts.native_agent(self.conversation, self)
        self._takeover.begin(starting := self.spawn(self._start()))
        self._watcher.note_activity()
        self._turns = CallerTurns(self, starting, self._begin_turn)
        self.session.on("speech_created", self._on_speech)
        self.session.on("function_tools_executed", self._on_results)
        self.session.on("close", self._on_close)
        await self.session.start(self._agent, **options)

    async def _start(self) -> bool:
        await self.unless_hung_up(self._agent.entered)
        opening = Settled.HANG_UP if self.hung_up.done() else await self.conversation.start()
        if opening is Settled.HANG_UP:  # A caller who is turned away gets no answer.
            self.note_hang_up()
        return opening.reply

    async def close(self) -> None:
        """The caller has gone. Running tools finish, and then `on_end` runs."""
        await self.session.aclose()
        await asyncio.shield(self._begin_closing())

    def _on_close(self, event: agents.CloseEvent) -> None:
        has_failed = event.reason is agents.CloseReason.ERROR and not self.live.ending
        self._begin_closing(has_failed)

    def _begin_closing(self, has_failed: bool = False) -> asyncio.Task[None]:
        self.note_hang_up()
        self._closing = self._closing or asyncio.create_task(self._close(has_failed))
        return self._closing

    async def _close(self, has_failed: bool) -> None:
        if hasattr(self, "conversation"):
            await self.conversation.close("error" if has_failed else None)
        await self._models.aclose()

    def note_hang_up(self) -> None:
        super().note_hang_up()
        for _, finishing in self._batches.values():  # The tools go on, but LiveKit need not wait.
            finishing.cancel()

    # LiveKit's events

    def _on_speech(self, event: agents.SpeechCreatedEvent) -> None:
        self.track(event.speech_handle)
        self._agent.note_tools(event.speech_handle)
        if not event.user_initiated:
            self._turns.note_unasked_reply()
        if self.is_realtime and event.source == "generate_reply":
            self._history.note_request()

    def _on_results(self, event: agents.FunctionToolsExecutedEvent) -> None:
        self._calls.record(event)
        self._turns.note_results()
        if self.is_realtime and event.has_tool_reply:
            self._history.note_request()

    def on_enter(self) -> None:
        self._takeover.extend_run()

    def on_exit(self, agent: NativeAgent) -> None:
        if self.session.current_agent is agent:  # No other is on its way.
            self.note_hang_up()

    def on_user_turn_completed(self, chat: llm.ChatContext) -> None:
        if self.is_realtime:  # LiveKit adds no message for this turn.
            self._turns.hear()
        elif self.conversation.background.has_news:
            chat.insert(llm.AgentConfigUpdate())  # Any change has LiveKit discard a draft reply.

    async def _begin_turn(self) -> None:
        await self.conversation.begin_turn()
        if self.is_realtime:
            await self._refresh()

    # What the model is given

    async def _show(self) -> View:
        view = self.conversation.view()
        await self._agent.show(self._prompts.of(view))
        if results := self._history.take_results():
            await self._agent.add_to_history(results)
        return view

    async def _refresh(self) -> None:
        """Show the view between replies. A realtime model and a draft reply do not ask for it."""
        try:
            if not (self._takeover.task or self.hung_up.done()):
                await self._show()
        except Exception as error:
            if self.is_realtime:  # Otherwise the next reply meets the error, and apologises.
                self.conversation.report(error)

    async def reply(
        self, chat: llm.ChatContext, tools: list[llm.Tool], how: agents.ModelSettings
    ) -> AsyncIterator[Piece]:
        """One reply of a model that is not realtime."""
        speech, view = private.current_speech(), None
        is_aside = how.tool_choice == "none"  # A hold message or a last word, with no tools.
        calls: list[llm.FunctionToolCall] = []
        try:
            if is_aside:
                view, tools[:] = await self._show(), []
            elif view := await self._view_for(speech, chat):
                tools[:] = self._agent.offer(speech, self._prompts.tools(view.tools), tools)
            else:
                return
            chat = self._calls.completed(chat, self._agent.chat_ctx)
            if not is_aside:
                self._history.note_request()
            step = self.conversation.model_step(partial(self._early_context, speech))
            step.may_start = False
            if not speech.scheduled:
                self.conversation.timings.start_draft()
            asking = self._agent.ask(chat, tools, how, calls, step)
            pieces: AsyncGenerator[Piece, None] = asking
            if not is_aside and any(tool.filler or tool.read_only for tool in view.tools):
                pieces = starting_early(step, asking, partial(self._may_start, speech, chat))
            async with aclosing(pieces):
                async for piece in pieces:
                    yield piece
        except Exception as cause:
            error = model_error(view.model, cause.__cause__ or cause) if view else cause
            await private.until_scheduled(speech)
            if self.conversation.excuses(error):
                return
            if speech in self._own_speeches:
                self.conversation.report(error)
            else:
                self.conversation.apologise(error, self._settings.apology)
            return
        if calls and not is_aside:
            self._calls.pass_on(calls, tools)
            yield llm.ChatChunk(id="calls", delta=llm.ChoiceDelta(tool_calls=calls))

    async def _view_for(self, speech: SpeechHandle, chat: llm.ChatContext) -> View | None:
        """What the model is to be given, or None if this reply is to stay empty."""
        if not speech.scheduled:
            if view := self._view_for_draft():
                return view
            await private.until_scheduled(speech)
        if speech.num_steps == 1:
            self._turns.hear_last(chat)
            if self._batches and not self._takeover.task:
                self._turns.then(self.conversation.catch_up())
            # LiveKit records the calls of an interrupted speech when that is over.
            if cut_off := [over for each, over in self._speeches.items() if each.interrupted]:
                await asyncio.wait(cut_off)
        await self._takeover.wait_short_of_hooks(self._turns.latest)
        if self._takeover.defer_answer() or self.hung_up.done():
            return None
        return await self._show()

    def _view_for_draft(self) -> View | None:
        """The view that the turn would begin with, if that is known without beginning it."""
        if self._work or self._batches or self.live.reply_instructions or self.live.ending:
            return None
        if self.conversation.background.has_news:
            return None
        view = self.conversation.view()
        if self._agent.shown != self._prompts.of(view):
            return None
        return view._replace(tools=view.enabled)  # The last turn's limits end with it.

    async def _may_start(self, speech: SpeechHandle, chat: llm.ChatContext) -> bool:
        """Wait until a reply is no draft, and core has begun its turn."""
        await private.until_on_air(speech)
        if speech.num_steps == 1:
            self._turns.hear_last(chat)
        await self._takeover.wait_short_of_hooks(self._turns.latest)
        return not (speech.interrupted or self._takeover.task or self.hung_up.done())

    def _early_context(self, speech: SpeechHandle, call: FunctionCall) -> dict[str, Any]:
        sent = llm.FunctionCall(call_id=call.id, name=call.name, arguments=str(call.arguments))
        native = RunContext(session=self.session, speech_handle=speech, function_call=sent)
        return {"native": native, "speech": NativeSpeech(native, self), "media": self._turns.media}

    def _after_speech(self, speech: SpeechHandle) -> None:
        super()._after_speech(speech)
        if speech.scheduled and not (self.playing() or self._batches or self._takeover.task):
            self.conversation.timings.finish_earlier_turn()
        if isinstance(error := speech.exception(), llm.RealtimeError):
            self.conversation.report(model_error(None, error))
        elif isinstance(error, agents.APIError) and speech.scheduled:  # An `AgentTask`'s reply.
            self.conversation.apologise(model_error(None, error), self._settings.apology)
        if speech.scheduled and self.live.reply_instructions and not self._batches:
            self.spawn(self._settle())  # A greeting's instructions are for that one reply.

    # The model's calls

    async def run_call(self, context: RunContext[Any]) -> llm.ToolResult:
        """Run a call that LiveKit has dispatched."""
        speech, call = NativeSpeech(context, self), self._calls.as_sent(context.function_call)
        step = (speech.handle, speech.handle.num_steps)
        await self._takeover.wait_short_of_hooks(heard := self._turns.latest)
        # A realtime model does not wait for hooks, such as an `on_start` that checks the caller.
        refusal = None if heard.done() else unavailable(call.name)
        running = self.conversation.call(
            call, native=context, speech=speech, media=self._turns.media, refusal=refusal
        )
        running.add_done_callback(partial(self._after_call, speech))
        self._watcher.note_tool(running)
        if step not in self._batches:
            self._batches[step] = [], asyncio.create_task(self._finish_batch(step, speech))
        batch, finishing = self._batches[step]
        batch.append(running)
        # The calls of a batch answer together, so that their results keep the model's order.
        # An interruption ends the wait, or LiveKit would hold up the caller's next turn.
        await speech.handle.wait_if_not_interrupted([finishing])
        # The result is filled in later, but that would not reach a server or a deferred reply.
        if self.is_realtime or self._calls.is_recorded(call.id):
            await self.unless_hung_up(finishing)
        return self._calls.answer(call.id, running, reply=not self._takeover.task)

    async def _finish_batch(self, step: object, speech: NativeSpeech) -> None:
        try:
            await speech.until_played()  # By now even a realtime model has sent every call.
            outcomes = [await asyncio.shield(each) for each in self._batches[step][0]]
            await self.live.until_played()
            if speech.interrupted:
                return await self._refresh()
            await self._takeover.wait_short_of_hooks(self.spawn(self._settle()))
            if any(each.handoff is not None for each in outcomes):
                self._takeover.extend_run()
            elif any(each.reply for each in outcomes):
                self._takeover.defer_answer()
        finally:
            del self._batches[step]

    async def _settle(self) -> None:
        if not self._takeover.task:
            settled = await self.conversation.settle()
            if self.is_realtime or not settled.reply:
                await self._refresh()

    # Handoffs

    def _after_call(self, speech: NativeSpeech, running: asyncio.Future[Outcome]) -> None:
        # Returned from the tool, a native agent would be dropped by an interruption.
        if not running.cancelled() and running.result().handoff is not None:
            self._takeover.begin(self._hand_off(speech))

    async def _hand_off(self, speech: NativeSpeech) -> bool:
        await self._takeover.until_idle()
        interrupted = speech.interrupted
        is_undisturbed = not (interrupted or self._takeover.owes_answer or self.hung_up.done())
        if is_undisturbed and await self.conversation.settle() is Settled.FAREWELL:
            await self.track(farewell := self.session.generate_reply(tool_choice="none"))
            interrupted = farewell.interrupted
        await self.conversation.catch_up()
        return not interrupted or self.is_realtime  # LiveKit may have dropped its own reply.

    async def _after_takeover(self, speaks: bool) -> None:
        await self._refresh()
        if speaks:
            self._agent.entered.result().run(self.session.generate_reply)

    # Core's actions

    @property
    def can_add_result(self) -> bool:
        return self.can("speak_up")

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case HandOff():
                return self._swap()
            case AddResult(call, outcome):
                self._history.add_result(call, outcome)
            case SpeakUp(instructions):
                return self.spawn(self._watcher.speak_up(instructions, self._refresh))
            case Say() | GenerateReply() if self.hung_up.done():
                return None
            case Say() | GenerateReply() if not self._agent.entered.done():
                return self._perform_after_swap(action)
        return super().perform(action)

    async def _perform_after_swap(self, action: Action) -> None:
        await self.unless_hung_up(self._agent.entered)
        if playing := self.perform(action):
            await playing

    async def _swap(self) -> None:
        await self._takeover.until_idle()
        if self.hung_up.done():
            return
        limit = limit_at_handoff(self.conversation, self.session.history)
        try:
            self._agent = self._prompts.native_agent(self.conversation, self)
        except Exception as error:  # The last native agent can go on in its place.
            self.conversation.report(error)
            await self._agent.set_history(limited(self.session.history, limit))
        else:
            await self._agent.take_over(self, limit)
