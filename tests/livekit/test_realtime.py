"""A realtime model, whose server holds the prompt and decides when to speak."""

import asyncio

import pytest

from toolspan import Agent, App, RunContext, function_tool, spoken_confirmation
from toolspan.testing import call

pytest.importorskip("livekit.agents")

from livekit.agents import llm
from livekit.agents.beta.workflows import GetEmailTask
from livekit.agents.testing import fake_job_context

BY_THE_SERVER = {"stt": None, "turn_handling": {}}


async def look() -> str:
    """Look it up."""
    return "Nine."


def save(ctx: RunContext, name: str) -> str:
    ctx.userdata["name"] = name
    return "Saved."


async def test_a_spoken_request_runs_a_tool(either, realtime, scripted_model, eventually):
    model = realtime()
    scripted_model.add(call("look"), "At nine.")
    async with either(look, llm=model, turn_handling={}) as line:
        await model.connection.hear("When?")
        await eventually(lambda: line.voice.spoken)
    assert (line.voice.spoken, scripted_model.last.results) == (["At nine."], ["Nine."])
    assert scripted_model.last.instructions == "Help."


async def test_a_tool_awaits_a_workflow(either, realtime, scripted_model):
    async def sign_up() -> str:
        """Sign the caller up."""
        return (await GetEmailTask()).email_address

    address = call("update_email_address", email="ada@example.com")
    scripted_model.add(call("sign_up"), "Your address?", address, "Thanks.")
    async with either(sign_up, llm=realtime(), turn_handling={}) as line:
        await line.session.run(user_input="Sign me up.")
        await line.session.run(user_input="ada@example.com")
    assert line.voice.spoken == ["Your address?", "Thanks."]
    assert scripted_model.last.results == ["ada@example.com"]


@pytest.mark.parametrize("can_change", [True, False])
async def test_userdata_and_a_handoff(realtime, scripted_model, can_change):
    desk = Agent(lambda ctx: f"Bill {ctx.userdata['name']}.", name="desk", tools=[look])
    onward = function_tool(
        lambda: (desk, "Say bye."), name="onward", enabled=lambda ctx: "name" in ctx.userdata
    )
    app = App(Agent("Route.", tools=[save, onward]), agents=[desk])
    scripted_model.add(call("save", name="Ada"), call("onward"), "Bye.", call("look"), "Nine.")
    async with app.chat("livekit", model=realtime(mutable_chat_context=can_change)) as chat:
        assert (await chat.send("I am Ada.")).text == "Bye. Nine."
        assert (chat.agent, chat.userdata) == ("desk", {"name": "Ada"})
    tools = [list(each.tools) for each in scripted_model.requests]
    assert tools == [["save"], ["save", "onward"], [], ["look"], ["look"]]
    assert scripted_model.last.instructions == "Bill Ada."
    assert scripted_model.last.results == ["Saved.", "Say bye.", "Nine."]


async def test_one_agent_alone_can_be_realtime(dial, realtime, scripted_model, eventually):
    model = realtime()
    desk = Agent("Desk.", name="desk", tools=[look], options={"livekit": {"llm": model}})
    app = App(Agent(tools=[function_tool(lambda: desk, name="onward")]), agents=[desk])
    scripted_model.add(call("onward"), "Desk here.", call("look"), "At nine.")
    async with dial(app, **BY_THE_SERVER) as line:
        await line.session.run(user_input="The desk.")
        await model.connection.hear("When?")
        await eventually(lambda: "At nine." in line.voice.spoken)
    assert scripted_model.last.results == ["Transferred to desk.", "Nine."]


async def test_a_late_transcript_approves_nothing(dial, realtime, scripted_model, eventually):
    paid, model = [], realtime()
    pay = function_tool(lambda: paid.append(1) or "Paid.", name="pay", requires_confirmation=True)
    app = App(Agent(tools=[pay]), resolver=spoken_confirmation())
    scripted_model.add(call("pay"), call("pay"), "Shall I?", call("pay"), "Done.")
    async with dial(app, llm=model, **BY_THE_SERVER) as line:
        deliver_transcript = await model.connection.hear("Pay.")
        line.session.once("function_tools_executed", lambda _: deliver_transcript())
        await eventually(lambda: line.voice.spoken)
        await line.quiet()
        assert paid == []
        await model.connection.hear("Yes.")
        await eventually(lambda: "Done." in line.voice.spoken)
    assert paid == [1]


async def test_an_interrupted_tools_result_reaches_the_server(
    dial, realtime, scripted_model, eventually
):
    model = realtime()

    async def pay(ctx: RunContext) -> str:
        line.session.interrupt()
        await asyncio.sleep(0.05)
        return "Paid."

    scripted_model.add(call("pay"), "It is paid.")
    async with dial(App(Agent(tools=[pay])), llm=model, **BY_THE_SERVER) as line:
        await line.session.run(user_input="Pay.")
        await model.connection.hear("Did it work?")
    assert scripted_model.last.results == ["Paid."]


async def test_no_tool_runs_before_on_start_is_over(realtime, scripted_model, eventually):
    checked, model = asyncio.Event(), realtime()

    async def check(ctx):
        await checked.wait()

    scripted_model.add(call("save", name="Eve"), "Hello.")
    with fake_job_context() as job:
        await App(Agent(tools=[save]), on_start=check).build("livekit", llm=model).jobs.run(job)
        session = job.primary_session
        session.on("function_tools_executed", lambda _: checked.set())
        await model.connection.hear("I am Eve.")
        await eventually(lambda: session.history.messages())
        await session.runtime.close()
    assert session.userdata == {}
    assert "did not run" in scripted_model.last.results[0]


async def test_what_it_lacks_is_declared(dial, realtime, scripted_model):
    features = ["filler", "handoff", "interruption", "media", "say", "step_control"]

    @function_tool(filler="One moment.")
    def able(ctx: RunContext) -> str:
        ctx.disallow_interruptions()
        return " ".join(filter(ctx.session.can, features))

    app = App(Agent(tools=[able]))
    scripted_model.add(call("able"), "Right.")
    async with dial(app, llm=realtime(), tts=None, **BY_THE_SERVER) as line:
        await line.session.run(user_input="Well?")
    assert scripted_model.last.results == ["handoff"]
    _, adapter, plan = app.prepare("livekit", {"llm": realtime})
    (finding,) = adapter.check(plan, production=False)
    assert finding.message.endswith(
        "filler, interruption, media, say, step_control, uninterruptible."
    )


async def test_a_reply_to_a_result_is_no_turn_of_the_callers(
    dial, realtime, scripted_model, eventually
):
    paid, model = [], realtime(auto_tool_reply_generation=True)
    pay = function_tool(lambda: paid.append(1) or "Paid.", name="pay", requires_confirmation=True)
    app = App(Agent(tools=[pay]), resolver=spoken_confirmation())
    scripted_model.add(call("pay"), call("pay"))
    async with dial(app, llm=model, **BY_THE_SERVER) as line:
        batches = []
        line.session.on("function_tools_executed", batches.append)
        for count in (1, 2):  # Such a model announces even its reply as the caller's speech.
            await model.connection.hear("Pay.")
            await eventually(lambda count=count: len(batches) == count)
            await line.quiet()
    assert paid == []


async def test_a_background_result_erases_nothing_from_the_server(
    dial, realtime, scripted_model, eventually
):
    model, release = realtime(), asyncio.Event()

    @function_tool(background=True)
    async def search() -> str:
        await release.wait()
        return "Found."

    pay = function_tool(lambda: "Paid.", name="pay")
    scripted_model.add(call("search"), "Looking.", call("pay"), "It is paid.")
    async with dial(App(Agent(tools=[search, pay])), llm=model, **BY_THE_SERVER) as line:
        await line.session.run(user_input="Search.")
        model.connection.emit("input_speech_started", llm.InputSpeechStartedEvent())
        release.set()
        await line.session.runtime.conversation.background.until_finished()
        await model.connection.hear("Pay.")  # LiveKit has no transcript of this yet.
        await eventually(lambda: "It is paid." in line.voice.spoken)
    assert scripted_model.last.texts("user") == ["Search.", "Pay."]
    assert "Paid." in scripted_model.last.results
    assert "Found." in str(scripted_model.last.results)


async def test_a_result_that_comes_during_a_handoff_reaches_the_next_agent(
    dial, realtime, scripted_model, eventually, monkeypatch
):
    monkeypatch.setattr("livekit.agents.voice.speech_handle.INTERRUPTION_TIMEOUT", 0.05)
    monkeypatch.setattr("toolspan.runtime.interruptions.CATCH_UP_SECONDS", 0.01)
    model, started, release = realtime(), asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        started.set()
        await release.wait()
        return "Paid."

    desk = Agent("Desk.", name="desk")
    app = App(Agent(tools=[pay, function_tool(lambda: desk, name="onward")]), agents=[desk])
    scripted_model.add(call("pay"), call("onward"))
    scripted_model.otherwise = lambda request: "Yes."
    async with dial(app, llm=model, **BY_THE_SERVER) as line:
        await model.connection.hear("Pay.")
        await started.wait()
        await model.connection.hear("The desk.")
        await eventually(lambda: line.session.runtime.conversation.agent == "desk")
        await asyncio.sleep(0.1)  # LiveKit now waits for the first agent's tool.
        release.set()
        await eventually(lambda: line.session.current_agent.id == "desk")
        await line.quiet()
        await model.connection.hear("Did it work?")
    assert "Paid." in str(scripted_model.last.results)
