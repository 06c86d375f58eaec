"""An agent in Smallest's style, with only its imports and base class changed, on every backend."""

import json
import sqlite3
from typing import Literal

import pytest

from toolspan import Agent, App, function_tool
from toolspan.testing import call


class Catalogue:
    """A live object, as such agents make in their constructors."""

    def __init__(self):
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)
        self.connection.execute("create table books as select 'B1' as code, 'Emma' as title")

    def title_of(self, code):
        if code == "down":
            raise OSError
        row = self.connection.execute("select title from books where code = ?", [code]).fetchone()
        return row and row[0]

    async def members(self, name):
        return [(name, 3)]


class Librarian(Agent):
    def __init__(self):
        super().__init__(name="front-desk")
        self.catalogue = Catalogue()
        self.membership = "student"

    @function_tool()
    def find_book(self, code: str):
        """Look a book up.

        Args:
            code: The shelf code, such as "B1"
        """
        try:
            title = self.catalogue.title_of(code)
            return {"title": title} if title else {"error": "No such book"}
        except Exception:
            return {"error": "The catalogue is down"}

    @function_tool()
    def browse(self, topic: str, language: str = None):
        """Browse the shelves.

        Best when the caller has no title in mind.

        Args:
            topic: What it is about
            language: Leave it out for any
        """
        return [topic, language]

    @function_tool()
    def take_note(
        self,
        title: str,
        copies: int,
        fee: float,
        urgent: bool,
        tags: list,
        extra: dict,
        desk: str = "main",
    ):
        """Take a note, and say nothing."""
        self.noted = [title, copies, fee, urgent, tags, extra, desk]

    @function_tool()
    def renew(self, period: Literal["week", "month"]):
        """Renew a loan."""
        return f"Renewed for a {period}."

    @function_tool()
    async def find_member(self, name: str):
        """Look a member up."""
        return [{"name": who, "loans": n} for who, n in await self.catalogue.members(name)]

    @function_tool()
    def account(self):
        """Describe the account."""
        return {"membership": self.membership, "noted": getattr(self, "noted", None)}


@pytest.fixture
def play(toolspan_backend, scripted_model):
    """Has the model make each call in a turn of its own, and gives the calls' results."""

    async def play(*calls):
        results = []
        scripted_model.otherwise = "OK."
        async with App(Librarian).chat(toolspan_backend, model=scripted_model.model) as chat:
            for each in calls:
                scripted_model.add(each)
                results += (await chat.send("Go on.")).calls
        return results

    return play


async def test_a_method_uses_a_live_attribute_and_returns_errors_as_data(play):
    results = await play(*(call("find_book", code=code) for code in ("B1", "B2", "down")))
    assert [json.loads(each.text) for each in results] == [
        {"title": "Emma"},
        {"error": "No such book"},
        {"error": "The catalogue is down"},
    ]


async def test_the_docstring_and_a_none_default(play, scripted_model):
    assert (await play(call("browse", topic="bees")))[0].text == '["bees",null]'
    shown = scripted_model.last.tools["browse"]
    assert "Best when the caller has no title in mind." in shown["description"]
    assert "Leave it out for any" in shown["parameters"]["properties"]["language"]["description"]
    assert shown["parameters"]["required"] == ["topic"]


async def test_plain_types_and_state_on_self(play):
    note = {
        "title": "Emma",
        "copies": 2,
        "fee": 1.5,
        "urgent": True,
        "tags": [1],
        "extra": {"a": 1},
    }
    _, account = await play(call("take_note", **note), call("account"))
    assert json.loads(account.text) == {"membership": "student", "noted": [*note.values(), "main"]}


async def test_a_literal(play, scripted_model):
    accepted, refused = await play(call("renew", period="week"), call("renew", period="year"))
    assert (accepted.text, refused.is_error) == ("Renewed for a week.", True)
    period = scripted_model.last.tools["renew"]["parameters"]["properties"]["period"]
    assert period["enum"] == ["week", "month"]


async def test_an_async_method(play):
    assert (await play(call("find_member", name="Ann")))[0].text == '[{"name":"Ann","loans":3}]'
