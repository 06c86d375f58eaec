"""Speech Engine's frames, through ElevenLabs' own session class."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from functools import partial

from elevenlabs.speech_engine import SpeechEngineSession

from toolspan.adapter import Caller, Message, Plan
from toolspan_relay import ELEVENLABS
from toolspan_relay.caller import caller_from
from toolspan_relay.connection import BadFrame, Connection
from toolspan_relay.settings import RelaySettings
from toolspan_relay.transcript import TranscriptCall, read_transcript

log = logging.getLogger("toolspan")

_Pieces = asyncio.Queue[str | None]  # None ends a response.


class _CheckedSocket:
    """The connection as the session reads it. Alone, the session takes any frame in any order."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._newest_id = 0
        self.transcript: list[Message] = []
        self.error: Exception | None = None
        """What stopped the reading, which the session keeps to itself."""

    async def recv(self) -> str:
        try:
            return await self._read()
        except Exception as error:
            self.error = error
            raise

    async def _read(self) -> str:
        while (frame := await self._connection.read()).get("type") == "user_transcript":
            transcript = read_transcript(frame.get("user_transcript"))
            event_id = frame.get("event_id")
            if not isinstance(event_id, int | None):
                raise BadFrame("An event_id must be a whole number.")
            if event_id is None or event_id >= self._newest_id:
                self.transcript, self._newest_id = transcript, event_id or 0
                return json.dumps(frame | {"user_transcript": []})  # It need not be read twice.
        return json.dumps(frame)

    async def send(self, data: str) -> None:
        self._connection.post(data)

    async def close(self) -> None:
        self._connection.close()


class ElevenLabsCall(TranscriptCall):
    """One conversation. The agent can speak only in answer to the caller."""

    capabilities = ELEVENLABS

    def __init__(
        self, plan: Plan, settings: RelaySettings, key: str, connection: Connection
    ) -> None:
        super().__init__(plan, settings, key, connection)
        self._response: _Pieces | None = None

    async def listen(self, connection: Connection) -> None:
        await self.begin(self._caller(connection))
        socket = _CheckedSocket(connection)
        session = SpeechEngineSession(socket)
        session.on("user_transcript", lambda _: self._respond_on(session, socket))
        session.on("error", partial(log.error, "Conversation %r: ElevenLabs says %r", self.key))
        await session.run()
        if socket.error:
            raise socket.error

    def _caller(self, connection: Connection) -> Caller:
        """`init` says nothing of the caller, but a Speech Engine can be set to send headers."""
        headers = connection.socket.headers
        try:
            metadata = json.loads(headers.get("x-metadata", "").encode("latin-1") or "{}")
        except (ValueError, RecursionError):
            metadata = None
        if not isinstance(metadata, dict):
            raise BadFrame("The X-Metadata header must be a JSON object.")
        return caller_from(self.key, headers.get("x-caller"), metadata)

    async def greet(self) -> None:
        """What `on_enter` says or asks for waits for the first answer."""
        await self.conversation.start()

    async def _respond_on(self, session: SpeechEngineSession, socket: _CheckedSocket) -> None:
        """The session cancels this at the next transcript, so the turn runs in its own task."""
        response = self._response = _Pieces()
        try:
            self.take_request(socket.transcript)
            await session.send_response(_until_none(response))
        finally:
            if self._response is response:
                self._response = None

    def switch_to(self, connection: Connection) -> None:
        self.connection.outbox.clear()  # A new session answers only once it is asked again.
        self._response = None
        super().switch_to(connection)

    @property
    def can_speak(self) -> bool:
        return self._response is not None

    def send_piece(self, text: str, interruptible: bool = True) -> None:
        if self._response:
            self._response.put_nowait(text)

    def finish_reply(self) -> None:
        if self._response:
            self._response.put_nowait(None)
            self._response = None
        if self.ended:  # No frame hangs up, and closing at once could cut the goodbye off.
            seconds = 0 if self.plan.text_chat else self.playout.seconds_left
            asyncio.get_running_loop().call_later(seconds, self.connection.close)


async def _until_none(pieces: _Pieces) -> AsyncIterator[str]:
    while (piece := await pieces.get()) is not None:
        yield piece
