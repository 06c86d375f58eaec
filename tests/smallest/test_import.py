"""Tools under Smallest's own decorator, on every backend."""

from datetime import date

import pytest

from toolspan import Agent, App
from toolspan.testing import call

crew = pytest.importorskip("smallestai.atoms.crew")


@crew.function_tool
def weekday(day: date, short: bool = False):
    """Name the day of the week.

    Args:
        day: Any date.

    Never guess it.
    """
    return day.strftime("%a" if short else "%A")


class Stockroom:
    def __init__(self, shelves):
        self.shelves = shelves

    @crew.function_tool(name="in_stock", description="Count what is left.")
    async def count(self, item: str):
        """Not for the model."""
        return self.shelves[item]


async def test_functions_and_bound_methods(toolspan_backend, scripted_model):
    app = App(Agent(tools=[weekday, Stockroom({"tea": 0}).count]))
    scripted_model.add(call("weekday", day="2030-01-02"), call("in_stock", item="tea"), "Done.")
    async with app.chat(toolspan_backend, model=scripted_model.model) as chat:
        assert [each.text for each in (await chat.send("Go.")).calls] == ["Wednesday", "0"]
    shown = scripted_model.last.tools
    assert "Never guess it." in shown["weekday"]["description"]
    assert shown["in_stock"]["description"] == "Count what is left."
    assert list(shown["in_stock"]["parameters"]["properties"]) == ["item"]
