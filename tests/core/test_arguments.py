import enum
import json
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import BaseModel, ConfigDict, Field

from toolspan import Tool
from toolspan.testing.conformance.arguments import taking


class Level(enum.IntEnum):
    ONE = 1


class Line(BaseModel):
    code: str
    count: int = 1
    gift: bool = False


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    line: Line


class Cat(BaseModel):
    kind: Literal["cat"]
    tag: str


class Dog(BaseModel):
    kind: Literal["dog"]
    tag: int


@dataclass
class Point:
    x: float


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("kind", "sent", "expected"),
    [
        (list[Line], '[{"code": 7, "count": null, "gift": "False"}]', [Line(code="7")]),
        (list[Line], ['{"code": "a"}'], [Line(code="a")]),
        (dict[str, list[str]], {"a": "[1]"}, {"a": ["1"]}),
        (tuple[str, bool], [1, "true"], ("1", True)),
        (Pet, {"kind": "cat", "tag": 1}, Cat(kind="cat", tag="1")),
        (Pet, {"kind": "dog", "tag": "1"}, Dog(kind="dog", tag=1)),
        (str | list[str], '["a"]', '["a"]'),
        (int | str, "5", "5"),
        (str | None, "null", "null"),
        (Any, "[1]", "[1]"),
        (Literal["1", "2"], 1, "1"),
        (Literal[1, 2], "1", 1),
        (int, 5.0, 5),
        (int, "007", 7),
        (float, 5, 5.0),
        (Decimal, 19.99, Decimal("19.99")),
        (str, "NaN or Infinity", "NaN or Infinity"),
        (Open, {"line": {"code": "a"}, "more": 1}, Open(line=Line(code="a"), more=1)),
    ],
)
async def test_mended(kind, sent, expected):
    seen = []
    await taking(kind, seen).invoke(json.dumps({"value": sent}))
    assert repr(seen) == repr([expected])


@pytest.mark.parametrize(
    ("kind", "sent"),
    [
        (float, "true"),
        (Level, "true"),
        (Literal[0, 1], "false"),
        (list[int], "[1, true]"),
        (int | str, "true"),
        (Decimal, "true"),
        (str, "true"),
        (str, "1.10"),
        (str, "null"),
        (int, "1.5"),
        (float, "NaN"),
        (float, "1e999"),
        (float, '"nan"'),
        (NamedTuple("Pair", [("a", int)]), '{"a": true}'),
        (Point, '{"x": Infinity}'),
        (Point, '{"x": 1, "y": 2}'),
        (Line, '{"code": "a", "cuont": null}'),
        (Open, '{"line": {"code": "a", "more": 1}}'),
        (datetime, '"2030"'),
        (datetime, "2030"),
        (date, '"0"'),
        (time, "930"),
        (timedelta, "true"),
        (list[int], '"[1, 2"'),
        (list[str], '"a"'),
    ],
)
async def test_refused(kind, sent):
    seen = []
    outcome = await taking(kind, seen).invoke(f'{{"value": {sent}}}')
    assert (seen, outcome.is_error, outcome.error_id) == ([], True, None)


async def test_a_refusal_names_each_path_and_what_is_wanted():
    outcome = await taking(list[Line], []).invoke({"value": [{"code": "a", "count": []}, {}]})
    assert "value.0.count: Input should be a valid integer" in outcome.text
    assert "value.1.code: Field required" in outcome.text


@pytest.mark.parametrize("text", ["[]", "5", '"x"', '{"value": 1} {"value": 2}', "\ud800"])
async def test_arguments_must_be_one_object(text):
    assert (await taking(int, [], 0).invoke(text)).is_error


async def test_limits():
    tool = taking(Any, [])
    assert not (await tool.invoke({"value": "x" * 900_000})).is_error
    assert "size limit of 1,000,000" in (await tool.invoke({"value": "x" * 1_000_000})).text
    assert not (await tool.invoke('{"value":' + "[" * 150 + "]" * 150 + "}")).is_error
    assert "limit of 200 levels" in (await tool.invoke('{"value":' + "[" * 100_000)).text
    nested = []
    for _ in range(5000):
        nested = [nested]
    assert "limit of 200 levels" in (await tool.invoke({"value": nested})).text


async def test_a_refusal_is_short_whatever_was_sent():
    outcome = await taking(int, []).invoke({f"{n}{'k' * 500}": 1 for n in range(1000)})
    assert len(outcome.text) < 2000


async def test_from_schema():
    schema = {
        "type": "object",
        "properties": {"n": {"$ref": "#/definitions/small"}, "free": {"type": "object"}},
        "required": ["n"],
        "definitions": {"small": {"type": "integer", "maximum": 3}},
    }
    tool = Tool.from_schema(lambda ctx, arguments: arguments, schema, name="count")
    assert tool.parameters["properties"]["n"] == {"type": "integer", "maximum": 3}
    assert (await tool.invoke('{"n": "2", "free": {"a": 1}}')).text == '{"n":2,"free":{"a":1}}'
    for wrong in ({"n": 4}, {"n": True}, {}, {"n": 1, "m": 1}):
        assert (await tool.invoke(wrong)).is_error
