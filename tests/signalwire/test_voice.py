"""Events, native actions, silence, words, transfers and history limits."""

import json
import time

import httpx
import pytest

from toolspan import (
    Agent,
    App,
    DefinitionError,
    Idle,
    RunContext,
    Task,
    ToolResult,
    export_tools,
    function_tool,
)
from toolspan.adapter import Caller
from toolspan.testing import call as model_call

SMS = {"to_number": "+15550100", "from_number": "+15550101", "body": "Your order is ready."}


@pytest.fixture
def result():
    from toolspan_signalwire.sdk import FunctionResult

    return FunctionResult


def assert_valid(agent, name, verb):
    assert agent.schema_utils.full_validation_available
    assert not agent.schema_utils.validate_verb(name, verb)[1]


async def test_the_document_has_idle_times_words_and_a_protected_greeting(build, dial):
    class Desk(Agent):
        def on_enter(self):
            self.session.say("Calls are recorded.", interruptible=False)
            self.session.send_event("ready")

    idle = Idle(after=8, instructions="Ask ${them}.", hang_up_after=15)
    words = {"hints": ["naan"], "pronounce": {"dal": "daal"}}
    app = App(Desk, agents=[Agent(name="till", history_limit=0)], idle=idle, **words)
    call = await dial(agent := build(app))
    assert_valid(agent, "ai", call.ai)
    assert call.ai["params"].items() >= {
        ("attention_timeout", 10_000),
        ("attention_timeout_prompt", "Ask $\u2060{them}."),
        ("inactivity_timeout", 25_000),
        ("static_greeting", "Calls are recorded."),
        ("static_greeting_no_barge", True),
    }
    assert call.ai["hints"] == ["naan"]
    assert call.ai["pronounce"] == [{"replace": "dal", "with": "daal", "ignore_case": True}]
    opening = str((await call.deliver(call.request("startup_hook")))["action"])
    assert "user_event" in opening and "recorded" not in opening
    adapter, plan = agent.plan.rebuild()
    assert any("after=10" in str(each) for each in adapter.check(plan, False))


@pytest.mark.parametrize("is_exported", [False, True])
async def test_an_sms_an_event_and_a_briefing_are_valid_swml(sdk, build, dial, result, is_exported):
    def finish(ctx: RunContext) -> ToolResult:
        assert ctx.session.backend == "signalwire"
        ctx.session.send_event("cart", {"note": "%{a} \\${b}"})
        ctx.session.transfer("+15550199", briefing="Ada says:\n${global_data.x}")
        return ToolResult("Sent.", native=result().send_sms(**SMS))

    agent = sdk.AgentBase("mine", basic_auth=("a", "b")) if is_exported else build([finish])
    for each in export_tools([finish] * is_exported, "signalwire"):
        agent.define_tool(**each)
    call = await dial(agent)
    reply, verbs = await call.deliver(call.request("finish")), {}
    for action in (each["SWML"] for each in reply["action"] if "SWML" in each):
        verbs |= action["sections"]["main"][0]
    for name, verb in verbs.items():
        assert_valid(agent, name, verb)
    assert (reply["response"], verbs["send_sms"]) == ("Sent.", SMS)
    assert json.loads(verbs["user_event"]["event"]["json"]) == {"note": "%{a} \\${b}"}
    assert verbs["connect"]["confirm"] == [
        {"play": {"url": "say:Ada says: $\u2060{global_data.x}"}}
    ]
    assert "${" not in str(verbs) and "%{" not in str(verbs)


async def test_the_stand_in_sends_the_sms(build, result, scripted_model):
    from toolspan_signalwire.standin import StandIn

    def text_me() -> ToolResult:
        return ToolResult("Sent.", native=result("It may take a minute.").send_sms(**SMS))

    scripted_model.add(model_call("text_me"), "Done.")
    transport = httpx.ASGITransport(build([text_me]).get_app())
    async with httpx.AsyncClient(transport=transport) as http:
        call = StandIn(http, scripted_model.model, Caller("call-1"), lambda event: None)
        await call.dial("http://line:pass-word@127.0.0.1/")
        await call.send("Text me.")
        await call.hang_up()
    assert call.verbs == [{"send_sms": SMS}]
    assert scripted_model.last.results == ["Sent.\n\nIt may take a minute."]


@pytest.mark.parametrize(
    "action",
    [("change_step", "x"), ("unset_global_data", "toolspan_state"), ("say", {"not JSON"})],
)
async def test_an_action_that_would_break_the_call_is_refused(build, dial, result, action):
    def act() -> ToolResult:
        return ToolResult("Done.", native=result().add_action(*action))

    call = await dial(build([act]))
    reply = await call.deliver(call.request("act"))
    assert ("not carried out" in reply["response"], len(reply["action"])) == (True, 1)


def nudge(seconds_ago):
    when = (time.time() - seconds_ago) * 1e6
    return {"role": "system-log", "action": "attention_timeout", "timestamp": when}


@pytest.mark.parametrize(
    ("seconds_ago", "then", "fields", "reason"),
    [
        (20, [], {}, "idle"),
        (2, [], {}, "hung_up"),
        (20, [{"role": "user", "content": "Bye."}], {}, "hung_up"),
        (2, [{"role": "system-log", "metadata": {"reason": "inactivity_timeout"}}], {}, "idle"),
        (2, [], {"fatal_error": True}, "error"),
    ],
)
async def test_why_the_call_ended(build, dial, seconds_ago, then, fields, reason):
    reasons = []
    idle = Idle(after=10, hang_up_after=20)
    app = App(Agent(), idle=idle, on_end=lambda ctx: reasons.append(ctx.session.end_reason))
    call = await dial(build(app))
    await call.deliver(call.request("hangup_hook", [nudge(seconds_ago), *then]) | fields)
    assert reasons == [reason]


class GetPin(Task[int]):
    history_limit = 0


def ask() -> GetPin:
    return GetPin()


async def test_the_asker_has_its_history_again_after_a_task_that_hid_it(scripted_model):
    scripted_model.add(model_call("ask"), "PIN?", model_call("submit_get_pin", answer=7), "Good.")
    async with App(Agent(tools=[ask])).chat("signalwire", model=scripted_model.model) as chat:
        await chat.send('I am "${Ada}".')
        assert "Ada" not in str(scripted_model.last.messages)
        await chat.send("Seven.")
    last = scripted_model.last
    assert '{"user": "I am \\"$\u2060{Ada}\\"."}' in last.instructions
    assert (last.texts("user"), last.results) == (["Seven."], ["7"])
    assert "Seven." not in last.instructions


async def test_a_wipe_that_was_lost_is_sent_again_and_only_then(build, dial):
    call, line = await dial(build([ask])), [{"role": "user", "content": "Hello."}]
    await call.deliver(call.request("ask", line))
    wipes = []
    for _ in range(2):
        line.append({"role": "tool", "content": "A result."})
        reply = await call.deliver(call.request("submit_get_pin", line, answer="wrong"))
        call.apply(reply)
        wipes.append({"change_context": "isolated"} in reply["action"])
    assert wipes == [True, False]


def test_a_voice_must_be_text(build):
    with pytest.raises(DefinitionError, match="must be text"):
        build(App(Agent(options={"signalwire": {"voice": ["rime.spore"]}})))


async def test_on_message_waits_for_the_whole_line(build, dial):
    lines = []
    look = function_tool(lambda: "Found.", name="look")
    agent = build(App(Agent(tools=[look]), on_message=lambda ctx, line: lines.append(line[1])))
    call, log = await dial(agent), [{"role": "user", "content": "Two "}]
    await call.use("look", log)
    await call.use("hangup_hook", [*log, {"role": "user", "content": "teas."}])
    assert lines == ["Two teas."]
