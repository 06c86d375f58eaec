"""Settings and options, from config or as native objects."""

import pickle

import pytest

from toolspan import Agent, App, ConfigError

pytest.importorskip("livekit.agents")

from livekit import agents
from livekit.agents import inference
from livekit.agents.testing import fake_job_context
from livekit.plugins import openai

app = App(Agent("Help."))


@pytest.fixture
def credentials(monkeypatch, free_port):
    """For LiveKit's own STT and TTS, which find nothing listening."""
    monkeypatch.setenv("LIVEKIT_INFERENCE_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("LIVEKIT_API_KEY", "key")
    monkeypatch.setenv("LIVEKIT_API_SECRET", "s" * 32)


async def test_the_pipeline_comes_from_config(tmp_path, monkeypatch, credentials, scripted_model):
    (tmp_path / "toolspan.toml").write_text(
        """
        [backends.livekit]
        stt = "deepgram/nova-3:en"
        tts = "cartesia/sonic-3:a-voice"
        vad = "livekit.agents.inference:VAD"
        turn_handling.endpointing.min_delay = 0.7
        turn_handling.interruption.min_words = 2
        session_options = { user_away_timeout = 9, session_close_transcript_timeout = 0 }
        """
    )
    monkeypatch.chdir(tmp_path)
    with fake_job_context() as job:
        await app.build("livekit", model=scripted_model.model).jobs.run(job)
        session = job.primary_session
        await session.runtime.close()
    assert (session.stt.model, session.tts.model) == ("deepgram/nova-3", "cartesia/sonic-3")
    assert isinstance(session.vad, inference.VAD)
    options = session.options
    assert (options.endpointing["min_delay"], options.user_away_timeout) == (0.7, 9)
    assert options.interruption["min_words"] == 2
    # Nothing goes to LiveKit Cloud that the settings did not name.
    assert options.interruption["mode"] == "vad"
    assert session.turn_detection.model == "turn-detector-v1-mini"
    assert not any(options.recording_options.values())


async def test_a_chat_leaves_the_hosted_pipeline_alone(scripted_model):
    hosted = {"llm": "openai/gpt-4.1", "tts": "cartesia/sonic-3"}
    voiced = App(Agent("Help.", options={"livekit": hosted}))
    scripted_model.add("Hello.")
    async with voiced.chat("livekit", model=scripted_model.model, **hosted) as chat:
        assert (await chat.send("Hi.")).text == "Hello."


async def test_a_chat_takes_a_native_model(scripted_model):
    scripted_model.add("Hello.")
    async with (
        openai.LLM(model="native", base_url=scripted_model.url, api_key="key") as model,
        app.chat("livekit", model=model) as chat,
    ):
        assert (await chat.send("Hi.")).text == "Hello."
    assert scripted_model.last.body["model"] == "native"


async def test_an_agent_can_have_a_native_model(dial, scripted_model):
    def own():
        return openai.LLM(model="own", base_url=scripted_model.url, api_key="key")

    scripted_model.add("Hello.")
    async with dial(App(Agent(options={"livekit": {"llm": own}}))) as line:
        await line.session.run(user_input="Hi.")
    assert scripted_model.last.body["model"] == "own"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ttts": "a/b"}, "Did you mean 'tts'"),
        ({"stt": "deepgram"}, 'stt: takes "provider/model"'),
        ({"tts": "missing_module:voice"}, "tts: cannot be imported"),
        ({"llm": 5}, "LiveKit's LLM"),
        ({"turn_handling": {"endpointing": {"min_dely": 1}}}, "min_dely"),
        ({"turn_handling": {"turn_detection": "vda"}}, '"stt", "vad", "manual"'),
        ({"session_options": {"user_away": 1}}, "user_away"),
        ({"session_options": {"userdata": {}}}, r"'userdata' .* App\(userdata=\)"),
        ({"session_options": {"max_tool_steps": 9}}, r"App\(max_tool_steps=\)"),
        ({"session_options": {"llm": "a/b"}}, "Use the llm setting"),
        ({"session_options": {"allow_interruptions": False}}, "'allow_interruptions' .* no effect"),
        ({"session_options": {"turn_handling": {"endpoint": {}}}}, "turn_handling.endpoint"),
        ({"stt": "a/b", "session_options": {"stt": "c/d"}}, "'stt' is also a setting"),
        ({"session_options": {"tts_text_transforms": "filter_emoji"}}, "tts_text_transforms"),
        ({"session_options": {"tts_text_transforms": ["emoji"]}}, "filter_emoji"),
        ({"session_options": {"stt_context_options": {"keyterms": "naan"}}}, "keyterms"),
        ({"session_options": {"user_away_timeout": "soon"}}, "user_away_timeout"),
        ({"session_options": {"conn_options": {"timeout": 1}}}, "SessionConnectOptions"),
        ({"session_options": {"tools": [print]}}, "tools"),
        ({"server_options": {"idle": 1}}, "idle"),
    ],
)
def test_a_wrong_setting_is_one_clear_line(settings, message):
    with pytest.raises(ConfigError, match=message) as error:
        app.build("livekit", model="any", **settings)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"voice": "x"}, "voice"),
        ({"turn_handling": {"interruption": {"min_words": 2}}}, "min_words"),
        ({"turn_handling": {"user_turn_limit": {}}}, "user_turn_limit"),
    ],
)
def test_an_agent_option_that_livekit_would_not_read_fails_at_build(options, name):
    with pytest.raises(ConfigError, match=f"agent 'desk'.*{name}'"):
        App(Agent(name="desk", options={"livekit": options})).build("livekit", model="any")


async def test_an_agent_that_has_the_only_ears_gets_turn_detection(devices, scripted_model):
    ears = devices.Ears()
    app = App(Agent(options={"livekit": {"stt": ears}}))
    with fake_job_context() as job:
        await app.build("livekit", model=scripted_model.model).jobs.run(job)
        session = job.primary_session
        await session.runtime.close()
    assert (session.current_agent.stt, session.turn_detection.model) == (
        ears,
        "turn-detector-v1-mini",
    )
    assert isinstance(session.vad, inference.VAD)


def test_a_model_is_needed():
    with pytest.raises(ConfigError, match="No model is set"):
        app.build("livekit")


def test_missing_credentials_are_named(monkeypatch):
    monkeypatch.setenv("LIVEKIT_API_KEY", "key")
    _, adapter, plan = app.prepare(
        "livekit", {"url": "ws://127.0.0.1:1", "tts": "a/b"}, model="any"
    )
    server = adapter.build(plan)
    assert isinstance(server, agents.AgentServer)
    with pytest.raises(ConfigError, match=r"Set LIVEKIT_API_SECRET\.$"):
        adapter.serve(server)
    assert list(adapter.check(plan, production=False)) == []
    credentials, deaf = adapter.check(plan, production=True)
    assert (credentials.is_error, deaf.is_error, "No stt" in deaf.message) == (True, False, True)


def test_a_server_with_live_objects_must_be_importable():
    server = app.build("livekit", model="any", tts=lambda: None)
    with pytest.raises(ConfigError, match="top of a module"):
        pickle.dumps(server.jobs)


async def test_an_agents_options_come_from_config(tmp_path, monkeypatch, dial):
    monkeypatch.chdir(tmp_path)
    config = tmp_path / "toolspan.toml"
    config.write_text("[agents.agent.livekit]\nturn_handling.endpointing.min_delay = 0.9")
    async with dial(app) as line:
        assert line.session.current_agent.min_endpointing_delay == 0.9
    config.write_text('[agents.agent.livekit]\nvoice = "ash"')
    with pytest.raises(ConfigError, match=r"options of agent 'agent'.*voice"):
        app.build("livekit", model="any")
