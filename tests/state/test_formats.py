"""What any release stored opens whole. The samples were written by those releases."""

import enum
import json
import threading
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field

from toolspan import Agent, App, RunContext, StateError, Toolset, function_tool


class Colour(enum.StrEnum):
    RED = "red"


class Card(BaseModel):
    last_digits: str = Field(alias="lastDigits")
    _note: str = ""


class Shelf(Toolset):
    def __init__(self, first):
        super().__init__()
        self.books = first
        self._shelve = function_tool(self.shelve)
        self._offered = [self._shelve]

    def shelve(self, book: str):
        self.books.append(book)
        self._offered.append(spare)
        return self.books

    @property
    def tools(self):
        return self._offered


@function_tool
def spare():
    return "spare ran"


class Front(Agent):
    def __init__(self):
        super().__init__("Greet.")
        self.clients = {"lock": threading.Lock()}

    @function_tool
    def onward(self, ctx: RunContext) -> "Back":
        return Back(date(2030, 1, 2), self, ctx.dependencies["db"], ctx.userdata)


class Back(Agent):
    def __init__(self, day, front, db, userdata):
        super().__init__(f"It is {day}.", tools=[Shelf([])])
        self.front, self.db, self.userdata = front, db, userdata

    @function_tool
    def links(self, ctx: RunContext):
        self.instructions = "Changed."
        front = ctx.session.agents["front"]
        return [
            self.front is front,
            self.db is ctx.dependencies["db"],
            self.userdata is ctx.userdata,
        ]


@dataclass
class Visit:
    card: Card | None = None
    colour: Colour | None = None
    notes: dict = field(default_factory=dict)


VISIT = Visit(
    Card(lastDigits="42"),
    Colour.RED,
    {
        "at": datetime(2030, 1, 2, 3, tzinfo=ZoneInfo("Europe/Oslo")),
        "rich": (Decimal("1.10"), {UUID(int=1)}, timedelta(days=1), b"\xff", {1: float("inf")}),
    },
)


def library():
    return App(Front, tools=[spare], userdata=Visit, dependencies={"db": threading.Lock()})


async def test_todays_state_of_the_same_app_opens_in_another_process(Replica):
    await (first := Replica(library())).call("onward")
    second = Replica(library(), first.state)
    assert (await second.open()).view().instructions == "It is 2030-01-02."
    assert await second.call("links") == "[true,true,true]"
    assert [await second.call("shelve", book=book) for book in "ab"][1] == '["a","b"]'
    assert await second.call("spare") == "spare ran"
    assert ((await second.open()).view().instructions, second.errors) == ("Changed.", [])


@pytest.mark.parametrize("version", [1, 2])
async def test_each_format_opens_whole(Replica, version):
    stored = Path(__file__).with_name(f"state_v{version}.json").read_text(encoding="utf-8")
    assert json.loads(stored)["version"] == version
    replica = Replica(library(), stored)
    for books in ('["a","b"]', '["a","b","b"]'):
        conversation = await replica.open()
        assert (conversation.agent, conversation.session.userdata) == ("back", VISIT)
        assert conversation.view().instructions == "It is 2030-01-02."
        assert await replica.call("shelve", book="b") == books
    assert await replica.call("links") == "[true,true,true]"
    assert await replica.call("spare") == "spare ran"
    assert (await replica.open()).session.agents["front"].clients["lock"].acquire()
    assert (json.loads(replica.state)["version"], replica.errors) == (2, [])


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('"version":2', '"version":3', "version 3"),
        ('"agents":{"agent"', '"agents":{"gone"', "'gone' is no longer declared"),
        ('"userdata":{}', '"userdata":{"$":"os:system","v":{}}', "does not define"),
        ('"userdata":{}', '"userdata":{"$":"subprocess:Popen","v":{}}', "is not data"),
        ("}", "", "cannot be opened"),
    ],
)
async def test_state_that_cannot_be_opened(Replica, old, new, told):
    state = (await Replica(App(Agent())).open()).dump()
    with pytest.raises(StateError, match=told):
        await Replica(App(Agent()), state.replace(old, new)).open()
