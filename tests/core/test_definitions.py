import enum
import functools
import json
import threading
from dataclasses import dataclass
from typing import Annotated, NotRequired, Optional, TypedDict

import pytest
from pydantic import Field

from toolspan import Agent, App, DefinitionError, RunContext, Tool, Toolset, function_tool


def prepared(*tools, **options):
    return App(Agent(tools=tools), **options).prepare("local").plan


async def test_a_tool_stays_callable():
    @function_tool
    def add(a: int, b: int = 1) -> int:
        """Add."""
        return a + b

    assert (add(2), add.name, add.description, add.__doc__) == (3, "add", "Add.", "Add.")
    assert add.parameters == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 1}},
        "required": ["a"],
    }
    assert (await add.invoke({"a": 2})).text == (await add.invoke('{"a": 2}')).text == "3"


async def test_callable_objects():
    class LookUp:
        """Find a word."""

        async def __call__(self, word: str) -> str:
            """Args:
            word: What to find.
            """
            return word

    tool = function_tool(LookUp())
    assert (tool.name, tool.description) == ("look_up", "Find a word.")
    assert tool.parameters["properties"]["word"]["description"] == "What to find."
    assert (await tool.invoke({"word": "a"})).text == "a"


async def test_methods_of_every_kind():
    standalone = function_tool(lambda word: word, name="echo")

    class Parent(Agent):
        class Size(enum.Enum):
            S = "s"

        @function_tool
        def pick(self, size: "Size") -> str:
            return size.name

    class Child(Parent):
        echo = standalone

        @function_tool
        def pick(self, size: Parent.Size) -> str:
            return super().pick(size) + "!"

        @staticmethod
        @function_tool
        def outer(n: int) -> int:
            return n

        @function_tool
        @staticmethod
        def inner(n: int) -> int:
            return -n

    child = Child()
    tools = {tool.name: tool for tool in child.tools}
    for _ in range(2):
        assert (await child.pick.invoke({"size": "s"})).text == "S!"
    assert (await Parent().pick.invoke({"size": "s"})).text == "S"
    assert (await tools["echo"].invoke({"word": "a"})).text == "a"
    assert [(await tools[name].invoke({"n": 1})).text for name in ("outer", "inner")] == ["1", "-1"]


async def test_unannotated_and_loosely_annotated_parameters():
    def body(a, /, b=2, c=None, d: str = None, *args, e=False, **kwargs):
        return [a, b, c, d, e]

    tool = function_tool(body)
    kinds = [each["type"] for each in tool.parameters["properties"].values()]
    assert kinds == ["string", "integer", "string", "string", "boolean"]
    assert json.loads((await tool.invoke({"a": 1, "d": None})).text) == ["1", 2, None, None, False]


async def test_field_defaults_and_descriptions():
    def body(
        n: int = Field(3, ge=1, description="How many."),
        tags: list[str] = [],
        m: Annotated[int, Field(description="Metres.")] = 0,
    ):
        """Args:
        m: Never negative.
        """
        tags.append("x")
        return [n, tags]

    tool = function_tool(body)
    assert [(await tool.invoke("")).text for _ in range(2)] == ['[3,["x"]]'] * 2
    assert tool.parameters["properties"]["n"]["description"] == "How many."
    assert tool.parameters["properties"]["m"]["description"] == "Metres.\nNever negative."


@pytest.mark.parametrize(
    "annotation",
    [
        RunContext,
        RunContext[dict],
        Optional[RunContext],
        Annotated[RunContext, "note"],
        RunContext["Missing"],
        "RunContext[Missing] | None",
        "unimported.RunContext",
    ],
)
async def test_the_context_is_found_by_annotation(annotation):
    def body(anything, n: int):
        return [anything.userdata, n]

    body.__annotations__["anything"] = annotation
    tool = function_tool(body)
    assert list(tool.parameters["properties"]) == ["n"]
    assert (await tool.invoke({"n": 1})).text == "[{},1]"


async def test_a_partials_keywords_cannot_be_overridden():
    def find(word: str, tenant: str) -> str:
        """Find.

        Args:
            tenant: Whose data.
        """
        return tenant

    tool = function_tool(functools.partial(find, tenant="acme"))
    assert (tool.name, tool.description) == ("find", "Find.")
    assert (await tool.invoke({"word": "a", "tenant": "other"})).is_error


async def test_renaming_keeps_the_options():
    pay = function_tool(lambda: "paid", name="pay", requires_confirmation=True)
    renamed = function_tool(pay, name="charge")
    assert (renamed.name, pay.name, renamed.requires_confirmation) == ("charge", "pay", True)
    assert (await renamed.invoke("")).is_error


def unannotated_context(ctx): ...
def unresolvable(n: "Nowhere"): ...  # noqa: F821
def live_object(n: int, lock: threading.Thread): ...


class Foreign:
    class RunContext: ...


def foreign_context(context: Foreign.RunContext): ...


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (unannotated_context, "ctx: RunContext"),
        (unresolvable, "Nowhere"),
        (live_object, "'lock'"),
        (foreign_context, "from toolspan import RunContext"),
    ],
)
def test_what_cannot_work_fails_before_any_conversation(function, advice):
    with pytest.raises(DefinitionError, match=f"{function.__name__}.*{advice}"):
        prepared(function)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"name": "has space"}, "letters"),
        ({"name": "x" * 65}, "64"),
        ({"timout": 1}, "'timeout'"),
        ({"timeout": 0}, "above zero"),
        ({"enabled": False}, "function"),
        ({"requires_user_input": True}, "list"),
        ({"requires_user_input": ["pinn"]}, "'pin'"),
        ({"requires_confirmation": True, "external_execution": True}, "choose one"),
    ],
)
def test_bad_options(options, advice):
    def pay(pin: str): ...

    with pytest.raises(DefinitionError, match=advice):
        prepared(function_tool(pay, **options))


def test_duplicate_names():
    one, other = (function_tool(lambda: 1, name="same") for _ in range(2))
    assert len(prepared(one, one).tools) == 1
    for tools in ([one, other], [one, Toolset(tools=[other])]):
        with pytest.raises(DefinitionError, match="two tools named 'same'"):
            prepared(*tools)
    with pytest.raises(DefinitionError, match="Two agents are named"):
        prepared(agents=[Agent()])


def test_include_and_exclude():
    tools = [function_tool(lambda: 1, name=name) for name in "abc"]

    def names(**options):
        return [tool.name for tool in prepared(Toolset(tools=tools, **options)).tools]

    assert (names(include=["a"]), names(exclude=["a"]), names(include=[])) == (
        ["a"],
        ["b", "c"],
        [],
    )
    with pytest.raises(DefinitionError, match="no tool 'd'"):
        names(exclude=["d"])


def test_what_would_be_shared_is_refused():
    class FrontDesk(Agent): ...

    @dataclass
    class Order:
        size: int

    assert FrontDesk().name == "front_desk"
    with pytest.raises(DefinitionError, match="Pass the class, FrontDesk"):
        App(FrontDesk())
    with pytest.raises(DefinitionError, match="type or a factory"):
        App(FrontDesk, userdata={})
    with pytest.raises(DefinitionError, match="defaults"):
        App(FrontDesk, userdata=Order).prepare("local")


def test_approval_needs_a_resolver():
    with pytest.raises(DefinitionError, match="resolver"):
        prepared(function_tool(lambda: 1, name="pay", requires_confirmation=True))


def test_targets_are_found_through_annotations():
    class Last(Agent):
        def __init__(self, customer, count: int):
            super().__init__(f"{customer.name} {count + 1}", name="end", tools=[live])

    class Fussy(Agent):
        def __init__(self, key: str):
            super().__init__({"a": "text"}[key])

        @function_tool
        def onward(self) -> "tuple[Last, str] | Unimported | None":  # noqa: F821
            return Last(None, 0), ""

    def live() -> Fussy: ...

    plan = prepared(live)
    found = {name: [tool.name for tool in each.tools] for name, each in plan.agents.items()}
    assert found == {"agent": ["live"], "fussy": ["onward"], "end": ["live"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"$ref": "http://127.0.0.1:9/schema.json"}}},
        {"properties": {"a": {"$ref": "#/$defs/missing"}}},
        {"properties": {"a": {"type": "text"}}},
    ],
)
def test_a_schema_that_cannot_work(schema):
    with pytest.raises(DefinitionError, match="'odd'"):
        prepared(Tool.from_schema(lambda ctx, arguments: 1, schema, name="odd"))


async def test_a_wrapper_around_a_tool_keeps_its_options():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    @function_tool(name="charge", requires_confirmation=True)
    def pay(tenant: str, amount: int): ...

    class Desk(Agent):
        @logged
        @function_tool(name="hello")
        async def greet(self, name: str):
            return f"{self.name} greets {name}"

    for wrapped in (logged(pay), functools.partial(pay, "acme")):
        with pytest.raises(DefinitionError, match="'charge' needs confirmation"):
            prepared(wrapped)
    (tool,) = Desk().tools
    assert (tool.name, (await tool.invoke({"name": "you"})).text) == ("hello", "desk greets you")


def test_agents_that_cannot_work():
    async def later(ctx): ...

    with pytest.raises(DefinitionError, match="sync function"):
        App(Agent(later)).prepare("local")
    with pytest.raises(DefinitionError, match=r"cannot be constructed.*ZeroDivisionError"):
        App(lambda: 1 / 0).prepare("local")


async def test_the_standard_librarys_typed_dict():
    class Extra(TypedDict, total=False):
        note: str

    class Line(TypedDict):
        count: int
        extra: NotRequired[Extra | None]

    tool = function_tool(lambda lines: lines, name="order")
    tool.function.__annotations__["lines"] = Annotated[list[Line], Field(min_length=1)]
    sent = [{"count": "1", "extra": {}}, {"count": 2}]
    assert (await tool.invoke({"lines": sent})).text == '[{"count":1,"extra":{}},{"count":2}]'
    for wrong in ([], [{}]):
        assert (await tool.invoke({"lines": wrong})).is_error


async def test_an_infinite_default_stays_out_of_the_schema():
    tool = function_tool(lambda limit=float("inf"): limit > 1e308, name="search")
    assert tool.parameters["properties"] == {"limit": {"type": "number"}}
    assert (await tool.invoke("")).text == "true"


async def test_a_class_method():
    class Desk(Agent):
        @classmethod
        @function_tool
        def who(cls):
            return cls.name

    assert [(await tool.invoke("")).text for tool in Desk().tools] == ["desk"]


def test_closures_share_a_schema_only_if_it_is_the_same():
    def make(kind, default=1):
        def plain(n: int = default):
            return kind

        def quoted(n: "kind"):
            return kind

        return [function_tool(each).parameters for each in (plain, quoted)]

    first, second, third = make(int), make(str), make(str, 2)
    assert first[0] is second[0]
    assert first[1] != second[1]
    assert first[0] != third[0]


def test_tools_on_another_branch_of_a_constructor_are_declared():
    refund = function_tool(lambda: 1, name="refund")

    class Desk(Agent):
        def __init__(self, is_manager=False):
            super().__init__(tools=[refund] if is_manager else [])

    assert App(Desk).prepare("local").plan.tools == [refund]
