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
                text = await self._stt.heard.get()
                words = [stt.SpeechData("en", text.removesuffix("..."), confidence=1)]
                self._event_ch.send_nowait(stt.SpeechEvent(kind.START_OF_SPEECH))
                if text.endswith("..."):  # A draft, while the caller may still go on.
                    draft = stt.SpeechEvent(kind.PREFLIGHT_TRANSCRIPT, alternatives=words)
                    self._event_ch.send_nowait(draft)
                    continue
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
def realtime(scripted_model):
    """Makes a realtime model whose server holds the prompt, and answers from the script."""
    from livekit.agents import NOT_GIVEN, llm
    from livekit.plugins import openai

    scripted_model.strict = False  # A realtime server takes its items in any order.

    async def each_of(items):
        for item in items:
            yield item

    def with_open_calls(items):
        """A realtime model sees a call that has no result yet. The chat format would drop it."""
        answered = {item.call_id for item in items if item.type == "function_call_output"}
        for item in items:
            yield item
            if item.type == "function_call" and item.call_id not in answered:
                yield llm.FunctionCallOutput(call_id=item.call_id, output="(open)", is_error=False)

    class Connection(llm.RealtimeSession):
        chat_ctx = tools = None

        def __init__(self, model):
            super().__init__(model)
            self.instructions, self.chat_ctx, self.tools = (
                "",
                llm.ChatContext(),
                llm.ToolContext([]),
            )
            self._client = openai.LLM(base_url=scripted_model.url, api_key="key")

        async def update_instructions(self, instructions):
            self.instructions = instructions

        async def update_chat_ctx(self, chat_ctx):
            self.chat_ctx = chat_ctx.copy()

        async def update_tools(self, tools):
            self.tools = llm.ToolContext(tools)

        def generate_reply(self, *, instructions=NOT_GIVEN, tool_choice=NOT_GIVEN, tools=NOT_GIVEN):
            tools = self.tools.flatten() if tools is NOT_GIVEN else tools
            asking = self._generate(instructions, [] if tool_choice == "none" else tools, True)
            return asyncio.create_task(asking)

        async def hear(self, text):
            """The caller speaks and the server answers. Gives what delivers the transcript."""
            self.emit("input_speech_started", llm.InputSpeechStartedEvent())
            self.emit("input_speech_stopped", llm.InputSpeechStoppedEvent(True))
            line = self.chat_ctx.add_message(role="user", content=text)
            self.emit("generation_created", await self._generate("", self.tools.flatten(), False))
            transcript = llm.InputTranscriptionCompleted(line.id, text, is_final=True)
            return lambda: self.emit("input_audio_transcription_completed", transcript)

        async def _generate(self, instructions, tools, user_initiated):
            prompt = "\n".join(filter(None, [self.instructions, instructions]))
            system = [llm.ChatMessage(role="system", content=[prompt])] if prompt else []
            chat = llm.ChatContext([*system, *with_open_calls(self.chat_ctx.items)])
            reply = await self._client.chat(chat_ctx=chat, tools=tools).collect()
            messages, modalities = [], asyncio.Future()
            modalities.set_result(["text"])
            if reply.text:
                said = self.chat_ctx.add_message(role="assistant", content=reply.text)
                text, audio = each_of([reply.text]), each_of([])
                messages.append(llm.MessageGeneration(said.id, text, audio, modalities))
            calls = [
                llm.FunctionCall(call_id=each.call_id, name=each.name, arguments=each.arguments)
                for each in reply.tool_calls
            ]
            self.chat_ctx.items.extend(calls)
            return llm.GenerationCreatedEvent(each_of(messages), each_of(calls), user_initiated)

        async def aclose(self):
            await self._client.aclose()

        def _ignore(self, *args, **options):
            pass

        update_options = push_audio = push_video = commit_audio = clear_audio = _ignore
        interrupt = truncate = _ignore

    class Realtime(llm.RealtimeModel):
        def __init__(self, **capabilities):
            able = ("turn_detection", "user_transcription", "manual_function_calls")
            able += ("mutable_chat_context", "mutable_instructions", "mutable_tools")
            unable = ("message_truncation", "auto_tool_reply_generation", "audio_output")
            given = dict.fromkeys(able, True) | dict.fromkeys(unable, False) | capabilities
            given["per_response_tool_choice"] = True
            super().__init__(capabilities=llm.RealtimeCapabilities(**given))

        def session(self, **options):
            self.connection = Connection(self)
            return self.connection

        async def aclose(self):
            pass

    return Realtime


def _turn_handling():
    return {
        "turn_detection": "stt",
        "endpointing": {"min_delay": 0},
        "interruption": {"resume_false_interruption": False},
    }


_QUICK = {"vad": None, "aec_warmup_duration": None, "session_close_transcript_timeout": 0}


@pytest.fixture
def dial(devices, scripted_model):
    """`async with dial(app) as call`: a job of the app's server, which hears and speaks."""
    from livekit.agents.testing import fake_job_context

    @contextlib.asynccontextmanager
    async def place(app, session_options=(), **settings):
        voice, ears, speaker = devices.Voice(), devices.Ears(), devices.Speaker()
        audio = {"stt": ears, "tts": voice, "turn_handling": _turn_handling()}
        model = {} if "llm" in settings else {"model": scripted_model.model}
        options = _QUICK | dict(session_options)
        server = app.build("livekit", session_options=options, **model | audio | settings)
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


@pytest.fixture(params=["plain", "toolspan"])
def either(request, dial, devices, scripted_model):
    """`async with either(*tools) as call`: once LiveKit's own agent, and once an app."""
    from livekit import agents
    from livekit.plugins import openai

    from toolspan import Agent, App

    @contextlib.asynccontextmanager
    async def plain(*tools, session_options=(), **settings):
        voice, ears = devices.Voice(), devices.Ears()
        async with openai.LLM(base_url=scripted_model.url, api_key="key") as model:
            parts = {"llm": model, "stt": ears, "tts": voice, "turn_handling": _turn_handling()}
            session = agents.AgentSession(**parts | _QUICK | dict(session_options) | settings)
            session.output.audio = devices.Speaker()
            native = [agents.function_tool(tool) for tool in tools]
            await session.start(agents.Agent(instructions="Help.", tools=native), record=False)
            try:
                yield SimpleNamespace(session=session, voice=voice, speak=ears.heard.put_nowait)
            finally:
                await session.aclose()
        assert not scripted_model.faults

    def with_toolspan(*tools, **settings):
        return dial(App(Agent("Help.", tools=tools)), **settings)

    return plain if request.param == "plain" else with_toolspan
