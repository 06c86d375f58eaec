"""Connections are checked with ElevenLabs' own verifier."""

from elevenlabs.speech_engine import verify_speech_engine_jwt
from starlette.requests import HTTPConnection

from toolspan_relay.connection import BadFrame, Connection
from toolspan_relay.elevenlabs.call import ElevenLabsCall
from toolspan_relay.server import RelayServer

AUTHORIZATION = "X-Elevenlabs-Speech-Engine-Authorization"


class ElevenLabsServer(RelayServer):
    socket_path = "/ws"
    call_type = ElevenLabsCall

    def verify(self, request: HTTPConnection, body: bytes) -> None:
        if AUTHORIZATION not in request.headers:
            raise ValueError(f"It has no {AUTHORIZATION} header.")
        verify_speech_engine_jwt(request.headers[AUTHORIZATION], self.settings.secret)

    async def find_key(self, connection: Connection) -> str:
        while (frame := await connection.read()).get("type") == "ping":
            connection.post({"type": "pong"})
        match frame:
            case {"type": "init", "conversation_id": str(conversation_id)} if conversation_id:
                return conversation_id
        raise BadFrame("The first frame must be init, with a conversation_id.")
