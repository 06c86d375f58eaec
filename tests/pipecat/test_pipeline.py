"""The built service between Pipecat's aggregators, a TTS and an output transport."""

import asyncio
import random
from contextlib import asynccontextmanager

import pytest

pytest.importorskip("pipecat")

from loguru import logger
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker, ProcessorUnusablePolicy
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.turns.user_turn_strategies import EagerUserTurnStrategies, ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from toolspan import (
    Agent,
    App,
    DefinitionError,
    Idle,
    RunContext,
    ToolResult,
    export_tools,
    function_tool,
)
from toolspan.adapter import Caller
from toolspan.runtime import silence
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import app_with, eventually


class Voice(TTSService):
    """Gives each sentence 80 ms of audio."""

    def __init__(self):
        settings = TTSSettings(model=None, voice="plain", language=None)
        super().__init__(push_start_frame=True, push_stop_frames=True, settings=settings)
        self.voice, self.voices = "plain", []

    async def process_frame(self, frame, direction):
        if isinstance(frame, frames.TTSUpdateSettingsFrame):
            self.voice = frame.delta.voice
        await super().process_frame(frame, direction)

    async def run_tts(self, text, context_id):
        self.voices.append((self.voice, text.strip()))
        audio = b"\x01\x10" * int(self.sample_rate * 0.08)
        yield frames.TTSAudioRawFrame(audio, self.sample_rate, 1, context_id=context_id)


class Earpiece(BaseOutputTransport):
    """Plays audio until it has played `limit` sentences."""

    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.played, self.limit, self.is_stalled = [], float("inf"), False
        self.messages = []

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        await asyncio.sleep(0.005)
        while len(self.played) >= self.limit:
            self.is_stalled = True
            await asyncio.sleep(0.005)
        return True

    async def send_message(self, frame):
        if frame.message.get("type") == "server-message":
            self.messages.append(frame.message["data"])

    async def write_transport_frame(self, frame):
        if isinstance(frame, frames.TTSTextFrame):
            self.played.append(frame.text.strip())


class Phone:
    def __init__(self, llm, context=None, strategies=ExternalUserTurnStrategies, **options):
        self.llm, self.tts, self.ear = llm, Voice(), Earpiece()
        self.context = context or LLMContext()
        params = LLMUserAggregatorParams(user_turn_strategies=strategies())
        user, assistant = LLMContextAggregatorPair(self.context, user_params=params)
        self.worker = PipelineWorker(
            Pipeline([user, llm, self.tts, self.ear, assistant]), **options
        )

    @asynccontextmanager
    async def on_the_line(self):
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(self.worker)
        self.running = asyncio.create_task(runner.run())
        try:
            await self.worker.flush_pipeline()
            yield self
        finally:
            self.ear.limit = float("inf")
            await self.worker.cancel()
            await self.running

    async def begin(self):
        await self.worker.queue_frame(frames.ProposedUserStartedSpeakingFrame())

    async def finish(self, text):
        await self.worker.queue_frame(frames.TranscriptionFrame(text, "caller", "", finalized=True))
        await self.worker.queue_frame(frames.ProposedUserStoppedSpeakingFrame())

    async def say(self, text):
        await self.begin()
        await self.worker.flush_pipeline()
        await self.finish(text)

    async def hears(self, sentence):
        await eventually(lambda: sentence in self.ear.played)


@pytest.fixture
def ring(scripted_model):
    @asynccontextmanager
    async def ring(app, *steps, caller=None, **options):
        scripted_model.add(*steps)
        service = await app.build("pipecat", model=scripted_model.model)(caller)
        async with Phone(service, **options).on_the_line() as phone:
            yield phone

    yield ring
    assert not scripted_model.faults


async def test_whole_call(ring):
    ended = []

    class Billing(Agent):
        options = {"pipecat": {"voice": "deep"}}

        @function_tool
        def hang_up(self, ctx: RunContext) -> str:
            ctx.session.end()
            return "Say goodbye."

    class Front(Agent):
        def on_enter(self):
            self.session.say("Welcome.")

        @function_tool(filler="One moment.")
        def to_billing(self, ctx: RunContext) -> Billing:
            ctx.userdata["number"] = ctx.session.caller
            return Billing()

    app = App(Front, on_end=lambda ctx: ended.append(ctx.userdata))
    steps = call("to_billing"), "Billing here.", call("hang_up"), "Goodbye."
    async with ring(app, *steps, caller=Caller("call-1", number="+15550100")) as phone:
        await phone.worker.queue_frame(frames.LLMRunFrame())
        await phone.hears("Welcome.")
        await phone.say("My bill?")
        await phone.hears("Billing here.")
        await phone.say("Bye.")
        await phone.running
    assert phone.ear.played == ["Welcome.", "One moment.", "Billing here.", "Goodbye."]
    assert [voice for voice, _ in phone.tts.voices] == ["plain", "plain", "deep", "deep"]
    assert ended == [{"number": "+15550100"}]


async def test_wait_for_playout_waits_for_audio(ring):
    played = []

    async def pay(ctx: RunContext) -> str:
        ctx.session.say("Hold on.")
        await ctx.wait_for_playout()
        played.extend(phone.ear.played)
        return "Paid."

    async with ring(app_with(pay), Step("Paying now.", [call("pay")]), "Done.") as phone:
        await phone.say("Pay.")
        await phone.hears("Done.")
    assert played == ["Paying now.", "Hold on."]


async def test_history_holds_only_what_was_played(ring, scripted_model):
    app = app_with(function_tool(lambda: "Booked.", name="book"))
    steps = Step("Let me see.", [call("book")]), "It is booked. The fee is ten. Pay now.", "Yes?"
    async with ring(app, *steps) as phone:
        phone.ear.limit = 2
        await phone.say("Book it.")
        await eventually(lambda: phone.ear.is_stalled)
        await phone.begin()
        await eventually(lambda: "It is booked." in str(phone.context.messages))
        phone.ear.limit = 9
        await phone.finish("Wait.")
        await phone.hears("Yes?")
    assert phone.ear.played == ["Let me see.", "It is booked.", "Yes?"]
    assert list(filter(None, scripted_model.last.texts("assistant"))) == phone.ear.played[:2]
    assert scripted_model.last.results == ["Booked."]


async def test_disallowed_interruption_lets_the_audio_finish(ring, scripted_model):
    def pay(ctx: RunContext) -> str:
        ctx.disallow_interruptions()
        return "Paid."

    async with ring(app_with(pay), call("pay"), "It is paid. Keep the receipt.", "Yes?") as phone:
        phone.ear.limit = 1
        await phone.say("Pay.")
        await eventually(lambda: phone.ear.is_stalled)
        await phone.begin()
        await phone.finish("Wait.")
        await eventually(lambda: "Wait." in str(phone.context.messages))
        phone.ear.limit = 9
        await phone.hears("Yes?")
    assert phone.ear.played == ["It is paid.", "Keep the receipt.", "Yes?"]


async def test_interrupting_at_any_moment_books_once(ring, scripted_model):
    bookings, moments = [], random.Random(7)
    billing = Agent("Bill.", name="billing")

    async def book() -> Agent:
        bookings.append(1)
        await asyncio.sleep(0.01)
        return billing

    scripted_model.otherwise = lambda request: call("book") if request.tools else "All set."
    app = App(Agent(tools=[book]), agents=[billing])
    for number in range(1, 21):
        async with ring(app) as phone:
            await phone.say("Book it.")
            await asyncio.sleep(moments.uniform(0, 0.06))
            await phone.say("Hello?")
            await eventually(lambda: "Hello?" in str(phone.llm.loop.messages))
            await phone.llm.until_answered()
        assert len(bookings) == number
        assert phone.llm.loop.conversation.agent == "billing"


async def test_hanging_up_lets_a_tool_finish(ring):
    events = []

    async def pay() -> str:
        events.append("began")
        await asyncio.sleep(0.2)
        return "Paid."

    app = app_with(pay, on_end=lambda ctx: events.append(ctx.session.history[-1].content))
    async with ring(app, call("pay")) as phone:
        await phone.say("Pay.")
        await eventually(lambda: events)
    assert events == ["began", "Paid."]


async def test_end_frame_waits_for_the_turn(ring):
    app = app_with(function_tool(lambda: "9", name="look"))
    async with ring(app, call("look"), "Nine.") as phone:
        message = {"role": "user", "content": "When?"}
        await phone.worker.queue_frame(frames.LLMMessagesAppendFrame([message], run_llm=True))
        await phone.worker.stop_when_done()
        await phone.running
    assert phone.ear.played == ["Nine."]


async def test_failing_model_gets_an_apology(ring):
    async with ring(app_with(), Step(status=401), "Back.") as phone:
        await phone.say("Hello?")
        await eventually(lambda: phone.ear.played)
        await phone.say("Hello again?")
        await phone.hears("Back.")
    assert phone.ear.played[0].startswith("Sorry")


async def test_developer_message_asks_for_a_line(ring, scripted_model):
    async with ring(app_with(), "Still there?") as phone:
        note = {"role": "developer", "content": "The caller is quiet."}
        await phone.worker.queue_frame(frames.LLMMessagesAppendFrame([note], run_llm=True))
        await phone.hears("Still there?")
    assert scripted_model.last.instructions == "Help the caller.\nThe caller is quiet."


async def test_eager_turn_is_answered_once_confirmed(ring, scripted_model):
    async with ring(app_with(), "Hello.", strategies=EagerUserTurnStrategies) as phone:
        guesses = []
        phone.llm.add_event_handler(
            "on_after_process_frame", lambda _, f: guesses.append(getattr(f, "speculation", False))
        )
        await phone.begin()
        await phone.worker.flush_pipeline()
        await phone.worker.queue_frame(frames.EagerTranscriptionFrame("Hi.", "caller", ""))
        await eventually(lambda: any(guesses))
        await phone.llm.until_answered()
        assert not scripted_model.requests
        await phone.finish("Hi.")
        await phone.hears("Hello.")
    assert scripted_model.last.texts("user") == ["Hi."]


async def test_default_turn_detection_downloads_nothing(ring):
    """It loads Pipecat's bundled model. The suite's guard fails a test that leaves loopback."""
    async with ring(app_with(), "Dr. Ada is in. Come at nine.", strategies=lambda: None) as phone:
        await phone.finish("Who is in?")
        await phone.hears("Come at nine.")
    assert " ".join(phone.ear.played) == "Dr. Ada is in. Come at nine."


async def test_calls_are_announced_but_not_logged(ring):
    def pay(card: str) -> str:
        return "receipt-77"

    lines = []
    sink = logger.add(lines.append, level="DEBUG")
    try:
        async with ring(app_with(pay), call("pay", card="card-42"), "Done.") as phone:
            await phone.say("Pay.")
            await phone.hears("Done.")
    finally:
        logger.remove(sink)
    assert "receipt-77" in str(phone.context.messages)
    assert lines
    assert not [line for line in lines if "card-42" in line or "receipt-77" in line]


def add_to_cart(ctx: RunContext) -> ToolResult:
    ctx.session.send_event("cart", [ctx.session.backend])
    return ToolResult("Added.", native=frames.TTSSpeakFrame("Ping.", append_to_context=False))


async def test_events_and_native_frames_reach_the_transport(ring):
    async with ring(app_with(add_to_cart), call("add_to_cart"), "Done.") as phone:
        await phone.say("Add.")
        await phone.hears("Done.")
        await eventually(lambda: phone.ear.messages)
    assert phone.ear.messages == [{"name": "cart", "data": ["pipecat"]}]
    assert phone.ear.played == ["Ping.", "Done."]


async def test_an_uninterruptible_line_plays_and_is_remembered(ring, scripted_model):
    def read_terms(ctx: RunContext) -> str:
        ctx.session.say("Calls are recorded.", interruptible=False)
        ctx.session.say("Have a nice day.")
        return "Read."

    async with ring(app_with(read_terms), call("read_terms"), "Yes?") as phone:
        phone.ear.limit = 0
        await phone.say("Go.")
        await eventually(lambda: phone.ear.is_stalled)
        await phone.begin()
        await phone.finish("Wait.")
        await eventually(lambda: "Wait." in str(phone.llm.loop.messages))
        phone.ear.limit = 9
        await phone.hears("Yes?")
    assert phone.ear.played == ["Calls are recorded.", "Yes?"]
    assert scripted_model.last.texts("assistant")[0] == "Calls are recorded."


async def test_words_are_respelt_only_for_the_tts(ring):
    async with ring(app_with(pronounce={"Nguyen": "win"}), "See Nguyen today.") as phone:
        await phone.say("Who?")
        await phone.hears("See Nguyen today.")
    assert phone.tts.voices == [("plain", "See win today.")]


async def test_silence_begins_when_the_audio_and_the_caller_stop(ring, scripted_model, monkeypatch):
    monkeypatch.setattr(silence, "LULL_SECONDS", 0.01)
    done, reasons = asyncio.Event(), []

    @function_tool(background=True)
    async def check() -> str:
        await done.wait()
        return "Ready."

    idle = Idle(after=0.2, hang_up_after=0.2)
    app = app_with(check, idle=idle, on_end=lambda ctx: reasons.append(ctx.session.end_reason))
    async with ring(app, call("check"), "Checking.", "It is ready.", "Hello?") as phone:
        phone.ear.limit = 0
        await phone.say("Check.")
        await eventually(lambda: phone.ear.is_stalled)
        done.set()
        await asyncio.sleep(0.1)
        await phone.worker.queue_frame(frames.UserStartedSpeakingFrame())
        await eventually(lambda: phone.llm.loop.conversation.silence.is_caller_speaking)
        phone.ear.limit = 9
        await phone.hears("Checking.")
        await asyncio.sleep(0.3)
        assert len(scripted_model.requests) == 2
        await phone.worker.queue_frame(frames.UserStoppedSpeakingFrame())
        await asyncio.wait_for(phone.running, 20)
    assert (phone.ear.played, reasons) == (["Checking.", "It is ready.", "Hello?"], ["idle"])


async def test_a_report_that_is_cut_off_keeps_its_result(ring, scripted_model, monkeypatch):
    monkeypatch.setattr(silence, "LULL_SECONDS", 0.01)
    check = function_tool(lambda: "Nine.", name="check", background=True)
    steps = call("check"), "Checking.", "Good news. Nine are left.", "Yes?"
    async with ring(app_with(check), *steps) as phone:
        phone.ear.limit = 2
        await phone.say("Check.")
        await eventually(lambda: phone.ear.is_stalled)
        await phone.begin()
        await eventually(lambda: "Good news." in str(phone.context.messages))
        phone.ear.limit = 9
        await phone.finish("Wait.")
        await phone.hears("Yes?")
    assert scripted_model.last.texts("assistant")[-1] == "Good news."
    assert scripted_model.last.results[-1].endswith("Nine.")


@pytest.mark.parametrize("cause", ["idle", "END", "CANCEL"])
async def test_on_end_learns_why_the_worker_stopped(ring, cause):
    reasons = []
    app = app_with(on_end=lambda ctx: reasons.append(ctx.session.end_reason))
    options = {
        "idle_timeout_secs": 1 if cause == "idle" else None,
        "processor_unusable_policy": ProcessorUnusablePolicy[
            cause if cause.isupper() else "CONTINUE"
        ],
    }
    async with ring(app, **options) as phone:
        await phone.llm.loop.greet()
        if cause != "idle":
            await phone.tts.set_usable(False)
            await phone.tts.push_error("The TTS is down.")
        await asyncio.wait_for(phone.running, 20)
    assert reasons == ["idle" if cause == "idle" else "error"]


@pytest.mark.parametrize(
    ("options", "told"), [({"vioce": "a"}, "Did you mean 'voice'"), ({"voice": ["a"]}, "be text")]
)
def test_a_wrong_option_fails_at_build(options, told):
    with pytest.raises(DefinitionError, match=told):
        App(Agent(options={"pipecat": options})).build("pipecat", model="m")


def own_bot(model, tools, **options):
    llm = OpenAILLMService(api_key="none", base_url=model.url)
    return Phone(llm, LLMContext(tools=export_tools(tools, "pipecat")), **options).on_the_line()


async def test_exported_tools_validate_and_mask(scripted_model):
    def add(ctx: RunContext, count: int) -> str:
        ctx.userdata.append(10 // count)
        return "Added."

    basket = []
    scripted_model.add(*(call("add", count=each) for each in ("5", "many", 0)), "Done.")
    async with own_bot(scripted_model, [add], app_resources=basket) as phone:
        await phone.say("Add.")
        await phone.hears("Done.")
    added, refused, masked = scripted_model.last.results
    assert (basket, added) == ([2], '"Added."')
    assert "count" in refused
    assert "zero" not in masked
    assert scripted_model.last.tools["add"]["parameters"]["required"] == ["count"]


@pytest.mark.parametrize(
    ("names", "is_answered"),
    [
        (["note"], False),
        (["note", "note_slowly"], False),
        (["note", "look"], True),
        (["look", "note_slowly"], True),
        (["look", "return_nothing_slowly"], True),
    ],
)
async def test_exported_tools_are_answered_if_any_asks_for_it(scripted_model, names, is_answered):
    scripted_model.strict = False  # Pipecat makes these requests itself.
    finished = []

    async def run(name, seconds, result):
        await asyncio.sleep(seconds)
        finished.append(name)
        return result

    async def note():
        return await run("note", 0, ToolResult("Noted.", reply=False))

    async def look():
        return await run("look", 0.03, "Nine.")

    async def note_slowly():
        return await run("note_slowly", 0.1, ToolResult("Noted.", reply=False))

    async def return_nothing_slowly():
        return await run("return_nothing_slowly", 0.1, None)

    answers = ["At nine."] if is_answered else []
    scripted_model.add(Step(calls=[call(name) for name in names]), *answers, "Bye.")
    async with own_bot(scripted_model, [note, look, note_slowly, return_nothing_slowly]) as phone:
        await phone.say("When?")
        await eventually(lambda: finished == names)
        await (phone.hears("At nine.") if is_answered else asyncio.sleep(0.2))
        await phone.say("Thanks.")
        await phone.hears("Bye.")
    assert len(scripted_model.requests) == 2 + is_answered
    assert scripted_model.last.texts("user")[-1] == "Thanks."
    assert len(scripted_model.last.results) == len(names)


async def test_an_exported_tool_that_replaces_the_userdata_is_logged(scripted_model, caplog):
    def reset(ctx: RunContext) -> str:
        ctx.userdata = []
        return "Reset."

    scripted_model.add(call("reset"), "Done.")
    async with own_bot(scripted_model, [reset], app_resources=[1]) as phone:
        await phone.say("Reset.")
        await phone.hears("Done.")
    assert "reset replaced ctx.userdata" in caplog.text


async def test_exported_tool_survives_an_interruption(scripted_model):
    scripted_model.strict = False  # Pipecat makes these requests itself.
    started, release = asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        started.set()
        await release.wait()
        return "receipt-77"

    scripted_model.add(call("pay"), "Nearly.", "Paid.")
    async with own_bot(scripted_model, [pay]) as phone:
        await phone.say("Pay.")
        await started.wait()
        await phone.say("Hello?")
        await phone.hears("Nearly.")
        release.set()
        await phone.hears("Paid.")
    assert "receipt-77" in str(scripted_model.last.messages)


async def test_exported_tools_speak_and_reach_the_page(scripted_model):
    scripted_model.add(call("add_to_cart"), "Done.")
    async with own_bot(scripted_model, [function_tool(add_to_cart, filler=["Hm."])]) as phone:
        await phone.say("Add.")
        await phone.hears("Done.")
        await eventually(lambda: phone.ear.messages)
    assert phone.ear.messages == [{"name": "cart", "data": ["pipecat"]}]
    assert phone.ear.played == ["Hm.", "Ping.", "Done."]
