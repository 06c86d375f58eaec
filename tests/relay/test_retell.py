import asyncio

import pytest

from toolspan import Agent, App, ConfigError, Idle, RunContext, ToolResult, function_tool
from toolspan.testing import Step, call
from toolspan.testing.conformance.rig import app_with, eventually

pytestmark = pytest.mark.parametrize("vendor", ["retell"], indirect=True)


async def test_the_config_comes_first_and_then_the_greeting(vendor):
    platform = await vendor.call(app_with(on_start=lambda ctx: ctx.session.say("Hello.")))
    assert await platform.reply() == "Hello."
    config = {"auto_reconnect": True, "call_details": True}
    assert platform.frames[0] == {"response_type": "config", "config": config}


async def test_a_transcript_update_is_no_turn_and_no_interruption(vendor):
    platform = await vendor.call(app_with(), Step("At nine.", delay=0.1))
    await platform.say('"interaction_type": "update_only"')
    await platform.send(interaction_type="update_only", transcript=platform.lines())
    assert (await platform.reply(), len(vendor.model.requests)) == ("At nine.", 1)


async def test_a_transfer_that_the_caller_talks_over_is_sent_again(vendor):
    transfers = []

    def person(ctx: RunContext) -> str:
        transfers.append(ctx.session.transfer("+15550199"))
        return "Transferring."

    platform = await vendor.call(app_with(person), call("person"), "One moment.")
    for line in ("A person.", "Thanks."):
        await platform.talk(line)
        assert platform.frames[-1]["transfer_number"] == "+15550199"
        assert "end_call" not in platform.frames[-1]
    assert (len(transfers), len(vendor.model.requests)) == (1, 2)


async def test_a_turn_that_a_noise_cut_off_is_taken_up_again(vendor):
    platform = await vendor.call(app_with(), Step("Never.", delay=30), "At nine.")
    await platform.say("When?")
    await eventually(lambda: vendor.model.requests)
    await platform.send(interaction_type="update_only", turntaking="user_turn", transcript=[])
    assert await platform.reply() == ""
    platform.turn += 1
    await platform.ask("reminder_required")
    assert (await platform.reply(), vendor.history()) == ("At nine.", ["When?"])


@pytest.mark.parametrize(("idle", "nudge"), [(None, "Still there?"), (Idle(after=60), "")])
async def test_a_reminder_nudges_unless_the_app_keeps_the_time(vendor, idle, nudge):
    platform = await vendor.call(App(Agent(), idle=idle), "Hello.", "Still there?")
    await platform.talk("Hi.")
    platform.turn += 1
    await platform.ask("reminder_required")
    assert await platform.reply() == nudge


async def test_the_agent_never_speaks_over_the_caller(vendor, monkeypatch):
    monkeypatch.setattr("toolspan.runtime.silence.LULL_SECONDS", 0.01)
    released = asyncio.Event()

    @function_tool(background=True)
    async def look(ctx: RunContext) -> str:
        await released.wait()
        ctx.session.say("Found it.")
        return "Nine."

    platform = await vendor.call(app_with(look), call("look"), "Looking.", "Nine left.")
    await platform.talk("Any tea?")
    await platform.send(interaction_type="update_only", turntaking="user_turn", transcript=[])
    await platform.ping()
    released.set()
    await asyncio.sleep(0.1)
    assert await platform.talk("Green tea.") == "Found it. Nine left."
    assert "agent_interrupt" not in str(platform.frames)


async def test_a_native_action_and_uninterruptible_speech(vendor):
    from toolspan_relay.retell import UpdateAgent

    def act(ctx: RunContext) -> ToolResult:
        ctx.session.say("We record calls.", interruptible=False)
        return ToolResult("ok", native=UpdateAgent({"responsiveness": 0.5}))

    platform = await vendor.call(app_with(act), call("act"), "Done.")
    await platform.talk("Go.")
    protected = [each["content"] for each in platform.frames if "no_interruption_allowed" in each]
    assert protected == ["We record calls. "]
    update = {"response_type": "update_agent", "agent_config": {"responsiveness": 0.5}}
    assert update in platform.frames


@pytest.mark.parametrize("token", ["", "short", "long/enough/but/with/slashes"])
async def test_the_token_must_suit_a_url(vendor, token):
    with pytest.raises(ConfigError, match="16 letters"):
        await vendor.serve(app_with(), token=token)
