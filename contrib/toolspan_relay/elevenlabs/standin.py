"""ElevenLabs' side of a call. Like ElevenLabs, it drops what is sent for an earlier event."""

import base64
import hashlib
import hmac
import json
import time

from toolspan.adapter import Ended
from toolspan_relay.connection import NORMAL, Frame
from toolspan_relay.elevenlabs.server import AUTHORIZATION
from toolspan_relay.standin import StandIn


def signed_token(api_key: str, issued: float) -> str:
    """The JWT that ElevenLabs sends. Its package has the verifier, but no signer."""
    claims = {
        "iss": "https://api.elevenlabs.io/convai/speech-engine",
        "sub": "convai_speech_engine_upstream",
        "iat": int(issued),
        "exp": int(issued) + 60,
    }
    signed = ".".join(_encoded(json.dumps(each).encode()) for each in ({"alg": "HS256"}, claims))
    key = hashlib.sha256(api_key.encode()).digest()
    return f"{signed}.{_encoded(hmac.digest(key, signed.encode(), 'sha256'))}"


def _encoded(part: bytes) -> str:
    return base64.urlsafe_b64encode(part).decode().rstrip("=")


class ElevenLabsStandIn(StandIn):
    _event_id = 0

    async def dial(self) -> None:
        headers = {
            AUTHORIZATION: signed_token(self.server.settings.secret, time.time()),
            "X-Caller": self.caller.number or "",
            "X-Metadata": json.dumps(self.variables),
        }
        await self.connect("/ws", headers)
        await self.post({"type": "init", "conversation_id": self.caller.id})

    async def say(self, text: str) -> None:
        self._event_id += 1
        self.is_waiting = True
        event = {"event_id": self._event_id, "user_transcript": self.transcript}
        await self.post({"type": "user_transcript", **event})

    async def talk_over(self) -> None:
        """Only a newer transcript interrupts, so this sends one whose last line has no words."""
        if self.is_waiting:
            self.transcript.append({"role": "user", "content": ""})
            await self.say("")

    async def receive(self, frame: Frame) -> None:
        if frame["type"] == "agent_response" and frame["event_id"] == self._event_id:
            self.is_waiting = not frame["is_final"]
            self.play(frame["content"], frame["is_final"])

    async def on_close(self) -> None:
        if self.socket.close_code == NORMAL and self.socket.protocol.close_rcvd_then_sent:
            self.emit(Ended())
        await super().on_close()
