"""Which of LiveKit's events is a finished line of the caller's, and so begins a turn."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from livekit import agents
from livekit.agents import llm

from toolspan import Media
from toolspan_livekit.agent import NativeAgent
from toolspan_livekit.host import SessionHost
from toolspan_livekit.media import media_of


class CallerTurns:
    """Calls `begin` once for each turn, and awaits what that gives after all earlier work.

    A realtime model's transcript can come after its reply. If that began a turn, spoken
    confirmation would take the caller's request for their yes. So there the reply begins the turn.
    """

    def __init__(
        self, host: SessionHost, starting: asyncio.Task[Any], begin: Callable[[], Awaitable[None]]
    ) -> None:
        self.latest = starting
        """Core's work on the latest line."""
        self.media: Sequence[Media] = ()
        self._host, self._begin = host, begin
        self._heard: set[str] = set()
        self._has_spoken = self._expects_tool_reply = False
        host.listen("conversation_item_added", self._on_item)
        host.listen("user_state_changed", self._on_user_state)

    def hear(self, line: llm.ChatMessage | None = None) -> None:
        """Begin a turn, unless this line already has. What an `AgentTask` is told is its own."""
        if line:
            if line.id in self._heard:
                return
            self._heard.add(line.id)
        if isinstance(self._host.session.current_agent, NativeAgent):
            self.media, self._has_spoken = media_of(line), False
            self.enqueue(self._begin())

    def hear_last(self, chat: llm.ChatContext) -> None:
        """The same, for the line that a request answers."""
        lines = (i for i in reversed(chat.items) if i.type == "message" and i.role == "user")
        if line := next(lines, None):
            self.hear(line)

    def enqueue(self, work: Awaitable[None]) -> None:
        """Do this once core is done with the lines so far."""

        async def in_order(earlier: asyncio.Task[Any]) -> None:
            if not earlier.done():
                await asyncio.wait([earlier])
            await work

        self.latest = self._host.spawn(in_order(self.latest))

    def _on_item(self, event: agents.ConversationItemAddedEvent) -> None:
        if isinstance(line := event.item, llm.ChatMessage) and line.role == "user":
            if line.transcript_confidence is not None and self._host.is_realtime:
                self._heard.add(line.id)
            self.hear(line)

    def _on_user_state(self, event: agents.UserStateChangedEvent) -> None:
        self._has_spoken |= event.new_state == "speaking"

    def note_results(self) -> None:
        """Some models announce each reply as speech of the caller's, even a reply to a result."""
        if isinstance(model := self._host.model, llm.RealtimeModel):
            self._expects_tool_reply = model.capabilities.auto_tool_reply_generation

    def note_unasked_reply(self) -> None:
        """A realtime model has decided to speak."""
        if self._has_spoken and not self._expects_tool_reply:
            self.hear()
        self._has_spoken = self._expects_tool_reply = False
