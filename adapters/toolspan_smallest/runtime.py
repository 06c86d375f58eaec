"""One call: the node that takes the platform's events, and core's loop behind it."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Sequence
from typing import Any

from smallestai.atoms.crew import CrewSession, OutputCrewNode
from smallestai.atoms.crew.events import (
    CallerContext,
    ConversationType,
    SDKAgentEndCallEvent,
    SDKAgentTransferConversationEvent,
    SDKEvent,
    SDKSystemControlInterruptEvent,
    SDKSystemLLMRequestEvent,
    SDKSystemUserJoinedEvent,
    TransferOption,
    TransferOptionType,
)

from toolspan import Media, Outcome
from toolspan.adapter import Caller, Ended, FunctionCall, Plan, Speech, ToolLoop, View
from toolspan.adapter.model import ChatMessage
from toolspan.adapter.schema import ToolList
from toolspan_smallest import CAPABILITIES
from toolspan_smallest.model import ask_native
from toolspan_smallest.settings import SmallestSettings
from toolspan_smallest.tools import Registry
from toolspan_smallest.transcript import Transcript
from toolspan_smallest.voice import Voice

_PHONE_CALLS = (ConversationType.TELEPHONY_INBOUND, ConversationType.TELEPHONY_OUTBOUND)


class CrewLoop(ToolLoop):
    """One call. A handoff changes its prompt and registry, since two nodes would both answer."""

    capabilities = CAPABILITIES
    repairs_requests = True
    settings: SmallestSettings

    def __init__(self, plan: Plan, settings: SmallestSettings, node: AgentNode) -> None:
        super().__init__(plan, settings)
        self._node = node
        self._registered = ToolList()
        self.registry = Registry(self._registered, settings.tool_schema)

    def can(self, feature: str) -> bool:
        context = self._node.session.session_context
        has_line = context is not None and context.conversation_type in _PHONE_CALLS
        return super().can(feature) and (has_line or feature != "transfer")

    def stream(
        self, view: View, messages: list[ChatMessage]
    ) -> AsyncGenerator[str | FunctionCall, None]:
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
        self._node.voice.speak(text, final)

    async def hang_up(self, how: Ended) -> None:
        # Smallest plays hold music only in a warm transfer.
        is_warm = self.settings.on_hold_music not in (None, "none")
        kind = TransferOptionType.WARM_TRANSFER if is_warm else TransferOptionType.COLD_TRANSFER
        self._node.voice.finish_with(
            SDKAgentEndCallEvent()
            if how.transferred_to is None
            else SDKAgentTransferConversationEvent(
                transfer_call_number=how.transferred_to,
                transfer_options=TransferOption(type=kind),
                on_hold_music=self.settings.on_hold_music,
            )
        )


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
                self.loop.conversation.history.add_assistant(text)
        if self._requests_taken > self._requests_overtaken:
            await self.loop.answer()
