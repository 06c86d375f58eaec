"""One call: the node that takes the platform's events, and core's loop behind it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Sequence
from functools import partial
from typing import Any

from smallestai.atoms.crew import CrewSession, OutputCrewNode
from smallestai.atoms.crew.events import (
    CallerContext,
    ConversationType,
    SDKEvent,
    SDKSystemControlInterruptEvent,
    SDKSystemLLMRequestEvent,
    SDKSystemUserJoinedEvent,
    SDKSystemUserStartedSpeakingEvent,
    SDKSystemUserStoppedSpeakingEvent,
)

from toolspan import Media, Outcome
from toolspan.adapter import Caller, Ended, FunctionCall, Plan, Speech, ToolLoop, View
from toolspan.adapter.actions import Action, Native
from toolspan.adapter.helpers import Playout, Pronouncer
from toolspan.adapter.model import ChatMessage
from toolspan.adapter.schema import ToolList
from toolspan_smallest import CAPABILITIES
from toolspan_smallest.actions import NATIVE_ACTIONS, ending_event
from toolspan_smallest.model import ask_native
from toolspan_smallest.settings import SmallestSettings
from toolspan_smallest.tools import Registry
from toolspan_smallest.transcript import Transcript
from toolspan_smallest.unheard import Unheard
from toolspan_smallest.voice import Voice

_PHONE_CALLS = (ConversationType.TELEPHONY_INBOUND, ConversationType.TELEPHONY_OUTBOUND)

_Reply = AsyncGenerator[str | FunctionCall, None]


async def _whole(reply: _Reply) -> _Reply:
    """For words that are sent whole. If the caller cuts in first, none of them count as said."""
    for piece in [each async for each in reply]:
        yield piece


class CrewLoop(ToolLoop):
    """One call. A handoff changes its prompt and registry, since two nodes would both answer."""

    capabilities = CAPABILITIES
    native_actions = NATIVE_ACTIONS
    repairs_requests = True
    settings: SmallestSettings

    def __init__(self, plan: Plan, settings: SmallestSettings, node: AgentNode) -> None:
        super().__init__(plan, settings)
        self._node = node
        self._registered = ToolList()
        self.registry = Registry(self._registered, settings.tool_schema)

    @property
    def native_context(self) -> AgentNode:
        return self._node

    def can(self, feature: str) -> bool:
        context = self._node.session.session_context
        has_line = context is not None and context.conversation_type in _PHONE_CALLS
        return super().can(feature) and (has_line or feature not in ("transfer", "warm_transfer"))

    def stream(self, view: View, messages: list[ChatMessage]) -> _Reply:
        reply = self._ask_model(view, messages)
        return reply if self._node.voice.is_streaming else _whole(reply)

    def _ask_model(self, view: View, messages: list[ChatMessage]) -> _Reply:
        if view.tools and view.tools is not self._registered:
            self._registered = view.tools
            self.registry = Registry(view.tools, self.settings.tool_schema)
        tools = self.registry.get_schemas() if view.tools else []
        # An agent's own choice beats the app's, and a native client beats a `Model`.
        is_apps = view.model is self.plan.model
        if native := view.options.get("model") or (is_apps and self.settings.model):
            return ask_native(native, messages, tools, self.settings.model_timeout)
        return self.model_client.stream(view.model or self.plan.require_model(), messages, tools)

    async def execute(self, call: FunctionCall, speech: Speech, media: Sequence[Media]) -> Outcome:
        def start() -> Awaitable[Outcome]:
            return self.conversation.call(call, native=self._node, speech=speech)

        return await (
            self.registry.run(call, start) if call.name in self.registry.tools else start()
        )

    def speak(self, text: str, final: bool) -> None:
        self._node.send_speech(text, final)

    def perform(self, action: Action) -> Awaitable[object] | None:
        if isinstance(action, Native):
            self._node.voice.post(action.action)
        return super().perform(action)

    async def hang_up(self, how: Ended) -> None:
        self._node.voice.finish_with(ending_event(how, self.settings))


class AgentNode(OutputCrewNode):
    """Tools reach it as `ctx.native`.

    Attributes:
        session: Smallest's `CrewSession`.
    """

    def __init__(self, plan: Plan, settings: SmallestSettings, session: CrewSession) -> None:
        # The SDK's own way to interrupt cancels tools and throws away queued transcripts.
        super().__init__("toolspan", is_interruptible=False)
        self.session = session
        context = session.session_context
        is_typed = (
            plan.text_chat or not context or context.conversation_type is ConversationType.CHAT
        )
        pronouncer = Pronouncer({} if is_typed else plan.app_spec.pronounce)
        self.voice = Voice(self.send_event, pronouncer)
        self.loop = CrewLoop(plan, settings, self)
        self._transcript = Transcript(pronouncer)
        self._unheard = Unheard(pronouncer, has_audio=not is_typed)
        # Requests are numbered as they arrive. An interruption overtakes all so far.
        self._requests_queued = self._requests_taken = self._requests_overtaken = 0

    @property
    def userdata(self) -> Any:
        """The call's userdata."""
        return self.loop.conversation.session.userdata

    async def open(self) -> None:
        """Open the conversation with whoever the handshake names."""
        party, variables = self.session.caller or CallerContext(), self.session.initial_variables
        user_id = getattr(party, "user_id", None) or variables.get("user_id")
        call_id = party.call_id or self.session.session_id
        await self.loop.open(
            Caller(call_id, None if user_id is None else str(user_id), party.user_number, variables)
        )
        self.playout = Playout(partial(self.loop.conversation.silence.set_busy, "audio"))

    def send_speech(self, text: str, final: bool) -> None:
        """Send a piece of the agent's speech. `final` closes the utterance."""
        self.playout.add(text)
        self._unheard.add_speech(text)
        self._transcript.add_speech(text, final)
        self.voice.speak(text, final)

    async def stop(self) -> None:
        """The caller has gone. The SDK would wait for the turn, model requests and all."""
        await super().stop()  # type: ignore[no-untyped-call]
        for turn in self.loop.turns:
            turn.cancel()
        self.loop.conversation.silence.set_busy("hang-up", True)  # No report may start now.
        self.playout.stop()

    async def queue_event(self, event: SDKEvent) -> None:
        match event:  # Now, because the queue stands still while a response is open.
            case SDKSystemUserStartedSpeakingEvent():
                self.loop.set_caller_speaking(True)
            case SDKSystemUserStoppedSpeakingEvent():
                self.loop.set_caller_speaking(False)
            case SDKSystemLLMRequestEvent():
                self._requests_queued += 1
                self.loop.give_way()
                self.playout.stop()  # Or the guess's error would grow with each turn.
        await super().queue_event(event)

    async def on_event(self, event: SDKEvent) -> None:
        if isinstance(event, SDKSystemControlInterruptEvent):
            # It skips the queue, so this runs while a response is still open.
            if self.loop.speech is None or self.loop.speech.interrupt():
                self._requests_overtaken = self._requests_queued
                self.playout.stop()
                self._unheard.interrupt()
            return
        if isinstance(event, SDKSystemUserJoinedEvent):
            await self.loop.start_turn(self.loop.greet)
        await self.voice.flush()

    def generate_response(self) -> AsyncIterator[str]:  # type: ignore[override, misc]
        self._requests_taken += 1
        return self.voice.response(self.loop.start_turn(self._answer))

    async def _answer(self) -> None:
        news = self._transcript.news(self.context.messages)
        self._unheard.cut(self.loop.conversation.history, news.played)
        for role, text in news.lines:
            if role == "user":
                await self.loop.hear(text)
            else:
                self.loop.conversation.history.add_assistant(text)
        if self._requests_taken > self._requests_overtaken:
            await self.loop.answer()
