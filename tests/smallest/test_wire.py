"""What the platform sees on the socket, and what the model then receives."""

import asyncio
import json

import pytest

from toolspan import Agent, App, RunContext, ToolResult, function_tool, spoken_confirmation
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import app_with, eventually

pytest.importorskip("smallestai")


def book(day: str) -> str:
    return f"Booked for {day}."


def kinds(events):
    return [each["type"].removeprefix("agent.") for each in events]


def history(request):
    return [(each["role"], each["content"]) for each in request.messages[1:]]


async def test_a_turn_is_one_response(host, dial):
    tool = function_tool(book, filler="Hold on.")
    port = await host(app_with(tool), Step("Sure.", [call("book", day="Monday")]), "Done.")
    async with dial(port) as platform:
        await platform.begin("Book it.")
        events = await platform.until("system.llm.request")
    assert kinds(events) == [
        *("transcript.update", "llm.response.start", "llm.response.chunk", "speak"),
        *("llm.response.chunk", "llm.response.end", "system.llm.request"),
    ]
    assert [each["text"] for each in events if "text" in each] == ["Sure.", "Hold on.", " Done."]
    assert "Monday" not in json.dumps(events)


async def test_history_survives_requests_that_carry_messages(host, dial, scripted_model):
    steps = Step("Let me see.", [call("book", day="Monday")]), "You are booked in.", "A", "B"
    lines = [("system", "Dashboard prompt."), ("assistant", "Clinic, hello."), ("user", "Yes.")]
    async with dial(await host(app_with(book), *steps)) as platform:
        await platform.post("agent.transcript.update", role="user", content="Yes.")
        await platform.request(*lines)
        lines += [("assistant", "Let me see. You are boo"), ("user", "Yes.")]
        await platform.request(*lines)
        await platform.post("agent.transcript.update", role="user", content="Yes.")  # It is late.
        lines += [("assistant", "A"), ("assistant", "Still there?"), ("user", "Bye.")]
        await platform.request(*lines)
    assert scripted_model.last.instructions == "Help the caller."
    assert history(scripted_model.last)[1:] == [  # A stand-in for the caller opens the request.
        *(("assistant", "Clinic, hello."), ("user", "Yes."), ("assistant", "Let me see.")),
        *(("tool", "Booked for Monday."), ("assistant", "You are booked in.")),
        *(("user", "Yes."), ("assistant", "A"), ("assistant", "Still there?"), ("user", "Bye.")),
    ]


@pytest.mark.parametrize(
    "past",
    [
        [("user", "One."), ("assistant", "OK."), ("user", "Two."), ("assistant", "OK.")],
        [("user", "Two."), ("assistant", "OK.")],
        [("user", "[redacted]"), ("assistant", "OK."), ("user", "Two."), ("assistant", "OK.")],
        [],
    ],
    ids=["whole", "shortened", "reworded", "left out"],
)
async def test_each_line_is_heard_once(host, dial, scripted_model, past):
    async with dial(await host(app_with(), *["OK."] * 4)) as platform:
        await platform.say("One.")
        await platform.say("Two.")
        await platform.request(*past, ("user", "Three."))
        await platform.say("Four.")
    assert scripted_model.last.texts("user") == ["One.", "Two.", "Three.", "Four."]
    assert scripted_model.last.texts("assistant") == ["OK."] * 3


async def test_a_repeated_request_is_not_consent(host, dial, scripted_model):
    paid = []
    pay = function_tool(lambda: paid.append(1) or "Paid.", name="pay", requires_confirmation=True)
    app = app_with(pay, resolver=spoken_confirmation())
    steps = call("pay"), "Sure?", call("pay"), "Sure?", call("pay"), "Done."
    async with dial(await host(app, *steps)) as platform:
        await platform.request(("user", "Pay."))
        await platform.request(("user", "Pay."))
        assert not paid
        await platform.request(("user", "Pay."), ("assistant", "Sure?"), ("user", "Yes."))
    assert paid == [1]


async def test_the_greeting_is_spoken_once_when_the_caller_joins(host, dial):
    class Desk(Agent):
        def on_enter(self):
            self.session.generate_reply(instructions="Greet.")

    async with dial(await host(App(Desk), "Good morning to you.")) as platform:
        events = await platform.exchange("system.user.joined")
        assert kinds(await platform.exchange("system.user.joined")) == ["system.user.joined"]
    assert (kinds(events)[0], events[0]["text"]) == ("speak", "Good morning to you.")


async def test_the_handshake_fills_the_session(host, dial, scripted_model):
    def who(ctx: RunContext):
        session, node = ctx.session, ctx.native
        return [session.id, session.caller, session.user_id, session.metadata, node.session.caller]

    caller = {"user_number": "+15550100", "agent_number": "+15550111", "call_id": "c-1"}
    port = await host(app_with(who), call("who"), "OK.")
    async with dial(port, caller=caller, variables={"user_id": 7}) as platform:
        await platform.say("Hi.")
    assert json.loads(scripted_model.last.results[0]) == [
        *("c-1", "+15550100", "7", {"user_id": 7}, caller | {"direction": None})
    ]


async def test_a_transfer_follows_the_goodbye_and_does_not_wait_for_on_end(host, dial):
    saved, release = [], asyncio.Event()

    def person(ctx: RunContext) -> str:
        ctx.session.transfer("+1 555 0199")
        return "Tell them."

    async def save(ctx):
        await release.wait()
        saved.append(ctx.session.history[-1].content)

    app = app_with(person, on_end=save)
    port = await host(app, call("person"), "Connecting.", on_hold_music="ringtone")
    async with dial(port) as platform:
        await platform.begin("A person.")
        *_, end, transfer, _ = await platform.until("system.llm.request")
        release.set()
        assert await platform.say("Hello?") == ""
    assert kinds([end, transfer]) == ["llm.response.end", "transfer_call"]
    assert (transfer["transfer_call_number"], transfer["on_hold_music"]) == (
        "+15550199",
        "ringtone",
    )
    assert transfer["transfer_options"]["type"] == "warm_transfer"
    await eventually(lambda: saved == ["Connecting."])


async def test_a_web_call_cannot_be_transferred(host, dial, scripted_model):
    can = []

    def person(ctx: RunContext) -> None:
        can.extend(map(ctx.session.can, ["transfer", "warm_transfer"]))
        ctx.session.transfer("+15550199")

    port = await host(app_with(person), call("person"), "I cannot.")
    async with dial(port, "webcall") as platform:
        await platform.say("A person.")
    assert "transfer is not available" in scripted_model.last.results[0]
    assert "transfer_call" not in kinds(platform.received)
    assert can == [False, False]


@pytest.mark.parametrize("protected", [False, True])
async def test_hanging_up_mid_tool(host, dial, scripted_model, protected):
    started, release, ended = asyncio.Event(), asyncio.Event(), []

    async def pay(ctx: RunContext) -> str:
        if protected:
            ctx.disallow_interruptions()
        started.set()
        await ctx.speech_handle.wait_if_not_interrupted([asyncio.Future()])
        await release.wait()
        return "Paid."

    app = app_with(pay, on_end=lambda ctx: ended.append(ctx.session.history[-1].content))
    async with dial(await host(app, call("pay"))) as platform:
        await platform.begin("Pay.")
        await started.wait()
    await asyncio.sleep(0.1)
    assert not ended
    release.set()
    await eventually(lambda: ended)
    assert (ended, len(scripted_model.requests)) == (["Paid."], 1)


@pytest.mark.parametrize(
    "failure", [Step("secret", status=401), Step(status=429, retry_after=60), Step(delay=30)]
)
async def test_a_model_failure_is_an_apology(host, dial, scripted_model, failure):
    port = await host(app_with(), failure, "Back.", apology="Pardon?", model_timeout=2)
    async with dial(port) as platform:
        assert [await platform.say("Hi."), await platform.say("Hi.")] == ["Pardon?", "Back."]
    assert "error" not in kinds(platform.received)
    assert "secret" not in json.dumps(platform.received)
    assert len(scripted_model.requests) == 2


async def test_faulty_instructions_are_an_apology(host, dial, caplog):
    port = await host(App(Agent(lambda ctx: ctx.userdata["missing"])), apology="Pardon?")
    async with dial(port) as platform:
        assert await platform.say("Hi.") == "Pardon?"
    assert "error" not in kinds(platform.received)
    assert "KeyError" in caplog.text


async def test_malformed_events_do_not_end_the_call(host, dial):
    async with dial(await host(app_with(), "Here.")) as platform:
        await platform.post("system.unheard_of")
        await platform.post("agent.transcript.update", role="user")
        assert await platform.say("Hi.") == "Here."


async def test_a_briefing_is_read_out_as_it_is(host, dial):
    def person(ctx: RunContext) -> None:
        ctx.session.transfer("+15550199", briefing="Ada says {{api_key}}.")

    async with dial(await host(app_with(person), call("person"))) as platform:
        await platform.begin("A person.")
        transfer = (await platform.until("agent.transfer_call"))[-1]
    assert transfer["transfer_options"] == {
        "type": "warm_transfer",
        "private_handoff_option": {"type": "static", "prompt": "Ada says { {api_key}}."},
        "public_handoff_option": None,
    }


async def test_native_actions_reach_the_platform_but_page_events_do_not(host, dial):
    from smallestai.atoms.crew.events import SDKAgentEndCallEvent, SDKAgentLogEvent

    def mark(ctx: RunContext) -> ToolResult:
        ctx.session.send_event("cart", ["tea"])
        return ToolResult("Marked.", native=SDKAgentLogEvent(name="verified"))

    def leave() -> ToolResult:
        return ToolResult("Left.", native=SDKAgentEndCallEvent())

    port = await host(app_with(mark, leave), [call("mark"), call("leave")], "Done.")
    async with dial(port) as platform:
        assert await platform.say("Go.") == "Done."
    assert [e["name"] for e in platform.received if e["type"] == "agent.log"] == ["verified"]
    assert "end_call" not in kinds(platform.received)


@pytest.mark.parametrize(("kind", "name"), [("webcall", "win"), ("chat", "Nguyen")])
async def test_words_are_respelt_only_for_the_voice(host, dial, scripted_model, kind, name):
    tool = function_tool(book, filler="Asking Nguyen.")
    app = app_with(tool, pronounce={"Nguyen": "win"})
    steps = call("book", day="Monday"), "You will see Dr Nguyen", "Bye."
    async with dial(await host(app, *steps), kind) as platform:
        said = await platform.request(("user", "Book."))
        await platform.request(("user", "Book."), ("assistant", said), ("user", "Thanks."))
    assert said == f"Asking {name}.You will see Dr {name}"
    assert scripted_model.last.texts("assistant") == ["Asking Nguyen.", "You will see Dr Nguyen"]
