"""The one output node of a call. It turns the platform's events into turns."""

from collections.abc import AsyncIterator
from typing import Any

from smallestai.atoms.crew import CrewSession, OutputCrewNode
from smallestai.atoms.crew.events import (
    CallerContext,
    SDKEvent,
    SDKSystemControlInterruptEvent,
    SDKSystemLLMRequestEvent,
    SDKSystemUserJoinedEvent,
)

from toolspan.adapter import Caller, Plan
from toolspan.adapter.model import assistant_message
from toolspan_smallest.loop import CrewLoop
from toolspan_smallest.settings import SmallestSettings
from toolspan_smallest.transcript import Transcript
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
        self.voice = Voice(self.send_event)
        self.loop = CrewLoop(plan, settings, self)
        self._transcript = Transcript()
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

    async def stop(self) -> None:
        """The caller has gone. The SDK would wait for the turn, model requests and all."""
        await super().stop()  # type: ignore[no-untyped-call]
        for turn in self.loop.turns:
            turn.cancel()

    async def queue_event(self, event: SDKEvent) -> None:
        self._requests_queued += isinstance(event, SDKSystemLLMRequestEvent)
        await super().queue_event(event)

    async def on_event(self, event: SDKEvent) -> None:
        if isinstance(event, SDKSystemControlInterruptEvent):
            # It skips the queue, so this runs while a response is still open.
            if self.loop.speech is None or self.loop.speech.interrupt():
                self._requests_overtaken = self._requests_queued
            return
        if isinstance(event, SDKSystemUserJoinedEvent):
            await self.loop.start_turn(self.loop.greet)
        await self.voice.flush()

    def generate_response(self) -> AsyncIterator[str]:  # type: ignore[override, misc]
        self._requests_taken += 1
        return self.voice.response(self.loop.start_turn(self._answer))

    async def _answer(self) -> None:
        for role, text in self._transcript.news(self.context.messages, self.loop.messages):
            if role == "user":
                await self.loop.hear(text)
            else:
                self.loop.messages.append(assistant_message(text))
        if self._requests_taken > self._requests_overtaken:
            await self.loop.answer()
