"""The driver behind `chat`: the stand-in, wired to the built agent's own ASGI app."""

from collections.abc import Awaitable, Sequence

import httpx

from toolspan import Media
from toolspan.adapter import Caller, Conversation, Emit
from toolspan_signalwire.agent import ToolspanAgent
from toolspan_signalwire.standin import StandIn


class SignalWireDriver:
    """Plays a chat through the stand-in, and opens `conversation` from storage after each turn."""

    conversation: Conversation

    def __init__(self, agent: ToolspanAgent, caller: Caller, emit: Emit) -> None:
        self._agent, self._call_id = agent, caller.id
        self._has_waited = False
        self._call = StandIn(
            httpx.AsyncClient(transport=httpx.ASGITransport(agent.get_app())),
            agent.plan.require_model(),
            caller,
            emit,
            getattr(agent, "signing_key", None),
            agent.settings.chat_batches == "one_by_one",
        )

    async def dial(self) -> None:
        user, password = self._agent.get_basic_auth_credentials()[:2]
        url = httpx.URL(f"http://localhost{self._agent.route}/", username=user, password=password)
        await self._play(self._call.dial(str(url)))

    async def send(self, text: str, media: Sequence[Media]) -> None:
        self._has_waited = False
        await self._play(self._call.send(text))

    async def wait(self) -> None:
        """Wait for the background tools if any are running, or else play a silent caller."""
        is_waiting = self.conversation.background.is_pending and not self._has_waited
        self._has_waited = True
        await self._play(self._agent.router.until_finished() if is_waiting else self._call.wait())

    async def hang_up(self) -> None:
        await self._play(self._call.hang_up())

    async def _play(self, playing: Awaitable[None]) -> None:
        try:
            await playing
        finally:
            router, data = self._agent.router, self._call.global_data
            self.conversation = (await router.peek(self._call_id, data)).conversation
