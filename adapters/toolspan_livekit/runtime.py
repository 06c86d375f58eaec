"""One conversation on a native session. LiveKit runs the loop, and this tells core of each step."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from livekit import agents
from livekit.agents import llm
from livekit.agents.voice import SpeechHandle

from toolspan import ToolCall
from toolspan.adapter import Caller, Plan, Settled, model_error
from toolspan.adapter.actions import Action, AddResult, GenerateReply, HandOff, Say, SpeakUp
from toolspan_livekit import private
from toolspan_livekit.agent import NativeAgent
from toolspan_livekit.batches import Batches
from toolspan_livekit.calls import ToolCalls
from toolspan_livekit.early import Piece
from toolspan_livekit.handoffs import replace_agent
from toolspan_livekit.history import Histories
from toolspan_livekit.models import Models
from toolspan_livekit.parts import Parts
from toolspan_livekit.phone import Phone
from toolspan_livekit.prompts import Prompts
from toolspan_livekit.replies import Replies
from toolspan_livekit.session import NativeSession
from toolspan_livekit.settings import LiveKitSettings
from toolspan_livekit.silence import SilenceWatcher
from toolspan_livekit.takeover import Takeover
from toolspan_livekit.turns import CallerTurns


async def _allow_agent_tasks(ctx: Any, call: ToolCall, next: Callable[..., Awaitable[Any]]) -> Any:
    """Register core's task for the tool with LiveKit, so that the tool may await an `AgentTask`."""
    private.adopt_task(ctx.native)
    return await next(ctx, call)


class Runtime(Parts):
    """Joins core's conversation to an `AgentSession`."""

    middleware = (_allow_agent_tasks,)

    def __init__(self, plan: Plan, settings: LiveKitSettings, phone: Phone) -> None:
        self._plan = plan
        self._models, self.apology = Models(plan, settings), settings.apology
        super().__init__(NativeSession(self, plan, settings, self._models.default()), phone)
        self.pronounce = plan.app_spec.pronounce
        self.prompts = Prompts(plan, settings, self._models)
        self.takeover = Takeover(self, self._after_takeover)
        self.batches = Batches(self)
        self._replies = Replies(self, self.batches)
        self._closing: asyncio.Task[None] | None = None

    async def start(self, caller: Caller, **options: Any) -> None:
        """Open the conversation and start the session. The greeting follows."""
        self.conversation = await self._plan.open(caller, self)
        self.live, self.calls = self.conversation.session, ToolCalls(self.conversation)
        self.histories = Histories(self, self.conversation, self.calls)
        self.watcher = SilenceWatcher(self, self.conversation, self.takeover)
        self.agent = self.prompts.native_agent(self.conversation, self)
        self.takeover.begin(starting := self.spawn(self._start()))
        self.watcher.note_activity()
        self.turns = CallerTurns(self, starting, self._begin_turn)
        self.listen("speech_created", self._on_speech)
        self.listen("function_tools_executed", self._on_results)
        self.listen("close", self._on_close)
        await self.session.start(self.agent, **options)

    async def _start(self) -> bool:
        await self.unless_hung_up(self.agent.entered)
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
        if hasattr(self, "conversation"):  # Opening it may have failed.
            await self.conversation.close("error" if has_failed else None)
        await self._models.aclose()

    def note_hang_up(self) -> None:
        super().note_hang_up()
        for batch in self.batches.running.values():  # The tools go on, but LiveKit need not wait.
            batch.finishing.cancel()

    # LiveKit's events

    def _on_speech(self, event: agents.SpeechCreatedEvent) -> None:
        self.track(event.speech_handle)
        self.agent.note_tools(event.speech_handle)
        if not event.user_initiated:
            self.turns.note_unasked_reply()
        if self.is_realtime and event.source == "generate_reply":
            self.histories.note_request()

    def _after_speech(self, speech: SpeechHandle) -> None:
        super()._after_speech(speech)
        if speech.scheduled and not (self.playing() or self.batches.running or self.takeover.task):
            self.conversation.timings.finish_earlier_turn()
        if isinstance(error := speech.exception(), llm.RealtimeError):
            self.conversation.report(model_error(None, error))
        elif isinstance(error, agents.APIError) and speech.scheduled:  # An `AgentTask`'s reply.
            self.conversation.apologise(model_error(None, error), self.apology)
        if speech.scheduled and self.live.reply_instructions and not self.batches.running:
            self.spawn(self.batches.settle())  # A greeting's instructions are for that one reply.

    def _on_results(self, event: agents.FunctionToolsExecutedEvent) -> None:
        self.calls.record(event)
        self.turns.note_results()
        if self.is_realtime and event.has_tool_reply:
            self.histories.note_request()

    def on_enter(self) -> None:
        self.takeover.extend_run()

    def on_exit(self, agent: NativeAgent) -> None:
        if self.session.current_agent is agent:  # With no handoff, the session is closing.
            self.note_hang_up()

    def on_user_turn_completed(self, chat: llm.ChatContext) -> None:
        if self.is_realtime:  # LiveKit adds no message for this turn.
            self.turns.hear()
        elif self.conversation.background.has_news:
            chat.insert(llm.AgentConfigUpdate())  # Any change has LiveKit discard a draft reply.

    def reply(
        self, chat: llm.ChatContext, tools: list[llm.Tool], model_settings: agents.ModelSettings
    ) -> AsyncIterator[Piece]:
        return self._replies.reply(chat, tools, model_settings)

    async def _begin_turn(self) -> None:
        await self.conversation.begin_turn()
        if self.is_realtime:
            await self.refresh()

    async def _after_takeover(self, speaks: bool) -> None:
        await self.refresh()
        if speaks:
            self.agent.entered.result().run(self.session.generate_reply)

    # Core's actions

    @property
    def can_add_result(self) -> bool:
        return self.can("speak_up")

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case HandOff():
                return replace_agent(self, listener=self)
            case AddResult(call, outcome):
                self.histories.add_result(call, outcome)
            case SpeakUp(instructions):
                return self.spawn(self.watcher.speak_up(instructions, self.refresh))
            case Say() | GenerateReply() if self.hung_up.done():
                return None
            case Say() | GenerateReply() if not self.agent.entered.done():
                return self._perform_once_entered(action)
        return super().perform(action)

    async def _perform_once_entered(self, action: Action) -> None:
        await self.unless_hung_up(self.agent.entered)
        if playing := self.perform(action):
            await playing
