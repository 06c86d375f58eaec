"""500 calls at once in one `toolspan serve` process, for Twilio, ElevenLabs and Retell in turn.

The figures are the server's own CPU time, so a busy machine changes them little. They include
uvicorn, the WebSocket library and the model client. A turn is one tool call and two model requests.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

from servers import Replica
from twilio.request_validator import RequestValidator
from websockets.asyncio.client import connect

from toolspan import Agent, App, RunContext
from toolspan.testing import ScriptedModel, Step, call
from toolspan_relay.elevenlabs.server import AUTHORIZATION
from toolspan_relay.elevenlabs.standin import signed_token

CALLS, TURNS, IDLE_FRAMES, WORDS = 500, 3, 20, 20
SECRET = "0123456789abcdef"


async def keep(ctx: RunContext, word: str) -> str:
    ctx.userdata.setdefault("words", []).append(word)
    return " ".join([ctx.session.id, *ctx.userdata["words"]])


async def meter() -> str:
    return str(time.process_time())


app = App(Agent("Help.", tools=[keep, meter]))


def reply(request):
    if request.messages[-1]["role"] != "tool":
        word = request.texts("user")[-1]
        return call("meter") if word.startswith("meter") else call("keep", word=word)
    return Step(deltas=[{"content": request.results[-1] + "."}, *[{"content": " la"}] * WORDS])


class Call:
    def __init__(self, port, name):
        self.address, self.name = f"ws://127.0.0.1:{port}", name
        self.transcript, self.turn, self.frames = [], 0, 0

    async def open(self, path, headers):
        patient = {"open_timeout": None, "ping_interval": None, "proxy": None}
        self.socket = await connect(self.address + path, additional_headers=headers, **patient)

    async def send(self, **frame):
        self.frames += 1
        await self.socket.send(json.dumps(frame))

    async def read(self):
        self.frames += 1
        return json.loads(await self.socket.recv())

    async def say(self, text):
        self.turn += 1
        self.transcript.append({"role": "user", "content": text})
        await self.ask(text)
        heard, is_last = "", False
        while not is_last:
            piece, is_last = self.speech_in(await self.read()) or ("", False)
            heard += piece
        self.transcript.append({"role": "agent", "content": heard})
        return heard.partition(". la")[0]


class Twilio(Call):
    secret_name = "auth_token"

    async def dial(self):
        path = f"/relay/{self.name}"
        signature = RequestValidator(SECRET).compute_signature(self.address + path, {})
        await self.open(path, {"X-Twilio-Signature": signature})
        await self.send(type="setup", callSid=self.name)

    async def ask(self, text):
        await self.send(type="prompt", voicePrompt=text, last=True)

    async def idle(self):
        await self.send(type="info", name="clientSpeaking", value="off")
        await (await self.socket.ping())

    def speech_in(self, frame):
        return frame["token"], frame["last"]


class ElevenLabs(Call):
    secret_name = "api_key"

    async def dial(self):
        await self.open("/ws", {AUTHORIZATION: signed_token(SECRET, time.time())})
        await self.send(type="init", conversation_id=self.name)

    async def ask(self, text):
        await self.send(type="user_transcript", event_id=self.turn, user_transcript=self.transcript)

    async def idle(self):
        await self.send(type="ping")
        await self.socket.recv()

    def speech_in(self, frame):
        return frame["content"], frame["is_final"]


class Retell(Call):
    secret_name = "token"

    async def dial(self):
        await self.open(f"/llm/{SECRET}/{self.name}", {})
        await self.send(interaction_type="call_details", call={})

    async def ask(self, text):
        request = {"response_id": self.turn, "transcript": self.transcript}
        await self.send(interaction_type="response_required", **request)

    async def idle(self):
        await self.send(interaction_type="ping_pong", timestamp=1)
        await self.socket.recv()

    async def update(self):
        """The transcript of five minutes' talk, with the timing of each word."""
        words = [{"word": "word ", "start": 100.25, "end": 100.5}] * 15
        lines = [{"role": "user", "content": "word " * 15, "words": words}] * 50
        await self.send(interaction_type="update_only", transcript=lines)
        await (await self.socket.ping())

    def speech_in(self, frame):
        is_current = frame.get("response_id") == self.turn
        return is_current and (frame["content"], frame["content_complete"])


async def converse(each):
    for _ in range(TURNS):
        heard = await each.say(f"{each.name}-{each.turn}")
    return heard == " ".join([each.name, *(f"{each.name}-{n}" for n in range(TURNS))])


async def load(kind, port):
    calls, probe = [kind(port, f"call{n}") for n in range(CALLS)], kind(port, "probe")
    for each in (probe, *calls):
        await each.dial()

    async def measure(work):
        """What the work gave for each call, the server's milliseconds, and the frames."""
        began, frames = float(await probe.say(f"meter {probe.turn}")), sum(c.frames for c in calls)
        results = await asyncio.gather(*map(work, calls))
        spent = float(await probe.say(f"meter {probe.turn}")) - began
        return results, spent * 1000, sum(each.frames for each in calls) - frames

    async def idle(each):
        for _ in range(IDLE_FRAMES):
            await each.idle()

    own, talking, frames = await measure(converse)
    _, idling, idle_frames = await measure(idle)
    print(
        f"| {kind.__name__} | {sum(own)} of {CALLS} | {idling / idle_frames:.2f} ms "
        f"| {talking / frames:.2f} ms | {talking / CALLS / TURNS:.1f} ms |"
    )
    if kind is Retell:
        _, updating, updates = await measure(Retell.update)
        print(f"Retell's update of a five-minute transcript takes {updating / updates:.2f} ms.")
    await asyncio.gather(*(each.socket.close() for each in (probe, *calls)))
    return all(own)


async def main():
    print("| Backend | Saw only their own state | A ping or event | A frame of a turn | A turn |")
    results = []
    with ScriptedModel(otherwise=reply) as model, tempfile.TemporaryDirectory() as folder:
        variables = {"TOOLSPAN_MODEL__NAME": "scripted", "TOOLSPAN_MODEL__BASE_URL": model.url}
        for kind in (Twilio, ElevenLabs, Retell):
            backend, settings = kind.__name__.lower(), {kind.secret_name: SECRET}
            log = Path(folder, backend)
            with Replica("load_relay:app", backend, settings, log, variables) as server:
                await server.start()
                async with asyncio.timeout(300):
                    results.append(await load(kind, server.port))
    return all(results)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
