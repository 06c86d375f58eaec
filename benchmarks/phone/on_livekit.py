"""The desk on LiveKit, from the caller's last word to the first audio. Speech costs no time."""

import asyncio
import contextlib
import time

from livekit import agents
from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, stt, tts
from livekit.agents.testing import fake_job_context
from livekit.agents.voice import io
from livekit.plugins import openai

from phone import desk

ENDPOINTING = 0.5
RATE = 8000


class Transcript(stt.RecognizeStream):
    async def _run(self):
        kind = stt.SpeechEventType
        while True:
            words = [stt.SpeechData("en", await self._stt.lines.get(), confidence=1)]
            self._event_ch.send_nowait(stt.SpeechEvent(kind.START_OF_SPEECH))
            for each in (kind.PREFLIGHT_TRANSCRIPT, kind.FINAL_TRANSCRIPT):
                self._event_ch.send_nowait(stt.SpeechEvent(each, alternatives=words))
            self._event_ch.send_nowait(stt.SpeechEvent(kind.END_OF_SPEECH))


class Ears(stt.STT):
    def __init__(self):
        super().__init__(capabilities=stt.STTCapabilities(streaming=True, interim_results=False))
        self.lines = asyncio.Queue()

    async def _recognize_impl(self, *args, **options):
        raise NotImplementedError

    def stream(self, *, conn_options=DEFAULT_API_CONNECT_OPTIONS, **options):
        return Transcript(stt=self, conn_options=conn_options)


class Utterance(tts.ChunkedStream):
    async def _run(self, emitter):
        emitter.initialize(request_id="r", sample_rate=RATE, num_channels=1, mime_type="audio/pcm")
        emitter.push(b"\0\0" * (RATE // 10))


class Voice(tts.TTS):
    def __init__(self, heard):
        whole_sentences = tts.TTSCapabilities(streaming=False)
        super().__init__(capabilities=whole_sentences, sample_rate=RATE, num_channels=1)
        self.heard = heard

    def synthesize(self, text, *, conn_options=DEFAULT_API_CONNECT_OPTIONS):
        self.heard.text += text
        return Utterance(tts=self, input_text=text, conn_options=conn_options)


class Speaker(io.AudioOutput):
    def __init__(self, heard):
        plain = io.AudioOutputCapabilities(pause=False)
        super().__init__(label="speaker", capabilities=plain, sample_rate=RATE)
        self.heard, self.seconds = heard, 0.0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self.seconds:
            self.heard.add("")
            self.on_playback_started(created_at=time.time())
        self.seconds += frame.duration

    def flush(self):
        super().flush()
        self.clear_buffer()

    def clear_buffer(self):
        seconds, self.seconds = self.seconds, 0.0
        if seconds:
            self.on_playback_finished(playback_position=seconds, interrupted=False)


def devices(heard):
    turns = {"turn_detection": "stt", "endpointing": {"min_delay": ENDPOINTING}}
    return {"stt": Ears(), "tts": Voice(heard), "vad": None, "turn_handling": turns}


class Billing(agents.Agent):
    def __init__(self, chat_ctx):
        tools = [agents.function_tool(desk.find_order)]
        super().__init__(instructions=desk.BILLING, tools=tools, chat_ctx=chat_ctx)

    async def on_enter(self):
        self.session.generate_reply(instructions=desk.GREETING)


class Front(agents.Agent):
    def __init__(self):
        tools = list(map(agents.function_tool, desk.SHARED_TOOLS))
        super().__init__(instructions=desk.FRONT, tools=tools)

    async def on_enter(self):
        self.session.generate_reply(instructions=desk.GREETING)

    @agents.function_tool
    async def track_parcel(self, order: str, postcode: str, surname: str) -> str:
        """Ask the carrier where a parcel is."""
        self.session.say(desk.FILLER)
        return await desk.track_parcel(order, postcode, surname)

    @agents.function_tool
    async def to_billing(self):
        """Pass the caller to billing."""
        return Billing(self.chat_ctx.copy(exclude_instructions=True))


@contextlib.asynccontextmanager
async def plain(model, heard):
    async with openai.LLM(model=model.name, base_url=model.url, api_key=model.key) as llm:
        session = agents.AgentSession(llm=llm, **devices(heard))
        session.output.audio = Speaker(heard)
        await session.start(Front(), record=False)
        try:
            await heard.until_answered()
            yield session.stt.lines.put
        finally:
            await session.aclose()


@contextlib.asynccontextmanager
async def toolspan(model, heard):
    server = desk.app.build("livekit", model=model, **devices(heard))
    with fake_job_context() as job:
        await server.jobs.run(job)
        session = job.primary_session
        session.output.audio = Speaker(heard)
        try:
            await heard.until_answered()
            yield session.stt.lines.put
        finally:
            await session.runtime.close()
