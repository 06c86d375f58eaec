"""Plays the platform for `chat`: its WebSocket events, straight into the built ASGI app."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

from pydantic_core import from_json
from smallestai.atoms.crew import events
from smallestai.atoms.crew.session import EventCodec

from toolspan import Media, ToolspanError
from toolspan.adapter import Caller, Conversation, Emit, Ended, Failed, Spoke
from toolspan_smallest.loop import CrewLoop
from toolspan_smallest.server import CrewApp

_CODEC = EventCodec()


class SmallestDriver:
    """One WebSocket connection. The app echoes each event once it has dealt with it."""

    loop: CrewLoop

    def __init__(self, built: CrewApp, emit: Emit) -> None:
        self._emit = emit
        self._outgoing: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._outgoing.put_nowait({"type": "websocket.connect"})
        self._awaited: list[tuple[str, asyncio.Future[None]]] = []
        self._streaming = False
        token = built.settings.token
        bearer = f"Bearer {token.get_secret_value()}" if token else ""
        headers = [(b"authorization", bearer.encode())]
        scope = {"type": "websocket", "path": "/ws", "query_string": b"", "headers": headers}
        self._server = asyncio.create_task(built.app(scope, self._outgoing.get, self._receive))

    @property
    def conversation(self) -> Conversation:
        return self.loop.conversation

    async def send(self, text: str, media: Sequence[Media]) -> None:
        self._post(events.SDKAgentTranscriptUpdateEvent(role="user", content=text))
        await self.exchange(events.SDKSystemLLMRequestEvent())

    async def wait(self) -> None:
        await self.loop.wait()
        # A harmless event, sent so that its echo shows that all speech has arrived.
        await self.exchange(events.SDKSystemUserStoppedSpeakingEvent())

    async def interrupt(self) -> None:
        await self.exchange(events.SDKSystemControlInterruptEvent())

    async def exchange(self, event: events.SDKEvent, answer: str | None = None) -> None:
        """Send an event, and wait for its echo or for an answer of that type."""
        answered = asyncio.get_running_loop().create_future()
        self._awaited.append((answer or event.type, answered))
        self._post(event)
        await asyncio.wait([answered, self._server], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            self._server.result()
            raise ToolspanError("The Smallest app closed the connection.")

    async def hang_up(self) -> None:
        """Disconnect, and wait until the app has finished with the call."""
        self._outgoing.put_nowait({"type": "websocket.disconnect", "code": 1000})
        await self._server

    def _post(self, event: events.SDKEvent) -> None:
        self._outgoing.put_nowait({"type": "websocket.receive", "bytes": _CODEC.encode(event)})

    async def _receive(self, message: Mapping[str, Any]) -> None:
        if message["type"] != "websocket.send":
            return
        event = _CODEC.decode(from_json(message["bytes"]))
        match event:
            case events.SDKAgentLLMResponseChunkEvent(text=text):
                self._emit(Spoke(text if self._streaming else text.lstrip(), final=False))
                self._streaming = True
            case events.SDKAgentLLMResponseEndEvent():
                self._end_utterance()
            case events.SDKAgentSpeakEvent(text=text):
                self._end_utterance()
                self._emit(Spoke(text))
            case events.SDKAgentEndCallEvent():
                self._emit(Ended())
            case events.SDKAgentTransferConversationEvent(transfer_call_number=number):
                briefing = event.transfer_options.private_handoff_option
                self._emit(Ended(number, briefing.prompt if briefing else ""))
            case events.SDKAgentErrorEvent(message=cause):
                self._emit(Failed(ToolspanError(cause)))
            case _:
                if waiting := next((each for each in self._awaited if each[0] == event.type), None):
                    self._awaited.remove(waiting)
                    waiting[1].set_result(None)

    def _end_utterance(self) -> None:
        if self._streaming:
            self._streaming = False
            self._emit(Spoke(""))


@asynccontextmanager
async def call_in(built: CrewApp, caller: Caller, emit: Emit) -> AsyncIterator[SmallestDriver]:
    """Connect as a phone call if the caller has a number, or else as a chat."""
    party = {"call_id": caller.id, "user_number": caller.number, "user_id": caller.user_id}
    kinds = events.ConversationType
    context = events.SessionContext(
        initial_variables=dict(caller.metadata),
        conversation_type=kinds.TELEPHONY_INBOUND if caller.number else kinds.CHAT,
        caller=events.CallerContext(**party),
    )
    driver = SmallestDriver(built, emit)
    try:
        init = events.SDKSystemInitEvent(version="1.0.0", session_context=context)
        await driver.exchange(init, events.EventType.AGENT_READY)
        loops = (node.loop for node in built.nodes)
        driver.loop = next(each for each in loops if each.conversation.session.id == caller.id)
        await driver.exchange(events.SDKSystemUserJoinedEvent())
        yield driver
    finally:
        await driver.hang_up()
