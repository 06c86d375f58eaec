"""Core's tool loop, with Smallest's model client, registry and events."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Sequence
from typing import TYPE_CHECKING

from smallestai.atoms.crew.events import (
    ConversationType,
    SDKAgentEndCallEvent,
    SDKAgentTransferConversationEvent,
    TransferOption,
)

from toolspan import Media, Outcome
from toolspan.adapter import Ended, FunctionCall, Plan, Speech, ToolLoop, View
from toolspan.adapter.model import ChatMessage
from toolspan.adapter.schema import ToolList
from toolspan_smallest import CAPABILITIES
from toolspan_smallest.model import Models
from toolspan_smallest.settings import SmallestSettings
from toolspan_smallest.tools import Registry

if TYPE_CHECKING:
    from toolspan_smallest.node import AgentNode

_PHONE_CALLS = (ConversationType.TELEPHONY_INBOUND, ConversationType.TELEPHONY_OUTBOUND)


class CrewLoop(ToolLoop):
    """One call. A handoff changes its prompt and registry, since two nodes would both answer."""

    capabilities = CAPABILITIES
    settings: SmallestSettings

    def __init__(self, plan: Plan, settings: SmallestSettings, node: AgentNode) -> None:
        super().__init__(plan, settings)
        self._node = node
        self._models = Models(settings, plan.model)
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
        return self._models.stream(view, messages, tools)

    async def execute(self, call: FunctionCall, speech: Speech, media: Sequence[Media]) -> Outcome:
        def start() -> Awaitable[Outcome]:
            return self.conversation.call(call, native=self._node, speech=speech)

        return await (
            self.registry.run(call, start) if call.name in self.registry.tools else start()
        )

    def speak(self, text: str, final: bool) -> None:
        self._node.voice.speak(text, final)

    async def hang_up(self, how: Ended) -> None:
        self._node.voice.finish_with(
            SDKAgentEndCallEvent()
            if how.transferred_to is None
            else SDKAgentTransferConversationEvent(
                transfer_call_number=how.transferred_to,
                transfer_options=TransferOption(),
                on_hold_music=self.settings.on_hold_music,
            )
        )

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            await self._models.aclose()
