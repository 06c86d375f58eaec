"""LiveKit's own features. A test with `either` also runs on a plain agent, with the same result."""

import asyncio

import pytest

from toolspan import Agent, App, ConfigError, RunContext, function_tool
from toolspan.testing import Step, call

pytest.importorskip("livekit.agents")

from livekit import agents
from livekit.agents import llm
from livekit.agents.beta.workflows import GetEmailTask
from livekit.plugins import openai

ADDRESS = call("update_email_address", email="ada@example.com")


async def sign_up() -> str:
    """Sign the caller up."""
    return (await GetEmailTask(require_confirmation=False)).email_address


async def look() -> str:
    """Look it up."""
    return "Nine."


@agents.function_tool
async def weather(city: str) -> str:
    """The weather."""
    return f"Rain in {city}."


def to_desk(ctx: RunContext) -> object:
    return ctx.session.agents["desk"]


def front(*tools):
    return App(Agent("Route.", tools=[to_desk, *tools]), agents=[Agent("Desk.", name="desk")])


async def test_a_tool_awaits_a_ready_made_workflow(either, scripted_model, eventually):
    scripted_model.add(call("sign_up"), "Your address?", ADDRESS, "Thanks.")
    async with either(sign_up) as line:
        line.speak("Sign me up.")
        await eventually(lambda: line.session.history.messages()[1:])
        line.speak("Ada at example dot com.")
        await eventually(lambda: "Thanks." in line.voice.spoken)
    assert line.voice.spoken == ["Your address?", "Thanks."]
    last = scripted_model.last
    assert (last.instructions, list(last.tools)) == ("Help.", ["sign_up"])
    assert last.results == ["ada@example.com"]
    assert last.texts("user") == ["Sign me up.", "Ada at example dot com."]


async def test_a_chat_talks_to_a_workflow_and_a_handoff_beside_it_waits(scripted_model):
    scripted_model.add([call("to_desk"), call("sign_up")], "Address?", "Again?", ADDRESS, "Desk.")
    async with front(sign_up).chat("livekit", model=scripted_model.model) as chat:
        turns = [await chat.send(text) for text in ("Sign me up.", "Mumble.", "ada@example.com")]
        assert ([each.text for each in turns], chat.agent) == (
            ["Address?", "Again?", "Desk."],
            "desk",
        )
    assert "ada@example.com" in scripted_model.last.results


async def test_a_greeting_can_begin_a_workflow(scripted_model):
    class Door(Agent):
        def on_enter(self):
            self.session.generate_reply()

    scripted_model.add(call("sign_up"), "Address?", ADDRESS, "Thanks.")
    app = App(lambda: Door(tools=[sign_up]))
    async with app.chat("livekit", model=scripted_model.model) as chat:
        assert (chat.greeting, (await chat.send("ada@example.com")).text) == ("Address?", "Thanks.")


async def test_a_tool_may_catch_a_workflow_that_is_declined_or_hung_up_on(dial, scripted_model):
    events = []

    async def ask() -> str:
        try:
            return await sign_up()
        except agents.ToolError as error:
            events.append("caught")
            return error.message

    scripted_model.add(
        call("ask"), "Address?", call("decline_email_capture", reason="shy"), "Fine."
    )
    scripted_model.add(call("ask"), "Address?")
    async with dial(App(Agent(tools=[ask]), on_end=lambda _: events.append("end"))) as line:
        for text in ("Sign me up.", "No.", "Oh, go on."):
            await line.session.run(user_input=text)
    assert scripted_model.requests[3].results == ["couldn't get the email address: shy"]
    assert events == ["caught", "caught", "end"]


async def test_a_session_tool_runs_beside_the_agents_own(either, scripted_model):
    scripted_model.add([call("weather", city="Oslo"), call("look")], "Rain at nine.")
    async with either(look, session_options={"tools": [weather]}) as line:
        await line.session.run(user_input="Well?")
    assert set(scripted_model.last.tools) == {"weather", "look"}
    assert sorted(scripted_model.last.results) == ["Nine.", "Rain in Oslo."]


async def test_session_tools_outlast_a_handoff_and_keep_their_flags(dial, scripted_model):
    @agents.function_tool(flags=llm.ToolFlag.IGNORE_ON_ENTER)
    async def leave() -> None:
        """Hang up."""

    scripted_model.add(call("to_desk"), call("weather", city="Oslo"), "Rain.", "Bye.")
    async with dial(front(), session_options={"tools": [weather, leave]}) as line:
        await line.session.run(user_input="The desk.")
        await line.session.run(user_input="Thanks.")
    assert scripted_model.last.results[-1] == "Rain in Oslo."
    assert ["leave" in each.tools for each in scripted_model.requests] == [True, False, False, True]


def test_a_session_tool_may_not_take_the_name_of_another():
    app = App(Agent(tools=[function_tool(look, name="weather")]))
    with pytest.raises(ConfigError, match="both named 'weather'"):
        app.build("livekit", model="any", session_options={"tools": [weather]})


async def test_a_failed_request_is_retried(either, scripted_model):
    scripted_model.add(call("look"), Step(status=503), "At nine.")
    async with either(look) as line:
        await line.session.run(user_input="When?")
    assert (line.voice.spoken, scripted_model.last.results) == (["At nine."], ["Nine."])


async def test_the_fallback_adapter_takes_over(either, scripted_model):
    def answer(request):
        if request.body["model"] == "first":
            return Step(status=503)
        return "At nine." if request.results else call("look")

    scripted_model.otherwise = answer
    models = [openai.LLM(model=n, base_url=scripted_model.url, api_key="k") for n in ("first", "2")]
    async with llm.FallbackAdapter(models) as fallback, either(look, llm=fallback) as line:
        await line.session.run(user_input="When?")
    assert line.voice.spoken == ["At nine."]


async def test_each_request_is_metered_once(either, scripted_model, eventually):
    scripted_model.add(call("look"), "At nine.")
    kinds = []
    async with either(look) as line:
        line.session.on("metrics_collected", lambda event: kinds.append(event.metrics.type))
        line.speak("When?")
        await eventually(lambda: line.session.history.messages()[1:])
    assert (kinds.count("llm_metrics"), kinds.count("eou_metrics")) == (2, 1)
    assert {"llm_node_ttft", "tts_node_ttfb"} <= line.session.history.messages()[1].metrics.keys()


async def test_a_session_option_takes_effect(either, scripted_model):
    async def shout(text):
        async for piece in text:
            yield piece.upper()

    scripted_model.add("Hello.")
    async with either(session_options={"tts_text_transforms": [shout]}) as line:
        await line.session.run(user_input="Hi.")
    assert line.voice.spoken == ["HELLO."]


async def test_what_is_set_on_the_native_agent_takes_effect(either, scripted_model):
    scripted_model.add(call("weather", city="Oslo"), "Rain.")
    async with (
        openai.LLM(model="other", base_url=scripted_model.url, api_key="key") as other,
        either(look) as line,
    ):
        agent = line.session.current_agent
        await agent.update_instructions("Be brief.")
        await agent.update_tools([*agent.tools, weather])
        agent.update_options(llm=other)
        await line.session.run(user_input="Well?")
    last = scripted_model.last
    assert (last.instructions, last.results) == ("Be brief.", ["Rain in Oslo."])
    assert last.body["model"] == "other"


async def test_a_reply_can_be_limited_to_some_tools(either, scripted_model):
    scripted_model.strict = False  # LiveKit's own client sends no user line.
    scripted_model.add("Hello.")
    async with either(look, sign_up) as line:
        await line.session.generate_reply(tools=["look"])
    assert list(scripted_model.last.tools) == ["look"]


async def test_that_limit_holds_after_the_tools_have_changed(dial, scripted_model):
    hidden = function_tool(look, name="hidden", enabled=lambda ctx: False)
    scripted_model.add("Hello.")
    async with dial(App(Agent(tools=[look, sign_up, hidden]))) as line:
        await line.session.generate_reply(tools=["look"])
    assert list(scripted_model.last.tools) == ["look"]


async def test_a_progress_update_lets_the_talk_go_on(dial, scripted_model, eventually):
    release = asyncio.Event()

    async def search(ctx: RunContext) -> str:
        await ctx.native.update("Searching.")
        await release.wait()
        return "Found it."

    scripted_model.add(call("search"), "On it.", "Here it is.")
    async with dial(App(Agent(tools=[search]))) as line:
        line.speaker.flowing.clear()
        line.speak("Find it.")
        await eventually(lambda: line.speaker.started)
        line.speaker.flowing.set()
        await line.session.interrupt()
        release.set()
        await eventually(lambda: "Here it is." in line.voice.spoken)
    assert "Found it." in scripted_model.last.results[-1]
