"""Stored state in Agno's database, and the data of Agno's own tools."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("agno")

from agno.agent import Agent as AgnoAgent
from agno.db.sqlite import SqliteDb
from agno.run import RunContext as AgnoContext
from agno.session import AgentSession
from agno.tools import Toolkit, tool

from toolspan import Agent, App, RunContext, Toolset, function_tool
from toolspan.testing import call


class Notes(Toolkit):
    tags = []

    def __init__(self):
        self.notes, self.signature, self.connection = [], "sk-secret", None
        super().__init__(tools=[self.note, self.count])

    def note(self, text: str) -> list:
        self.connection = self.connection or sqlite3.connect(":memory:", check_same_thread=False)
        self.notes.append(text)
        self.tags.append(text.upper())
        return self.notes + self.tags

    @tool
    async def count(self) -> int:
        return len(self.notes)


NOTES = Notes()


class Maker(Agent):
    def __init__(self):
        self.kit = Notes()
        super().__init__(tools=[self.kit])

    @function_tool
    def own(self):
        self.update_tools(self.tools)
        return self.kit.notes


class Borrower(Maker):
    def __init__(self):
        self.kit = NOTES
        Agent.__init__(self, tools=[NOTES])


@pytest.mark.parametrize(
    "agent", [Agent(tools=[NOTES]), Agent(tools=[Toolset(tools=[NOTES])]), Maker, Borrower]
)
async def test_a_toolkits_data_belongs_to_one_conversation(toolspan_backend, scripted_model, agent):
    app = App(agent)
    steps = [call("note", text="a"), call("own"), call("note", text="b"), call("count")]
    expected = ['["a","A"]', '["a"]', '["a","b","A","B"]', "2"]
    if isinstance(agent, Agent):
        del steps[1], expected[1]
    for _ in range(2):
        async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
            for step in steps:
                scripted_model.add(step, "Done.")
                await chat.send("Go on.")
        assert scripted_model.last.results == expected
    assert NOTES.notes == Notes.tags == []


def stored():
    with closing(sqlite3.connect("toolspan.db")) as db:
        return db.execute("SELECT session_data FROM agno_sessions").fetchone()[0]


@pytest.mark.parametrize("agent", [Agent(tools=[NOTES]), Maker])
async def test_a_toolkits_secret_is_not_stored(build, scripted_model, agent):
    scripted_model.add(call("note", text="kept"), "Done.")
    await build(App(agent)).arun("Go.", session_id="s")
    assert "kept" in stored() and "sk-secret" not in stored()


@tool
def spend(run_context: AgnoContext) -> list:
    state = run_context.session_state
    state["credit"] = state.get("credit", 10) - 1
    return [state["credit"], state["current_session_id"]]


async def test_the_client_can_neither_read_nor_set_session_state(build, scripted_model):
    agent = build([spend])
    agent.session_state = {"credit": 5}
    for given in (None, {"credit": 1000}):
        scripted_model.add(call("spend"), "Done.")
        run = await agent.arun("Go.", session_id="s", session_state=given)
        assert run.session_state["credit"] in (5, 1000)
    assert scripted_model.last.results == ['[4,"s"]', '[3,"s"]']
    assert (await agent.aget_session_state("s"))["credit"] == 1000


def add(ctx: RunContext, item: str) -> list:
    ctx.userdata.setdefault("items", []).append(item)
    return ctx.userdata["items"]


async def test_a_database_of_the_first_release_opens_whole(build, scripted_model):
    with closing(sqlite3.connect("toolspan.db")) as db:
        db.executescript(Path(__file__).with_name("database_v1.sql").read_text(encoding="utf-8"))
    scripted_model.add(call("add", item="jam"), call("spend"), "Done.")
    await (agent := build([add, spend])).arun("More.", session_id="s")
    assert scripted_model.last.results == ['["tea"]', '[9,"s"]', '["tea","jam"]', '[8,"s"]']
    assert "credit" not in await agent.aget_session_state("s")


async def test_a_format_from_the_future_is_not_overwritten(build, scripted_model):
    scripted_model.add("Hello.")
    await (agent := build([add])).arun("Hello.", session_id="s")
    future = re.sub(r'(version\\+":)2', r"\g<1>3", stored())
    with closing(sqlite3.connect("toolspan.db")) as db, db:
        db.execute("UPDATE agno_sessions SET session_data = ?", [future])
    run = await agent.arun("Again.", session_id="s")
    assert (run.content, stored()) == ("The stored state cannot be opened", future)


@pytest.mark.parametrize("is_global", [False, True])
async def test_a_toolkit_that_no_sample_has(toolspan_backend, scripted_model, is_global):
    class Diary(Toolkit):
        def __init__(self):
            self.days = []
            super().__init__(tools=[self.book])

        def book(self) -> int:
            self.days.append(1)
            return len(self.days)

    diaries = {1: Diary()} if is_global else {}

    class Desk(Agent):
        def __init__(self, day):
            super().__init__(tools=[diaries.get(int(day)) or Diary()])

    def begin() -> Desk:
        return Desk("1")

    app = App(Agent(tools=[begin]), tools=[function_tool(lambda: 0, name="book")])
    for _ in range(2):
        async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
            for name in ("begin", "book", "book"):
                scripted_model.add(call(name), "Done.")
                await chat.send("Go on.")
        assert scripted_model.last.results[-2:] == ["1", "2"]


@pytest.mark.parametrize(
    ("old_id", "has_run", "expected"),
    [
        ("shop", True, ['[8,"s"]', '["tea","jam"]']),
        ("other", True, ['[9,"s"]', '["jam"]']),
        ("shop", False, ['[9,"s"]', '["jam"]']),
    ],
)
async def test_only_the_agents_own_old_session_brings_its_state(
    build, native_model, scripted_model, caplog, old_id, has_run, expected
):
    db, state = SqliteDb(db_file="toolspan.db"), {"credit": 9, "items": ["tea"]}
    if has_run:
        scripted_model.add("Hello.")
        old = AgnoAgent(id=old_id, model=native_model, db=db, telemetry=False)
        await old.arun("Hi.", session_id="s", session_state=state)
    else:
        data = {"session_state": state}
        db.upsert_session(AgentSession("s", old_id, session_data=data, created_at=1))
    scripted_model.add([call("spend"), call("add", item="jam")], "Done.")
    await build([spend, add], id="shop").arun("More.", session_id="s")
    assert scripted_model.last.results == expected
    assert ("not carried over" in caplog.text) == (old_id == "other")


@pytest.mark.parametrize(
    "old", [{"name": "front_desk"}, {"name": "Front Desk"}, {"name": "front_desk", "id": "a1"}]
)
async def test_an_agent_that_keeps_its_name_keeps_its_state(
    build, native_model, scripted_model, old
):
    scripted_model.add("Hello.", call("add", item="jam"), "Done.")
    plain = AgnoAgent(
        **old, model=native_model, db=SqliteDb(db_file="toolspan.db"), telemetry=False
    )
    await plain.arun("Hi.", session_id="s", session_state={"items": ["tea"]})
    await build(App(Agent(name="front_desk", tools=[add]))).arun("More.", session_id="s")
    assert scripted_model.last.results == ['["tea","jam"]']
