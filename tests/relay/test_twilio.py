import asyncio
import time
from types import SimpleNamespace

import pytest

from toolspan import Agent, App, ConfigError, Idle, RunContext, ToolResult, function_tool
from toolspan.testing import call
from toolspan.testing.conformance.rig import app_with, eventually

pytestmark = pytest.mark.parametrize("vendor", ["twilio"], indirect=True)

PUBLIC = "https://agent.example"
HELLO = "Hello, and thank you for calling the shop. How can I help you today?"


async def test_a_call_behind_a_proxy_from_its_twiml_to_a_warm_transfer(vendor):
    briefing = "Ada <Hangup/> & co want 50% back?"

    def person(ctx: RunContext) -> str:
        ctx.session.transfer("sip:desk@pbx.example", briefing=briefing)
        return "Transferring."

    app = app_with(person, hints=["Ada", "<b>,c"])
    relay = {"voice": "Joanna", "speechtimeout": 900}
    await vendor.serve(app, call("person"), "One moment.", public_url=PUBLIC, relay=relay)
    platform = vendor.platform()
    (connect,) = await platform.twiml(f"{PUBLIC}/voice?plan=a%26b", CallSid="CA1", FromCity="")
    attributes = connect[0].attrib
    platform.url = attributes.pop("url")
    assert platform.url.startswith("wss://agent.example/relay/")
    assert attributes == {
        "hints": "Ada,<b> c",
        "voice": "Joanna",
        "speechTimeout": "900",
        "events": "speaker-events",
        "applicationReconnect": "true",
    }
    assert connect[0][0].attrib == {"name": "plan", "value": "a&b"}
    await platform.dial()
    assert await platform.talk("A person.") == "One moment."
    end = await platform.read()
    await platform.socket.close()
    ((person,),) = await platform.twiml(connect.get("action"), HandoffData=end["handoffData"])
    assert (end["type"], person.tag, person.text) == ("end", "Sip", "sip:desk@pbx.example")
    assert [(each.tag, each.text) for each in await platform.twiml(person.get("url"))] == [
        ("Say", briefing)
    ]


async def test_webhooks_are_verified(vendor):
    await vendor.serve(app_with(), public_url=PUBLIC)
    stranger, twilio = vendor.platform(secret="wrong"), vendor.platform()
    for path in ("/voice", "/after/1", "/briefing?text=a"):
        assert (await stranger.post(PUBLIC + path)).status_code == 403
        assert (await twilio.post(f"https://other.example{path}")).status_code == 403
    assert (await twilio.post(f"{PUBLIC}/voice", Padding="x" * 70_000)).status_code == 413
    assert (await twilio.twiml(f"{PUBLIC}/after/1", SessionStatus="failed"))[0].tag == "Hangup"


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"relay": {"vioce": "a"}}, "Did you mean 'voice'"),
        ({"relay": {"welcome_greeting": "Hi."}}, "on_enter"),
        ({"public_url": "agent.example"}, "public_url"),
    ],
)
async def test_wrong_settings(vendor, settings, told):
    with pytest.raises(ConfigError, match=told):
        await vendor.serve(app_with(), **settings)


async def test_native_actions_and_uninterruptible_speech(vendor):
    from toolspan_relay.twilio import Play, SendDigits

    def act(ctx: RunContext) -> ToolResult:
        ctx.session.say("We record calls.", interruptible=False)
        return ToolResult("ok", native=SendDigits("1#"))

    def play() -> ToolResult:
        return ToolResult("ok", native=Play(f"{PUBLIC}/a.mp3"))

    platform = await vendor.call(app_with(act, play), call("act"), call("play"), "Done.")
    await platform.say("Go.")
    assert [await platform.read() for _ in range(3)] == [
        {"type": "text", "token": "We record calls.", "last": True, "interruptible": False},
        {"type": "sendDigits", "digits": "1#"},
        {"type": "play", "source": f"{PUBLIC}/a.mp3"},
    ]
    await platform.reply()
    await platform.hear_only("We")
    vendor.model.add("Yes.")
    await platform.talk("Wait.")
    assert vendor.history() == ["Go.", "We record calls.", "ok", "ok", "Wait."]


async def test_drafts_are_not_turns_and_keys_are_one(vendor):
    platform = await vendor.call(app_with(), "Thanks.")
    await platform.send(type="prompt", voicePrompt="My pin", last=False)
    for key in "12#":
        await platform.send(type="dtmf", digit=key)
    assert await platform.reply() == "Thanks."
    assert vendor.history() == ["(Pressed on the keypad: 12#)"]


async def test_a_nudge_waits_for_both_voices_and_can_be_cut_off(vendor):
    app = App(Agent(), idle=Idle(after=0.05), on_start=lambda ctx: ctx.session.say(HELLO))
    platform = await vendor.call(app, "A long answer. " * 20, "Still there?", "Good.")
    await platform.reply()
    await platform.talk("Hi.")
    await platform.send(type="info", name="agentSpeaking", value="on")
    await platform.send(type="info", name="clientSpeaking", value="on")
    await platform.send(type="info", name="agentSpeaking", value="off")
    await asyncio.sleep(0.2)
    assert len(vendor.model.requests) == 1
    await platform.send(type="info", name="clientSpeaking", value="off")
    assert await platform.reply() == "Still there?"
    await platform.send(type="info", name="clientSpeaking", value="on")
    await platform.hear_only("")
    await platform.talk("Yes.")
    assert vendor.history() == [HELLO, "Hi.", "A long answer. " * 20, "Yes."]


async def test_on_an_outbound_call_the_caller_is_who_was_dialled(vendor):
    callers = []
    await vendor.serve(app_with(on_start=lambda ctx: callers.append(ctx.session.caller)))
    await (platform := vendor.platform()).connect()
    numbers = {"from": "+15550100", "to": "+15550199"}
    await platform.send(type="setup", callSid="CA1", direction="outbound-api", **numbers)
    await eventually(lambda: callers)
    assert callers == ["+15550199"]


async def test_a_transfer_that_went_into_a_dead_socket_is_sent_again(vendor):
    def person(ctx: RunContext) -> None:
        ctx.session.transfer("+15550199")

    platform = await vendor.call(app_with(person), call("person"), "One moment.")
    await platform.say("A person.")
    while (end := await platform.read())["type"] != "end":
        pass
    await platform.dial()
    assert await platform.read() == end
    await platform.twiml(f"http://{vendor.address}/after/call-1", HandoffData=end["handoffData"])


async def test_the_call_ends_when_twilio_asks_what_follows(vendor):
    ended = []
    app = app_with(on_end=ended.append)
    platform = await vendor.call(app, "Hello.", reconnect_timeout=600)
    await platform.talk("Hi.")
    await platform.twiml(f"http://{vendor.address}/after/call-1", SessionStatus="completed")
    platform.drop()
    await eventually(lambda: ended)


async def test_a_cough_over_the_filler_does_not_lose_the_result(vendor, monkeypatch):
    monkeypatch.setattr("toolspan.runtime.silence.LULL_SECONDS", 0.01)
    released = asyncio.Event()

    @function_tool(filler="One moment.")
    async def pay() -> str:
        await released.wait()
        return "Paid."

    platform = await vendor.call(app_with(pay), call("pay"), "It is paid.")
    assert await platform.talk("Pay.") == "One moment."
    await platform.hear_only("One")
    (held,) = vendor.server.calls.values()
    await eventually(lambda: held.is_cut_short)
    released.set()
    assert await platform.reply() == "It is paid."
    assert vendor.history() == ["Pay.", "One", "Paid."]


async def test_a_restarted_server_does_not_start_a_call_again(vendor, monkeypatch):
    await vendor.serve(app_with(), "Hello.", "Still here.", public_url=PUBLIC)
    platform = vendor.platform()
    (connect,) = await platform.twiml(f"{PUBLIC}/voice")
    platform.url = connect[0].attrib["url"]
    await platform.dial()
    await platform.talk("Hi.")
    a_minute_on = SimpleNamespace(time=lambda: time.time() + 60)
    monkeypatch.setattr("toolspan_relay.twilio.server.time", a_minute_on)
    await platform.dial()
    assert await platform.talk("Are you there?") == "Still here."
    platform.drop()
    await vendor.serve(app_with(), public_url=PUBLIC)
    platform.address = vendor.address
    await platform.connect()
    assert await platform.closure() == (1008, "This call is over, or another process holds it.")


async def test_the_agents_words_are_never_markup(vendor):
    platform = await vendor.call(app_with(), 'Hello, <break time="9s"/> Ada.')
    assert await platform.talk("Hi.") == 'Hello, \uff1cbreak time="9s"/\uff1e Ada.'
