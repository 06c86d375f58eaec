"""The built agent, driven with Agno's own API."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest

pytest.importorskip("agno")

from agno.db.sqlite import AsyncSqliteDb, SqliteDb
from agno.exceptions import InputCheckError
from agno.media import File, Image
from agno.models.message import Message
from agno.run.base import RunStatus
from pydantic import BaseModel

from toolspan import Agent, App, ConfigError, DefinitionError, Media, RunContext, ToolResult
from toolspan.testing import Step, call


async def add(ctx: RunContext, item: str) -> list[str]:
    before = ctx.userdata.get("items", [])
    await asyncio.sleep(0.01)
    ctx.userdata["items"] = [*before, item]
    return ctx.userdata["items"]


def adds_what_it_hears(request):
    last = request.messages[-1]
    return call("add", item=last["content"]) if last["role"] == "user" else last["content"]


class Till(Agent):
    def __init__(self):
        super().__init__("Take payment.", tools=[add])


def to_till(ctx: RunContext) -> Till:
    ctx.session.say("Hold on.")
    return Till()


def sql(statement, *values):
    with closing(sqlite3.connect("toolspan.db")) as db, db:
        return db.execute(statement, values).fetchall()


async def test_handoff_within_a_run_and_after_a_restart(build, play, scripted_model):
    scripted_model.add([call("add", item="None"), call("to_till")], "Till here.")
    run = await play(build([add, to_till]), "run", "Hi {items}", session_id="s")
    assert (run.status, run.content) == (RunStatus.completed, "Hold on. Till here.")
    assert [(each.tool_name, each.result) for each in run.tools] == [
        ("add", '["None"]'),
        ("to_till", "Transferred to till."),
    ]
    assert run.metrics.total_tokens == 4
    scripted_model.add(call("add", item="jam"), "Done.")
    restarted = build([add, to_till])
    await play(restarted, "run", "More.", session_id="s", session_state={"items": "forged"})
    assert scripted_model.last.instructions == "Take payment."
    assert scripted_model.last.texts("user") == ["Hi {items}", "More."]
    assert scripted_model.last.results[-1] == '["None","jam"]'
    assert len(restarted.get_session("s").runs) == 2


async def test_runs_with_no_session_share_nothing(build, play, scripted_model):
    scripted_model.otherwise = adds_what_it_hears
    agent = build([add])
    assert [(await play(agent, "run", item)).content for item in "ab"] == ['["a"]', '["b"]']


async def test_overlapping_runs_keep_every_change(build, play, scripted_model):
    scripted_model.otherwise = adds_what_it_hears
    agents = [build([add]), build([add])] * 3
    runs = (play(agent, "run", str(n), session_id="s") for n, agent in enumerate(agents))
    await asyncio.gather(*runs)
    conversation = await agents[0].aget_conversation("s")
    assert sorted(conversation.session.userdata["items"]) == list("012345")
    assert sorted(scripted_model.last.texts("user")) == list("012345")


async def test_a_finished_call_survives_a_model_failure(build, scripted_model):
    scripted_model.add(call("add", item="tea"), Step("key sk-1 is wrong", status=401), "Yes.")
    agent = build([add], apology="Try again.")
    run = await agent.arun("Tea.", session_id="s")
    assert (run.status, run.content) == (RunStatus.error, "Try again.")
    await agent.arun("Did it work?", session_id="s")
    assert scripted_model.last.results == ['["tea"]']


async def test_a_slow_model_ends_the_run(build, scripted_model):
    scripted_model.add(Step("Late.", delay=60))
    assert (await build([], model_timeout=0.05).arun("Hi.")).status == RunStatus.error


async def test_failing_instructions_are_not_shown(build):
    run = await build(App(Agent(lambda ctx: ctx.userdata["hunter2"]))).arun("Hi.")
    assert run.status == RunStatus.error
    assert "hunter2" not in run.content


@pytest.mark.parametrize("how", ["cancel the task", "drop the stream", "cancel_run"])
async def test_a_call_outlives_its_client(build, scripted_model, how):
    started, release = asyncio.Event(), asyncio.Event()

    async def book(ctx: RunContext) -> str:
        ctx.session.say("Booking.")
        started.set()
        await release.wait()
        ctx.userdata["booked"] = True
        return "Booked."

    scripted_model.add(call("book"), "Yes.")
    agent = build([book])
    if how == "cancel the task":
        task = asyncio.create_task(agent.arun("Book.", session_id="s"))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
    else:
        events = agent.arun("Book.", session_id="s", stream=True)
        while (event := await anext(events)).content != "Booking.":
            pass
        await (events.aclose() if how == "drop the stream" else agent.acancel_run(event.run_id))
    release.set()
    assert (await agent.arun("Is it booked?", session_id="s")).content == "Yes."
    assert scripted_model.last.results == ["Booked."]
    assert (await agent.aget_conversation("s")).session.userdata == {"booked": True}


def test_finished_calls_are_saved_when_the_loop_closes(build, scripted_model):
    scripted_model.add(call("add", item="tea"), Step("Late.", delay=60), "Yes.")
    agent = build([add])

    async def leave_early():
        task = asyncio.create_task(agent.arun("Tea.", session_id="s"))
        while len(scripted_model.requests) < 2 and not task.done():
            await asyncio.sleep(0.01)

    asyncio.run(leave_early())
    agent.run("Did it work?", session_id="s")
    assert scripted_model.last.results == ['["tea"]']


@pytest.mark.parametrize(
    ("write", "has_run"), [("UPDATE ON agno_sessions", False), ("INSERT ON agno_runs", True)]
)
async def test_a_failed_save_says_whether_tools_ran(build, play, scripted_model, write, has_run):
    scripted_model.otherwise = adds_what_it_hears
    agent = build([add])
    await play(agent, "run", "a", session_id="s")
    sql(f"CREATE TRIGGER full BEFORE {write} BEGIN SELECT RAISE(FAIL, 'full'); END")
    run = await play(agent, "run", "b", session_id="s")
    assert run.status == RunStatus.error
    assert "not saved" in run.content
    assert ("Tools have run" in run.content) == has_run
    sql("DROP TRIGGER full")
    run = await play(build([add]), "run", "c", session_id="s")
    assert run.content == ('["a","b","c"]' if has_run else '["a","c"]')


async def test_an_unstorable_value_is_an_error(build, play, scripted_model, caplog):
    def keep(ctx: RunContext) -> str:
        ctx.userdata["lock"] = threading.Lock()
        return "Kept."

    scripted_model.add(call("add", item="tea"), call("keep"), "Done.")
    agent = build([add, keep])
    assert (await play(agent, "run", "Go.", session_id="s")).status == RunStatus.error
    assert "userdata['lock']" in caplog.text
    assert (await agent.aget_conversation("s")).session.userdata == {"items": ["tea"]}


async def test_state_that_cannot_be_opened_is_left_alone(build, play, scripted_model):
    scripted_model.otherwise = adds_what_it_hears
    agent = build([add])
    await agent.arun("a", session_id="s")
    sql("UPDATE agno_sessions SET session_data = ?", json.dumps({"toolspan": '{"version":99}'}))
    before = sql("SELECT * FROM agno_sessions"), sql("SELECT * FROM agno_runs")
    run = await play(agent, "run", "b", session_id="s")
    assert (run.status, run.content) == (RunStatus.error, "The stored state cannot be opened")
    assert (sql("SELECT * FROM agno_sessions"), sql("SELECT * FROM agno_runs")) == before


async def test_another_user_cannot_join_a_session(build, scripted_model):
    scripted_model.otherwise = adds_what_it_hears
    agent = build([add])
    await agent.arun("a", session_id="s", user_id="ann")
    assert (await agent.arun("b", session_id="s", user_id="bob")).status == RunStatus.error
    assert (await agent.arun("c", session_id="s")).content == '["a","c"]'


async def test_a_run_id_cannot_replace_history(build, scripted_model):
    scripted_model.add("Hello.")
    agent = build([])
    await agent.arun("One.", session_id="s", run_id="r")
    for session in ("s", "another", None):
        assert "exists" in (await agent.arun("Two.", session_id=session, run_id="r")).content
    scripted_model.add("Again.")
    await agent.arun("Three.", session_id="s")
    assert scripted_model.last.texts("user") == ["One.", "Three."]


async def test_one_run_id_in_two_sessions_at_once(build, scripted_model):
    scripted_model.otherwise = "Hello."
    agent = build([])
    runs = await asyncio.gather(*(agent.arun("Hi.", session_id=s, run_id="r") for s in "ab"))
    assert [run.status for run in runs] == [RunStatus.completed, RunStatus.error]


async def test_an_infinite_argument_does_not_spoil_the_save(build, scripted_model):
    scripted_model.add(call("add", '{"item": 1e999}'), "Sorry.")
    run = await build([add]).arun("Go.")
    assert (run.status, run.tools[0].tool_args) == (RunStatus.completed, {})


async def test_ending(build, scripted_model):
    scripted_model.add("Hello.")
    ended = []
    agent = build(App(Agent(), on_end=lambda ctx: ended.append(ctx.session.user_id)))
    await agent.arun("Hi.", session_id="s", user_id="ann")
    await asyncio.gather(agent.aend_conversation("s"), agent.aend_conversation("s"))
    assert ended == ["ann"]
    assert "has ended" in (await agent.arun("Hi.", session_id="s")).content


@pytest.mark.parametrize("kind", [SqliteDb, AsyncSqliteDb])
async def test_native_database_and_models(build, scripted_model, native_model, kind):
    db = kind(db_file="own.db")
    expert = Agent(name="expert", options={"agno": {"model": replace(native_model, id="large")}})

    def escalate():
        return expert

    scripted_model.add("A", call("escalate"), "B")
    agent = build(App(Agent(tools=[escalate]), agents=[expert]), db=db, model=native_model)
    await agent.arun("One.", session_id="s")
    await agent.arun("Two.", session_id="s")
    assert [each.body["model"] for each in scripted_model.requests] == ["native", "native", "large"]
    assert scripted_model.last.texts("user") == ["One.", "Two."]
    if kind is AsyncSqliteDb:
        await db.close()


async def test_one_native_model_serves_run_and_arun(build, scripted_model, native_model):
    scripted_model.otherwise = "Hello."
    agent = build([], model=native_model)
    assert (await agent.arun("Hi.")).content == "Hello."
    assert (await asyncio.to_thread(agent.run, "Hi.")).content == "Hello."


async def test_media(build, play, scripted_model):
    def convert(ctx: RunContext) -> ToolResult:
        seen = [(each.mime_type, each.data) for each in ctx.media]
        return ToolResult(seen, [Media("image/png", b"png"), Media("application/x-raw", b"raw")])

    scripted_model.add(call("convert"), "Done.", "Yes.")
    agent = build([convert])
    sent = {
        "images": [Image(content=b"a", format="gif")],
        "files": [File(content=b"b", filename="b.csv")],
    }
    run = await play(agent, "run", "Look.", session_id="s", **sent)
    assert scripted_model.last.results == ['[["image/gif","a"],["text/csv","b"]]']
    assert (run.images[0].content, run.files[0].content) == (b"png", b"raw")
    assert (await play(build([convert]), "run", "Again?", session_id="s")).content == "Yes."
    assert scripted_model.last.results


async def test_refused_media_does_not_spoil_the_session(build, scripted_model):
    scripted_model.otherwise = lambda r: Step(
        "Hello.", status=400 if "image_url" in str(r) else 200
    )
    agent = build([])
    await agent.arun("Look.", session_id="s", images=[Image(content=b"bad")])
    assert (await agent.arun("Hello?", session_id="s")).status == RunStatus.completed


@pytest.mark.parametrize("kind", ["image/png", "audio/mpeg", "video/mp4", "text/plain"])
@pytest.mark.parametrize("data", [b"", b"\xff\x00"])
async def test_any_returned_media_can_be_stored(build, scripted_model, kind, data):
    def draw() -> ToolResult:
        return ToolResult("Drawn.", [Media(kind, data)])

    scripted_model.add(call("draw"), "Done.", "Yes.")
    runs = [await build([draw]).arun("Draw.", session_id="s") for _ in range(2)]
    assert [run.content for run in runs] == ["Done.", "Yes."]


async def test_input_as_messages_or_none(build, scripted_model):
    scripted_model.add("Hello.", "Yes.")
    agent = build([])
    await agent.arun(None, session_id="s")
    given = [Message(role="assistant", content="Tea?"), Message(role="user", content="Please.")]
    await agent.arun(given, session_id="s")
    said = scripted_model.last.texts("developer", "system", "assistant", "user")
    assert said == ["Help.", "Hello.", "Tea?", "Please."]


async def test_output_schema(build, play, scripted_model):
    class Receipt(BaseModel):
        total: int

    scripted_model.add(call("add", item="tea"), '{"total": 3}')
    run = await play(build([add]), "run", "Tea.", output_schema=Receipt)
    assert run.content == Receipt(total=3)


def test_print_response(build, scripted_model, capsys):
    scripted_model.add(call("add", item="tea"), "One tea.")
    build([add]).print_response("Tea.", stream=True)
    assert "One tea." in capsys.readouterr().out


async def test_chat_leaves_nothing_on_disk(scripted_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scripted_model.add("Hello.")
    async with App(Agent()).chat("agno", model=scripted_model.model) as chat:
        await chat.send("Hi.")
    assert not list(tmp_path.iterdir())


def test_what_would_be_ignored_is_refused(build):
    with pytest.raises(InputCheckError, match="background"):
        build([]).arun("Hi.", background=True)
    agent = build([])
    agent.add_tool(add)
    with pytest.raises(ConfigError, match="export_tools"):
        agent.run("Hi.")
    with pytest.raises(DefinitionError, match="'voice'"):
        build(App(Agent(options={"agno": {"voice": "ash"}})))


def test_an_unknown_option_from_config_is_refused(build, tmp_path):
    (tmp_path / "toolspan.toml").write_text('[agents.agent.agno]\nvoice = "ash"')
    with pytest.raises(DefinitionError, match="'voice'"):
        build([])
