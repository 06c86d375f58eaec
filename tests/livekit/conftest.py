"""Calls with timed audio, through the worker's real entrypoint. Only the devices are made up."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import pytest

RATE = 8000
SECONDS_PER_CHARACTER = 0.004


@pytest.fixture(scope="session")
def devices():
    """`Voice` (a TTS), `Speaker` (an audio output) and `Ears` (an STT that a test types into)."""
    pytest.importorskip("livekit.agents")
    from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, stt, tts
    from livekit.agents.voice import io

    class Utterance(tts.ChunkedStream):
        async def _run(self, emitter):
            emitter.initialize(
                request_id="utterance", sample_rate=RATE, num_channels=1, mime_type="audio/pcm"
            )
            emitter.push(b"\0\0" * round(RATE * SECONDS_PER_CHARACTER * len(self.input_text)))

    class Voice(tts.TTS):
        def __init__(self):
            plain = tts.TTSCapabilities(streaming=False)
            super().__init__(capabilities=plain, sample_rate=RATE, num_channels=1)
            self.spoken = []

        def synthesize(self, text, *, conn_options=DEFAULT_API_CONNECT_OPTIONS):
            self.spoken.append(text.strip())
            return Utterance(tts=self, input_text=text, conn_options=conn_options)

    class Speaker(io.AudioOutput):
        """Takes as long as the audio lasts, and for as long as `flowing` is cleared."""

        def __init__(self):
            plain = io.AudioOutputCapabilities(pause=False)
            super().__init__(label="speaker", capabilities=plain, sample_rate=RATE)
            self.flowing = asyncio.Event()
            self.flowing.set()
            self.started = 0
            self.endings = []
            self._seconds = self._playing = None

        async def capture_frame(self, frame):
            await super().capture_frame(frame)
            if self._seconds is None:
                self._seconds = 0.0
                self.started += 1
                self.on_playback_started(created_at=time.time())
            self._seconds += frame.duration

        def flush(self):
            super().flush()
            if self._seconds is not None and self._playing is None:
                self._playing = asyncio.create_task(self._play())

        def clear_buffer(self):
            if self._playing:
                self._playing.cancel()
            if self._seconds is not None:
                self._finish("cut")

        async def _play(self):
            await asyncio.sleep(self._seconds)
            await self.flowing.wait()
            self._finish("played")

        def _finish(self, ending):
            seconds, self._seconds, self._playing = self._seconds, None, None
            self.endings.append(ending)
            self.on_playback_finished(playback_position=seconds, interrupted=ending == "cut")

    class Transcript(stt.RecognizeStream):
        async def _run(self):
            kind = stt.SpeechEventType
            while True:
                words = [stt.SpeechData("en", await self._stt.heard.get(), confidence=1)]
                self._event_ch.send_nowait(stt.SpeechEvent(kind.START_OF_SPEECH))
                self._event_ch.send_nowait(
                    stt.SpeechEvent(kind.FINAL_TRANSCRIPT, alternatives=words)
                )
                self._event_ch.send_nowait(stt.SpeechEvent(kind.END_OF_SPEECH))

    class Ears(stt.STT):
        def __init__(self):
            live = stt.STTCapabilities(streaming=True, interim_results=False)
            super().__init__(capabilities=live)
            self.heard = asyncio.Queue()

        async def _recognize_impl(self, *args, **options):
            raise NotImplementedError

        def stream(self, *, conn_options=DEFAULT_API_CONNECT_OPTIONS, **options):
            return Transcript(stt=self, conn_options=conn_options)

    return SimpleNamespace(Voice=Voice, Speaker=Speaker, Ears=Ears)


@pytest.fixture
def eventually():
    """Awaits a condition."""

    async def wait(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.005)

    return wait


@pytest.fixture
def dial(devices, scripted_model):
    """`async with dial(app) as call`: a job of the app's server, which hears and speaks."""
    from livekit.agents.testing import fake_job_context

    @contextlib.asynccontextmanager
    async def place(app, session_options=(), **settings):
        voice, ears, speaker = devices.Voice(), devices.Ears(), devices.Speaker()
        server = app.build(
            "livekit",
            model=scripted_model.model,
            stt=ears,
            tts=voice,
            turn_handling={
                "turn_detection": "stt",
                "endpointing": {"min_delay": 0},
                "interruption": {"resume_false_interruption": False},
            },
            session_options={
                "vad": None,
                "aec_warmup_duration": None,
                "session_close_transcript_timeout": 0,
            }
            | dict(session_options),
            **settings,
        )
        with fake_job_context() as job:
            await server.jobs.run(job)
            session = job.primary_session
            session.output.audio = speaker
            await session.runtime.until_quiet()
            try:
                yield SimpleNamespace(
                    session=session,
                    voice=voice,
                    speaker=speaker,
                    speak=ears.heard.put_nowait,
                    quiet=session.runtime.until_quiet,
                )
            finally:
                speaker.flowing.set()
                await session.runtime.close()
        assert not scripted_model.faults

    return place
