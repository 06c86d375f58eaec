"""The node that takes the platform's events for one call."""

from collections.abc import AsyncIterator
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

from toolspan.adapter import Caller, Plan
from toolspan.adapter.helpers import Playout, Pronouncer
from toolspan_smallest.loop import CrewLoop
from toolspan_smallest.settings import SmallestSettings
from toolspan_smallest.transcript import Transcript
from toolspan_smallest.unheard import Unheard
from toolspan_smallest.voice import Voice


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
        # Each LLM request has a number. One at or below `_last_interrupted_request` joins the
        # history, but gets no answer.
        self._requests_queued = self._requests_taken = self._last_interrupted_request = 0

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
                self.playout.stop()  # The caller has spoken, so reset the estimate of playout.
        await super().queue_event(event)

    async def on_event(self, event: SDKEvent) -> None:
        if isinstance(event, SDKSystemControlInterruptEvent):
            # It skips the queue, so this runs while a response is still open.
            if self.loop.speech is None or self.loop.speech.interrupt():
                self._last_interrupted_request = self._requests_queued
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
        if self._requests_taken > self._last_interrupted_request:
            await self.loop.answer()
