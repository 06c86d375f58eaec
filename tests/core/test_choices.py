from datetime import date, time
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel

from toolspan import (
    Agent,
    App,
    Choices,
    DefinitionError,
    RunContext,
    Toolset,
    export_tools,
    function_tool,
)
from toolspan.testing import RecordingContext, call

Dish = Annotated[str, Choices(lambda ctx: ctx.userdata["menu"])]
MENU = {"menu": {"tea": 3, "soup": 5}}


class Line(BaseModel):
    dish: Dish


@function_tool
def order(
    lines: list[Line],
    extra: Dish | None = None,
    sides: Annotated[list[str] | None, Choices(lambda ctx: {"rice", "naan"})] = None,
    day: Annotated[date, Choices(lambda ctx: [date(2030, 1, 2)])] = date(2030, 1, 2),
) -> str:
    return Line(dish="anything").dish


@pytest.fixture
def shown(scripted_model):
    async def run(tool, userdata):
        scripted_model.add("Hello.")
        app = App(Agent(tools=[tool]), userdata=lambda: userdata, model=scripted_model.model)
        async with app.chat("local") as chat:
            await chat.send("Hi.")
        return scripted_model.last.tools[tool.name]["parameters"]["properties"]

    return run


async def test_values_are_shown_at_any_depth(shown):
    found = await shown(order, MENU)
    assert found["lines"]["items"]["properties"]["dish"] == {
        "type": "string",
        "enum": ["tea", "soup"],
    }
    assert found["extra"] == {"type": "string", "enum": ["tea", "soup"]}
    assert "'items': {'type': 'string', 'enum': ['naan', 'rice']}" in str(found["sides"])
    assert found["day"]["enum"] == ["2030-01-02"]
    assert "x-choices" not in f"{order.parameters}{Line.model_json_schema()}"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"lines": [{"dish": "tea"}], "sides": ["rice"], "extra": None}, "anything"),
        ({"lines": [{"dish": "ale"}]}, 'lines.0.dish: must be one of "tea", "soup"'),
        ({"lines": [], "extra": "{ale}"}, 'extra: must be one of "tea", "soup"'),
        ({"lines": [], "sides": ["rice", "ale"]}, 'sides: must be one of "naan", "rice"'),
        ({"lines": [], "day": "2030-01-03"}, 'day: must be one of "2030-01-02"'),
    ],
)
async def test_only_those_values_reach_the_tool(arguments, text):
    assert text in (await order.invoke(arguments, RecordingContext(MENU))).text


@pytest.mark.parametrize("userdata", [{"menu": []}, {}, {"menu": "tea"}])
async def test_with_no_values_or_a_broken_function_nothing_is_allowed(shown, userdata):
    extra = (await shown(order, userdata))["extra"]
    assert extra == {"type": "string", "description": "No value is allowed at the moment."}
    assert (await order.invoke({"lines": [], "extra": "t"}, RecordingContext(userdata))).is_error


async def test_with_no_context_nothing_is_allowed():
    assert (await order.invoke({"lines": [{"dish": "tea"}]})).is_error


async def test_a_refusal_from_a_long_list_names_the_nearest():
    ctx = RecordingContext({"menu": [*map(str, range(5000)), "pad thai"]})
    text = (await order.invoke({"lines": [], "extra": "pad tai"}, ctx)).text
    assert 'The nearest are "pad thai"' in text and len(text) < 300


class Counter(Toolset):
    count = 0

    @function_tool
    def bump(self) -> int:
        self.count += 1
        return self.count


COUNTER = Counter()


class Vault(Agent):
    is_open = False

    @function_tool
    def unlock(self) -> str:
        self.is_open = True
        return "Open."

    def tools(self, ctx):
        return [COUNTER] if self.is_open else [self.unlock]


async def test_a_chosen_toolset_is_each_conversations_own(scripted_model, toolspan_backend):
    app = App(Vault, model=scripted_model.model)
    for _ in range(2):
        scripted_model.add(call("unlock"), call("bump"), "One.", call("bump"), "Two.")
        async with app.chat(toolspan_backend) as chat:
            await chat.send("Go.")
            assert (await chat.send("Again.")).calls[0].text == "2"
            assert [*scripted_model.last.tools] == ["bump"]


def test_one_tool_without_its_list_is_not_called_to_choose():
    def hang_up(ctx: RunContext) -> str:
        raise AssertionError

    assert [tool.name for tool in App(Agent(tools=hang_up)).prepare().plan.tools] == ["hang_up"]


def test_an_export_cannot_choose():
    with pytest.raises(DefinitionError, match="enabled="):
        export_tools(Toolset("some", lambda ctx: []), "local")


@pytest.mark.parametrize(
    ("kind", "values", "listed", "right", "wrong"),
    [
        (str, {7: "soup"}, "['7']", "7", "07"),
        (int, ["7"], "[7]", 7, 8),
        (time, ["09:00"], "['09:00']", "09:00", "09:01"),
        (Decimal, [Decimal("1.50")], "[1.5]", 1.5, 1.51),
        (tuple[int, int], [(1, 2), (3, 4)], "[[1, 2], [3, 4]]", [1, 2], [1, 4]),
        (list[list[str]], ["a"], "['a']", [["a"]], [["a", "b"]]),
    ],
)
async def test_a_value_that_is_shown_is_accepted(shown, kind, values, listed, right, wrong):
    @function_tool
    def pick(value: Annotated[kind, Choices(lambda ctx: values)]) -> str:
        return "Picked."

    assert f"'enum': {listed}" in str(await shown(pick, {}))
    assert (await pick.invoke({"value": right})).text == "Picked."
    assert "must be one of" in (await pick.invoke({"value": wrong})).text
