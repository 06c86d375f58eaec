"""Connections are checked with ElevenLabs' own verifier."""

from functools import partial
from typing import ClassVar

from elevenlabs.speech_engine import verify_speech_engine_jwt
from pydantic import Field, SecretStr
from starlette.requests import HTTPConnection

from toolspan_relay.elevenlabs.call import ElevenLabsCall
from toolspan_relay.line import BadFrame, Line
from toolspan_relay.server import RelayServer
from toolspan_relay.settings import RelaySettings, secret_in

AUTHORIZATION = "X-Elevenlabs-Speech-Engine-Authorization"


class ElevenLabsSettings(RelaySettings):
    """The `[backends.elevenlabs]` table."""

    secret_name: ClassVar[str] = "api_key"

    api_key: SecretStr | None = Field(
        default_factory=partial(secret_in, "ELEVENLABS_API_KEY"), min_length=1
    )
    """The key that the Speech Engine was made with."""


class ElevenLabsServer(RelayServer):
    socket_path = "/ws"
    call_type = ElevenLabsCall

    def verify(self, connection: HTTPConnection, body: bytes) -> None:
        if AUTHORIZATION not in connection.headers:
            raise ValueError(f"It has no {AUTHORIZATION} header.")
        verify_speech_engine_jwt(connection.headers[AUTHORIZATION], self.settings.secret)

    async def find_key(self, line: Line) -> str:
        while (frame := await line.read()).get("type") == "ping":
            line.post({"type": "pong"})
        match frame:
            case {"type": "init", "conversation_id": str(conversation_id)} if conversation_id:
                return conversation_id
        raise BadFrame("The first frame must be init, with a conversation_id.")
