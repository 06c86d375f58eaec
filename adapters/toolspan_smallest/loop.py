"""Core's loop for one call, with Smallest's registry and model clients."""

from collections.abc import AsyncGenerator, Awaitable, Sequence
from functools import partial
from typing import Protocol

from smallestai.atoms.crew import CrewSession
from smallestai.atoms.crew.events import ConversationType

from toolspan import Media, Outcome
from toolspan.adapter import Ended, FunctionCall, Plan, Speech, ToolLoop, View
from toolspan.adapter.actions import Action, Native
from toolspan.adapter.model import ChatMessage
from toolspan.adapter.schema import ToolList
from toolspan_smallest import CAPABILITIES
from toolspan_smallest.actions import NATIVE_ACTIONS, ending_event
from toolspan_smallest.model import ask_native
from toolspan_smallest.registry import Registry
from toolspan_smallest.settings import SmallestSettings
from toolspan_smallest.voice import Voice

_PHONE_CALLS = (ConversationType.TELEPHONY_INBOUND, ConversationType.TELEPHONY_OUTBOUND)

_Reply = AsyncGenerator[str | FunctionCall, None]


async def _buffered(reply: _Reply) -> _Reply:
    """Read the whole reply first, since outside a response its text goes as one event.

    If the caller cuts in before then, none of it counts as said.
    """
    for piece in [each async for each in reply]:
        yield piece


class Node(Protocol):
    """What the loop needs of the node that takes the platform's events."""

    session: CrewSession
    voice: Voice

    def send_speech(self, text: str, final: bool) -> None: ...


class CrewLoop(ToolLoop):
    """One call. A handoff changes its prompt and registry, since two nodes would both answer."""

    capabilities = CAPABILITIES
    native_actions = NATIVE_ACTIONS
    uses_model_client = True
    settings: SmallestSettings

    def __init__(self, plan: Plan, settings: SmallestSettings, node: Node) -> None:
        super().__init__(plan, settings)
        self._node = node
        self._registered = ToolList()
        self.registry = Registry(self._registered, settings.tool_schema)

    @property
    def native_context(self) -> Node:
        return self._node

    def can(self, feature: str) -> bool:
        context = self._node.session.session_context
        has_line = context is not None and context.conversation_type in _PHONE_CALLS
        return super().can(feature) and (has_line or feature not in ("transfer", "warm_transfer"))

    def stream(self, view: View, messages: list[ChatMessage]) -> _Reply:
        reply = self._ask_model(view, messages)
        return reply if self._node.voice.is_streaming else _buffered(reply)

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
        start = partial(super().execute, call, speech, media)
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
