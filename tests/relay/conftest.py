"""Each platform's frames, written from its documentation and apart from the chat's stand-ins."""

import asyncio
import contextlib
import json
import time
from xml.etree import ElementTree

import httpx
import pytest

from toolspan.adapter.model import tls_context
from toolspan_relay import toolspan_backends

BACKENDS = {each.name: each for each in toolspan_backends()}
SECRET = "0123456789abcdef"


class Platform:
    """One call. `transcript` holds pairs of role and text."""

    def __init__(self, address, call_id="call-1", secret=SECRET):
        self.address, self.call_id, self.secret = address, call_id, secret
        self.transcript, self.frames, self.turn, self.sockets = [], [], 0, []

    async def open(self, path, headers, **options):
        from websockets.asyncio.client import connect

        url = f"ws://{self.address}{path}"
        self.socket = await connect(url, additional_headers=headers, proxy=None, **options)
        self.sockets.append(self.socket)

    async def dial(self):
        await self.connect()
        await self.introduce()
        return self

    async def send(self, **frame):
        await self.socket.send(json.dumps(frame))

    async def read(self):
        self.frames.append(json.loads(await asyncio.wait_for(self.socket.recv(), 20)))
        return self.frames[-1]

    async def reply(self):
        """The text for the newest request, up to its end."""
        text, is_last = "", False
        while not is_last:
            piece, is_last = self.speech_in(await self.read()) or ("", False)
            text += piece
        return text.strip()

    async def say(self, text):
        self.turn += 1
        self.transcript.append(("user", text))
        await self.ask()

    async def talk(self, text):
        await self.say(text)
        self.transcript.append(("agent", reply := await self.reply()))
        return reply

    async def hear_only(self, text):
        self.transcript[-1] = ("agent", text)

    def lines(self):
        return [{"role": role, "content": text} for role, text in self.transcript if text]

    def drop(self):
        self.socket.transport.abort()

    async def closure(self):
        await asyncio.wait_for(self.socket.wait_closed(), 20)
        return self.socket.close_code, self.socket.close_reason


class Twilio(Platform):
    secret_name, url = "auth_token", None
    incomplete = {"type": "prompt", "voicePrompt": 5}

    def signature(self, url, form):
        from twilio.request_validator import RequestValidator

        return {"X-Twilio-Signature": RequestValidator(self.secret).compute_signature(url, form)}

    async def post(self, url, **form):
        headers, local = self.signature(url, form), httpx.URL(url).raw_path.decode()
        async with httpx.AsyncClient(verify=tls_context(), trust_env=False) as http:
            return await http.post(f"http://{self.address}{local}", data=form, headers=headers)

    async def twiml(self, url, **form):
        return ElementTree.fromstring((await self.post(url, **form)).raise_for_status().content)

    async def connect(self, **options):
        url = self.url or f"ws://{self.address}/relay/{self.call_id}"
        await self.open(httpx.URL(url).path, self.signature(url, {}), **options)

    async def introduce(self):
        await self.send(type="setup", callSid=self.call_id, **{"from": "+15550100"})

    async def ask(self):
        await self.send(type="prompt", voicePrompt=self.transcript[-1][1], lang="en-US", last=True)

    async def hear_only(self, text):
        await self.send(type="interrupt", utteranceUntilInterrupt=text, durationUntilInterruptMs=9)

    async def ping(self):
        await asyncio.wait_for(await self.socket.ping(), 20)

    def speech_in(self, frame):
        return frame["type"] == "text" and (frame["token"], frame["last"])


class Retell(Platform):
    secret_name = "token"
    incomplete = {"interaction_type": "response_required", "transcript": []}

    async def connect(self, **options):
        await self.open(f"/llm/{self.secret}/{self.call_id}", {}, **options)

    async def introduce(self):
        call = {"call_type": "phone_call", "direction": "inbound", "from_number": "+15550100"}
        await self.send(interaction_type="call_details", call=call)

    async def ask(self, kind="response_required"):
        await self.send(interaction_type=kind, response_id=self.turn, transcript=self.lines())

    async def ping(self):
        await self.send(interaction_type="ping_pong", timestamp=7)
        while await self.read() != {"response_type": "ping_pong", "timestamp": 7}:
            pass

    def speech_in(self, frame):
        is_current = frame.get("response_id") == self.turn
        return is_current and (frame["content"], frame["content_complete"])


class ElevenLabs(Platform):
    secret_name, age = "api_key", 0
    incomplete = {"type": "user_transcript", "event_id": 9, "user_transcript": [{"role": "user"}]}

    async def connect(self, **options):
        from toolspan_relay.elevenlabs.standin import signed_token

        token = signed_token(self.secret, time.time() - self.age)
        await self.open("/ws", {"X-Elevenlabs-Speech-Engine-Authorization": token}, **options)

    async def introduce(self):
        await self.send(type="init", conversation_id=self.call_id)

    async def ask(self):
        await self.send(type="user_transcript", event_id=self.turn, user_transcript=self.lines())

    async def ping(self):
        await self.send(type="ping")
        while await self.read() != {"type": "pong"}:
            pass

    def speech_in(self, frame):
        return frame.get("event_id") == self.turn and (frame["content"], frame["is_final"])


class Vendor:
    """One backend, with servers and calls that end with the test."""

    def __init__(self, name, model, stack):
        self.name, self.backend, self.model, self.stack = name, BACKENDS[name], model, stack
        self.kind = {"twilio": Twilio, "elevenlabs": ElevenLabs, "retell": Retell}[name]
        self.credentials = {self.kind.secret_name: SECRET}
        self.platforms, self.servers = [], []

    async def serve(self, app, *steps, **settings):
        from toolspan_relay.chat_server import listening

        self.model.add(*steps)
        settings = {**self.credentials, **settings}
        self.server = app.build(self.backend, model=self.model.model, **settings)
        self.servers.append(self.server)
        self.address = await self.stack.enter_async_context(listening(self.server))

    def platform(self, *arguments, **options):
        self.platforms.append(self.kind(self.address, *arguments, **options))
        return self.platforms[-1]

    async def call(self, app, *steps, **settings):
        await self.serve(app, *steps, **settings)
        return await self.platform().dial()

    def history(self):
        """The lines and results that the model last got, less the padding that providers need."""
        messages = [each for each in self.model.last.messages if each["role"] != "system"]
        lines = [line for each in messages for line in (each["content"] or "").splitlines()]
        return [each for each in lines if each and not each.startswith(("(Noted", "(The caller"))]


@pytest.fixture(params=BACKENDS)
async def vendor(request, scripted_model, monkeypatch):
    if not BACKENDS[request.param].installed:
        pytest.skip(f"{request.param} is not installed")
    for name in ("TWILIO_AUTH_TOKEN", "ELEVENLABS_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    async with contextlib.AsyncExitStack() as stack:
        yield (made := Vendor(request.param, scripted_model, stack))
        for platform in made.platforms:
            for socket in platform.sockets:
                await socket.close()
        for call in [call for server in made.servers for call in server.calls.values()]:
            call.stop_waiting()
            await call.finished.wait()
