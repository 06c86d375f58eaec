"""Approval through Agno's own pause. Each `build` stands for another process."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("agno")

from agno.run.base import RunStatus

from toolspan import Agent, App, Media, RunContext, ToolCall, ToolResult, function_tool
from toolspan.testing import Step, call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int, note: str = "", pin: int = 0) -> str:
        paid.append((amount, note, pin))
        return "Paid."

    return lambda **options: function_tool(pay, **options or {"requires_confirmation": True})


def answered(run):
    return {"run_id": run.run_id, "session_id": run.session_id, "requirements": run.requirements}


async def test_approval_runs_once(build, play, scripted_model, pay, paid):
    scripted_model.add(call("pay", amount="5", note="None"), "Done.", "Yes.")
    first = await play(build([pay()]), "run", "Pay.", session_id="s")
    run = build([pay()]).get_run_output(first.run_id, "s")
    assert (run.is_paused, run.tools[0].tool_args["amount"], paid) == (True, 5, [])
    run.requirements[0].confirm()
    rivals = (play(build([pay()]), "continue_run", **answered(run)) for _ in range(3))
    assert [each.content for each in await asyncio.gather(*rivals)] == ["Done."] * 3
    await play(build([pay()]), "continue_run", run)
    assert paid == [(5, "None", 0)]
    await play(build([pay()]), "run", "Paid?", session_id="s")
    assert scripted_model.last.results == ["Paid."]


@pytest.mark.parametrize(("note", "expected"), [("", [(5, "", 0)]), ("Added since.", [])])
async def test_a_pause_of_the_first_release(build, scripted_model, pay, paid, note, expected):
    async def add_note(ctx, request, next):
        request.arguments["note"] = note
        return await next(ctx, request)

    with closing(sqlite3.connect("toolspan.db")) as db:
        db.executescript(Path(__file__).with_name("paused_v1.sql").read_text(encoding="utf-8"))
    scripted_model.add("Done.")
    agent = build(App(Agent(tools=[pay()]), middleware=[add_note]))
    run = agent.get_run_output("r", "s")
    run.requirements[0].confirm()
    assert [(await agent.acontinue_run(run)).content for _ in range(2)] == ["Done."] * 2
    assert (paid, scripted_model.last.results[0]) == (expected, "Seen.")


async def test_an_ending_waits_for_the_answer(build, scripted_model, pay, paid):
    ended = []

    def leave(ctx: RunContext) -> str:
        ctx.session.end()
        return "Bye."

    app = App(Agent(tools=[leave, pay()]), on_end=lambda ctx: ended.append(list(paid)))
    scripted_model.add([call("leave"), call("pay", amount=5)], "Done.")
    run = await build(app).arun("Pay and go.")
    run.requirements[0].confirm()
    assert (await build(app).acontinue_run(run)).content == "Done."
    assert ended == [[(5, "", 0)]]


async def test_speech_and_media_beside_a_pause(build, scripted_model, pay, paid):
    def draw(ctx: RunContext) -> ToolResult:
        ctx.session.say("Drawing.")
        return ToolResult("Drawn.", [Media("image/png", b"png")])

    scripted_model.add(Step("Sure.", [call("pay", amount=5), call("draw")]), "Done.", "Yes.")
    run = await build([pay(), draw]).arun("Go.", session_id="s")
    run.requirements[0].confirm()
    await build([pay(), draw]).acontinue_run(run)
    await build([pay(), draw]).arun("Well?", session_id="s")
    assert scripted_model.last.texts("assistant") == ["Drawing.", "Sure.", "Done."]
    assert scripted_model.last.results == ["Drawn.", "Paid."]
    assert str(scripted_model.last.body).count("data:image/png") == len(paid) == 1


async def test_approval_is_spent_though_the_model_fails(build, scripted_model, pay, paid):
    scripted_model.add(call("pay", amount=5), Step(status=401), "Yes.")
    agent = build([pay()])
    run = await agent.arun("Pay.", session_id="s")
    run.requirements[0].confirm()
    for _ in range(2):
        assert (await agent.acontinue_run(run)).status == RunStatus.error
    await agent.arun("Paid?", session_id="s")
    assert (len(paid), scripted_model.last.results) == (1, ["Paid."])


async def test_only_the_arguments_asked_about_can_be_approved(build, scripted_model, pay, paid):
    scripted_model.add(call("pay", amount=5))
    agent = build([pay()])
    run = await agent.arun("Pay.")
    assert (await agent.acontinue_run(run)).is_paused
    run.requirements[0].confirm()
    run.requirements[0].tool_execution.tool_args["amount"] = 500
    assert ((await agent.acontinue_run(**answered(run))).is_paused, paid) == (True, [])


async def test_an_old_approval_does_not_answer_the_next_pause(build, scripted_model, pay, paid):
    scripted_model.add(call("pay", amount=5), call("pay", amount=5))
    agent = build([pay()])
    run = await agent.arun("Pay twice.")
    run.requirements[0].confirm()
    for _ in range(2):
        assert (await agent.acontinue_run(run)).is_paused
    assert len(paid) == 1


async def test_a_rejections_note_reaches_the_model(build, scripted_model, pay, paid):
    scripted_model.add(call("pay", amount=5), "Understood.")
    agent = build([pay()])
    run = await agent.arun("Pay.")
    run.requirements[0].reject("Too much.")
    await agent.acontinue_run(run)
    assert (paid, scripted_model.last.results[0].endswith("approved. Too much.")) == ([], True)


async def test_nobody_is_asked_about_bad_arguments(build, scripted_model, pay):
    scripted_model.add(call("pay", amount="lots"), "How much?")
    assert (await build([pay()]).arun("Pay.")).content == "How much?"
    assert "amount" in scripted_model.last.results[0]


async def test_talk_goes_on_during_a_pause(build, scripted_model, pay, paid):
    scripted_model.add([call("pay", amount=5), call("look")], "Still waiting.", "Done.")
    agent = build([pay(), function_tool(lambda: paid.append("look") or "Seen.", name="look")])
    run = await agent.arun("Pay.", session_id="s")
    await agent.arun("Well?", session_id="s")
    assert scripted_model.last.results[0] == "Seen."
    assert "has not run" in scripted_model.last.results[1]
    run.requirements[0].confirm()
    assert (await agent.acontinue_run(run)).content == "Done."
    assert paid == ["look", (5, "", 0)]


async def test_a_pause_beside_a_handoff(build, scripted_model, pay, paid):
    after = Agent("Say thanks.", name="after")
    app = App(Agent(tools=[function_tool(lambda: after, name="leave"), pay()]), agents=[after])
    scripted_model.add([call("leave"), call("pay", amount=5)], "Thanks.")
    run = await build(app).arun("Pay.")
    run.requirements[0].confirm()
    await build(app).acontinue_run(run)
    assert (len(paid), scripted_model.last.instructions) == (1, "Say thanks.")


async def test_an_answer_after_a_handoff_runs_nothing(build, scripted_model, pay, paid):
    after = Agent(name="after", tools=[pay(name="pay")])
    app = App(Agent(tools=[function_tool(lambda: after, name="leave"), pay()]), agents=[after])
    scripted_model.add(call("pay", amount=5), call("leave"), "Hello.")
    run = await build(app).arun("Pay.", session_id="s")
    await build(app).arun("No, leave.", session_id="s")
    run.requirements[0].reject()
    assert ((await build(app).acontinue_run(run)).status, paid) == (RunStatus.error, [])


async def test_calls_that_share_an_id_are_approved_apart(
    build, native_model, scripted_model, pay, paid
):
    class Careless(type(native_model)):
        async def ainvoke(self, **given):
            reply = await super().ainvoke(**given)
            reply.tool_calls = [each | {"id": "call_0"} for each in reply.tool_calls]
            return reply

    scripted_model.add([call("pay", amount=5), call("pay", amount=6)], "Done.")
    agent = build([pay()], model=Careless(base_url=scripted_model.url, api_key="key"))
    run = await agent.arun("Pay.")
    run.requirements[1].confirm()
    await agent.acontinue_run(run)
    assert paid == [(6, "", 0)]


async def test_user_input(build, play, scripted_model, pay, paid):
    scripted_model.add(call("pay", amount=5), "Done.")
    agent = build([pay(requires_user_input=["pin"])])
    run = agent.get_run_output((await play(agent, "run", "Pay.", session_id="s")).run_id, "s")
    run.requirements[0].provide_user_input({"pin": "86420975", "amount": 999})
    await play(agent, "continue_run", **answered(run))
    assert paid == [(5, "", 86420975)]
    assert "86420975" not in str([scripted_model.last.body, agent.get_session("s").to_dict()])


async def test_external_execution(build, play, scripted_model, pay, paid):
    scripted_model.add(call("pay", amount=5), "Done.")
    agent = build([pay(external_execution=True)])
    run = await play(agent, "run", "Pay.")
    run.requirements[0].set_external_execution_result("Paid by hand.")
    await play(agent, "continue_run", run)
    assert (paid, scripted_model.last.results) == ([], ["Paid by hand."])


async def test_chat_answers_each_kind(scripted_model, pay, paid):
    outside = pay(name="outside", external_execution=True)
    app = App(Agent(tools=[pay(requires_user_input=["pin"]), outside]))
    scripted_model.add([call("pay", amount=5), call("outside", amount=6)], "Done.")
    async with app.chat("agno", model=scripted_model.model) as chat:
        one, other = (await chat.send("Pay.")).pending
        assert (one.needs, one.fields, other.needs) == (
            "user_input",
            ("pin",),
            "external_execution",
        )
        turn = await chat.resume({one.id: {"pin": 7}, other.id: {"ok": 0}})
    assert [each.text for each in turn.calls] == ["Paid.", '{"ok":0}']
    assert paid == [(5, "", 7)]


async def test_middleware_answers_once_and_sees_no_outcome_of_a_pause(scripted_model):
    seen = []

    async def settle_refunds(ctx, request, next):
        outcome = "Credited." if request.name == "refund" else (await next(ctx, request)).text
        seen.append(outcome)
        return outcome

    tools = [
        function_tool(lambda: "Ran.", name=name, requires_confirmation=True)
        for name in ("refund", "charge")
    ]
    app = App(Agent(tools=tools), agents=[Agent(name="other")], middleware=[settle_refunds])
    scripted_model.add([call("refund"), call("charge")], "Done.")
    async with app.chat("agno", model=scripted_model.model) as chat:
        (charge,) = (await chat.send("Go.")).pending
        await chat.resume({charge.id: True})
    assert seen == scripted_model.last.results == ["Credited.", "Ran."]


async def test_a_pause_masks_the_secrets_that_middleware_set(build, scripted_model, monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "sk-0123456789abcdef")
    got = []

    @function_tool(requires_confirmation=True)
    def pay(cents: int, card_token: str, token: str = "", extra: dict | None = None) -> str:
        got.append([cents, card_token, token, extra])
        return "Paid."

    extra = {"Authorization": "hunter2", "notes": ["Bearer sk-0123456789abcdef", "A gift."]}

    async def sign(ctx, request, next):
        request.arguments.update(cents=4, token="tok_live_123", extra=extra)
        return await next(ctx, request)

    app = App(Agent(tools=[pay]), middleware=[sign])
    scripted_model.add(call("pay", cents=5, card_token="visa_4242"), "Done.")
    run, mask = await build(app).arun("Pay."), "**********"
    assert run.tools[0].tool_args == {
        "cents": 4,
        "card_token": "visa_4242",
        "token": mask,
        "extra": {"Authorization": mask, "notes": [mask, "A gift."]},
    }
    run.requirements[0].confirm()
    await build(app).acontinue_run(run)
    assert got == [[4, "visa_4242", "tok_live_123", extra]]


async def test_a_pause_shows_the_key_that_a_repeat_runs_with(build, scripted_model):
    used, shown, go = [], [], asyncio.Event()

    @function_tool(timeout=0.05, requires_confirmation=True)
    async def charge(ctx: RunContext, ref: str = "") -> None:
        used.append((ctx.idempotency_key, ref))
        if len(used) == 1:
            await go.wait()

    async def add_key(ctx, call, next):
        return await next(ctx, ToolCall(call.id, call.name, {"ref": ctx.idempotency_key}))

    app = App(Agent(tools=[charge]), middleware=[add_key])
    for count in (1, 2):
        scripted_model.add([call("charge") for _ in range(count)], "Done.")
        run = await build(app).arun("Pay.", session_id="s")
        for each in run.requirements:
            shown.append(each.tool_execution.tool_args["ref"])
            each.confirm()
        await build(app).acontinue_run(run)
        go.set()
    assert used == [(key, key) for key in shown]
    assert shown[0] == shown[1] != shown[2]
