"""The agent's speech as Smallest's events, in the order that it was spoken."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from smallestai.atoms.crew.events import SDKAgentSpeakEvent, SDKEvent

from toolspan.adapter import LiveSession
from toolspan.adapter.helpers import Pronouncer

_Response = asyncio.Queue[str | SDKEvent | None]  # None ends it.


class Voice:
    """Streams the model's words while the platform waits for a response.

    Exact text, and whatever is said between responses, goes whole as `agent.speak`.
    """

    def __init__(self, send: Callable[[SDKEvent], Awaitable[None]], pronouncer: Pronouncer) -> None:
        self._send = send
        self._pronouncer = pronouncer
        self._response: _Response | None = None
        self._sending: set[asyncio.Future[Any]] = set()
        self._unspoken: list[str] = []
        self._gap = ""
        self._last_event: SDKEvent | None = None

    @property
    def is_streaming(self) -> bool:
        """Whether the platform is waiting for a response."""
        return self._response is not None

    def speak(self, text: str, final: bool) -> None:
        """Take a piece of an utterance, its end, or a whole one."""
        if final and text:
            self.post(SDKAgentSpeakEvent(text=self._pronouncer.rewrite(text)))
            return
        piece = self._pronouncer.feed(text, final)
        if piece and self._response and not self._unspoken:
            self._response.put_nowait(self._gap + piece)
            self._gap = ""
        elif piece:
            self._unspoken.append(piece)
        if final and self._unspoken:
            self.post(SDKAgentSpeakEvent(text="".join(self._unspoken)))
            self._unspoken = []
        elif final:
            self._gap = " "  # The utterances of one response reach the platform as one text.

    def finish_with(self, event: SDKEvent) -> None:
        """Hang up or transfer, but only after the response, or its goodbye could be cut off."""
        if self._response:
            self._last_event = event
            self._close(self._response)
        else:
            self.post(event)

    async def response(self, turn: asyncio.Future[None]) -> AsyncIterator[str]:
        """The chunks of a turn that is about to start."""
        self._gap = ""
        response: _Response = asyncio.Queue()
        self._response = response
        turn.add_done_callback(lambda _: self._close(response))
        while (piece := await response.get()) is not None:
            if isinstance(piece, str):
                yield piece
            else:
                await self._send(piece)

    async def flush(self) -> None:
        """Send whatever is waiting. Call it outside a response."""
        if self._last_event:
            self.post(self._last_event)
            self._last_event = None
        if self._sending:
            await asyncio.wait(self._sending)

    def _close(self, response: _Response) -> None:
        response.put_nowait(None)
        if self._response is response:
            self._response = None

    def post(self, event: SDKEvent) -> None:
        """Send an event after what has been said so far."""
        if self._response:
            self._response.put_nowait(event)
        else:
            LiveSession.watch(asyncio.ensure_future(self._send(event)), self._sending)
