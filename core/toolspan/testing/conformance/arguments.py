"""Rules for definitions and arguments."""

import enum
import functools
import json
from collections.abc import Callable
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from toolspan import RunContext, Tool, function_tool
from toolspan.testing.conformance import postponed
from toolspan.testing.conformance.rig import Rig, Rules, app_with
from toolspan.testing.script import call


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Street(BaseModel):
    number: int


class Person(BaseModel):
    home: Street


class Folder(BaseModel):
    name: str
    inside: list["Folder"] = []


def taking(kind: Any, seen: list[Any], *default: Any) -> Tool:
    """A tool with one parameter, `value`, of that type."""

    async def take(value: Any) -> str:
        seen.append(value)
        return "taken"

    take.__annotations__["value"] = kind
    take.__defaults__ = default or None
    return function_tool(take)


TREE = {
    "name": "a",
    "inside": [{"name": "b", "inside": [{"name": "c", "inside": [{"name": "d"}]}]}],
}

ARRIVES = {
    "literal": (Literal["s", "l"], "l", "l", ['"enum": ["s", "l"]']),
    "enum": (Size, "s", Size.SMALL, ['"enum": ["s", "l"]']),
    "nested-model": (Person, {"home": {"number": 4}}, Person(home=Street(number=4)), ['"number"']),
    "recursive-model": (Folder, TREE, Folder.model_validate(TREE), ['"inside"']),
    "free-dict": (dict[str, Any], {"a": [1, None], "b": "x"}, {"a": [1, None], "b": "x"}, []),
    "date": (date, "2030-01-31", date(2030, 1, 31), ['"type": "string"']),
    "bounds": (Annotated[int, Field(ge=1, le=8)], 8, 8, ['"type": "integer"', "8"]),
    "stringified-list": (list[int], "[1, 2]", [1, 2], ['"type": "array"']),
    "text-for-bool": (bool, "false", False, ['"type": "boolean"']),
    "number-for-str": (str, 90210, "90210", ['"type": "string"']),
    "word-none": (str, "None", "None", []),
    "word-true": (str, " TRUE ", " TRUE ", []),
    "json-in-str": (str, '{"a": 1}', '{"a": 1}', []),
    "template-in-str": (str, "${a} %{b} {c} é \u2028", "${a} %{b} {c} é \u2028", []),
}

REFUSED = {
    "literal": (Literal["s", "l"], '{"value": "xl"}', "value"),
    "bounds": (Annotated[int, Field(ge=1, le=8)], '{"value": 99}', "8"),
    "extra-key": (int, '{"value": 1, "valeu": 2}', "valeu"),
    "nested-extra-key": (Person, '{"value": {"home": {"number": 1, "flat": 2}}}', "flat"),
    "missing": (int, "{}", "value"),
    "true-for-number": (int, '{"value": true}', "value"),
    "incomplete-json": (int, '{"value": 12', "JSON"),
}


class ArgumentRules(Rules):
    async def test_plain(self, rig: Rig) -> None:
        """A typed function is advertised with its types, runs, and its text comes back."""

        def forecast(city: str, days: int) -> str:
            return f"{city!r} {days!r}"

        assert await rig.once(forecast, city="Oslo", days=2) == "'Oslo' 2"
        assert (rig.shown("city")["type"], rig.shown("days")["type"]) == ("string", "integer")
        assert rig.model.last.tools["forecast"]["parameters"]["required"] == ["city", "days"]

    @pytest.mark.parametrize("case", ARRIVES)
    async def test_value_arrives(self, rig: Rig, case: str) -> None:
        """The body gets the declared type. Clear slips are mended, and no string is altered."""
        kind, sent, expected, advertised = ARRIVES[case]
        seen: list[Any] = []
        assert await rig.once(taking(kind, seen), value=sent) == "taken"
        assert [(type(each), each) for each in seen] == [(type(expected), expected)]
        for text in advertised:
            assert text in json.dumps(rig.shown("value"))
        tool = rig.model.last.tools["take"]
        if case in ("recursive-model", "free-dict"):
            Draft202012Validator(tool["parameters"]).validate({"value": sent})
            assert not tool.get("strict")

    @pytest.mark.parametrize("case", REFUSED)
    async def test_value_is_refused(self, rig: Rig, case: str) -> None:
        """A value that nobody chose never reaches the body, and the model is told why."""
        kind, text, told = REFUSED[case]
        seen: list[Any] = []
        assert told in await rig.once(taking(kind, seen), text)
        assert not seen

    async def test_optional(self, rig: Rig) -> None:
        """`int | None = None` is advertised as an integer, and is None when left out."""
        seen: list[Any] = []
        await rig.once(taking(int | None, seen, None))
        assert seen == [None]
        assert rig.shown("value")["type"] == "integer"

    async def test_null_for_default(self, rig: Rig) -> None:
        """Null means the default where the type has no None."""
        seen: list[Any] = []
        await rig.once(taking(int, seen, 2), value=None)
        assert seen == [2]

    async def test_empty_arguments(self, rig: Rig) -> None:
        """Empty argument text means no arguments."""
        assert await rig.once(function_tool(lambda: "ran", name="ping"), "") == "ran"

    async def test_docstring(self, rig: Rig) -> None:
        """Every line of a docstring reaches the model."""

        def book(day: str) -> str:
            """Book a table.

            Only once the caller agrees.

            Args:
                day: The day,
                    spelt out in full.

            Gives a reference.
            """
            return day

        await rig.once(book, day="Monday")
        description = rig.model.last.tools["book"]["description"]
        assert "Only once the caller agrees." in description
        assert "Gives a reference." in description
        assert "The day,\nspelt out in full." in rig.shown("day")["description"]

    @pytest.mark.parametrize("tool", [postponed.postponed, postponed.unimported])
    async def test_postponed_annotations(self, rig: Rig, tool: Callable[..., Any]) -> None:
        """Postponed annotations keep their types, and the context stays hidden."""
        assert await rig.once(tool, n=3) == f"3 {tool.__name__}"
        assert list(rig.model.last.tools[tool.__name__]["parameters"]["properties"]) == ["n"]
        assert rig.shown("n")["type"] == "integer"

    async def test_decorated(self, rig: Rig) -> None:
        """An async tool under an ordinary wrapper is awaited."""

        async def double(n: int) -> int:
            return n * 2

        @functools.wraps(double)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return double(*args, **kwargs)

        assert await rig.once(wrapper, n=4) == "8"

    async def test_partial(self, rig: Rig) -> None:
        """A partial hides what it has bound."""

        def find(tenant: str, word: str, limit: int) -> str:
            return f"{tenant} {word} {limit}"

        tool = function_tool(functools.partial(find, "acme", limit=3), name="search")
        assert await rig.once(tool, word="x") == "acme x 3"
        assert list(rig.model.last.tools["search"]["parameters"]["properties"]) == ["word"]

    async def test_no_name_is_reserved(self, rig: Rig) -> None:
        """Names that a platform or pydantic uses still belong to the user."""

        def note(
            agent: str,
            files: str,
            context: str,
            run_context: str,
            fc: str,
            raw_arguments: str,
            schema: str,
            json: str,
            model_config: str,
            _id: str,
        ) -> list[str]:
            return sorted(locals().values())

        names = list(function_tool(note).parameters["properties"])
        assert len(names) == 10
        assert json.loads(await rig.once(note, **{n: n for n in names})) == sorted(names)

    async def test_from_schema(self, rig: Rig) -> None:
        """A tool made from a schema is validated against it."""
        schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}}

        async def body(ctx: RunContext, arguments: dict[str, Any]) -> Any:
            return arguments

        app = app_with(Tool.from_schema(body, schema, name="count"))
        async with rig.chat(app, call("count", n=6), call("count", n="5"), "Done.") as chat:
            turn = await chat.send("Go.")
        assert [each.is_error for each in turn.calls] == [True, False]
        assert rig.model.last.results[1] == '{"n":5}'
