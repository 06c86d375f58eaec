"""Values come back equal, of the same type, and with their identity."""

import asyncio
import enum
import ipaddress
import random
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import UTC
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    field_validator,
)

from toolspan import (
    Agent,
    App,
    Model,
    RunContext,
)


class Colour(enum.StrEnum):
    RED = "red"


class Pair(NamedTuple):
    left: object


@dataclass(frozen=True, slots=True)
class Frozen:
    value: object


class Card(BaseModel):
    last_digits: str = Field(alias="lastDigits")
    _note: str = ""


@dataclass(eq=False)
class Box:
    value: object


class Subclass(dict): ...


scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary(),
    st.dates(), st.times(), st.timedeltas(), st.uuids(), st.decimals(allow_nan=False),
    st.datetimes(timezones=st.sampled_from([None, UTC, ZoneInfo("Europe/Oslo")])),
    st.sampled_from([Colour.RED, "$", Path("a/b")]),
)  # fmt: skip
values = st.recursive(
    scalars | st.sets(scalars, max_size=1) | st.builds(Subclass),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(scalars, inner, max_size=3),
        st.builds(Pair, inner),
        st.builds(Frozen, inner),
        st.builds(Box, inner),
    ),
    max_leaves=6,
)


@given(values, st.sampled_from([0, 40]))
def test_a_value_comes_back_equal(Replica, value, padding):
    value = [*({"n": [1.5]} for _ in range(padding)), {"deep": value}]  # Long lists go another way.
    replica = Replica(App(Agent()))
    assert (repr(asyncio.run(replica.carry(value))), replica.errors) == (repr(value), [])


async def test_collections_and_models(Replica):
    card = Card(lastDigits="42")
    card._note = "kept"
    value = [Counter("aa"), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], 3), card]
    value += [RootModel[list[int]]([1]), HttpUrl("http://127.0.0.1/a"), ZoneInfo("Europe/Oslo")]
    value += [Fraction(1, 3), ipaddress.ip_address("127.0.0.1"), range(3), bytearray(b"a"), UTC]
    value += [partial(int, base=2), Colour, Model("small", temperature=0)]
    back = await Replica(App(Agent())).carry(value)
    assert (repr(back), back[-1].params) == (repr(value), {"temperature": 0})


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]


async def test_a_new_process_finds_classes_that_only_a_tool_has_used(
    Replica, tmp_path, monkeypatch
):
    source = "from typing import NamedTuple\nclass Quote(NamedTuple):\n    cents: int\n"
    (tmp_path / "late_import.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    first = Replica(App(Agent()))
    await first.carry([Page[int](items=[1]), __import__("late_import").Quote(5)])
    del sys.modules["late_import"]
    page, quote = (await Replica(App(Agent()), first.state).open()).session.userdata["value"]
    assert (page, quote.cents) == (Page[int](items=[1]), 5)


async def test_a_key_that_only_equals_text_keeps_its_type(Replica):
    rows = [*({"red": 1} for _ in range(40)), {Colour.RED: 1}]
    assert repr(await Replica(App(Agent())).carry(rows)) == repr(rows)


async def test_userdata_of_an_ordinary_class(Replica):
    class Order:
        def __init__(self):
            self.items = []

    def add(ctx: RunContext):
        ctx.userdata.items.append(1)
        return [type(ctx.userdata) is Order, ctx.userdata.items]

    replica = Replica(App(Agent(tools=[add]), userdata=Order))
    assert [await replica.call("add") for _ in range(2)][1] == "[true,[1,1]]"


async def test_a_model_remembers_which_fields_were_set(Replica):
    class Form(BaseModel):
        name: str = ""
        phone: str = ""

    assert (await Replica(App(Agent())).carry(Form(name="a"))).model_fields_set == {"name"}


async def test_a_long_list_of_models_keeps_values_links_and_set_fields(Replica):
    class Row(BaseModel):
        price: Decimal = Decimal(0)
        tags: list = []

    replica, rows = Replica(App(Agent())), [Row(price=n) for n in range(40)] + [Row()]
    back = await replica.carry(rows)
    assert back == rows and [each.model_fields_set for each in back[-2:]] == [{"price"}, set()]
    back, row, tags = await replica.carry([rows, rows[3], rows[4].tags])
    assert row is back[3] and tags is back[4].tags
    back = await replica.carry([rows[0]] * 40)
    assert back[0] is back[39]


async def test_a_long_chain_with_a_cycle(Replica):
    first = last = Box(None)
    for _ in range(3000):
        last.value = last = Box(last)  # The first target is assigned first.
    back = node = await Replica(App(Agent())).carry([first, last])
    node = back[0]
    for _ in range(3000):
        node = node.value
    assert node is back[1] and node.value.value is node


async def test_objects_as_keys_and_in_long_lists_keep_their_identity(Replica):
    rows = [{"n": n} for n in range(40)]
    key = Frozen((1, 2))
    back = await Replica(App(Agent())).carry([rows, rows[7], {key: rows}, {key}, key])
    assert back[1] is back[0][7] and back[2][back[4]] is back[0] and back[4] in back[3]


async def test_a_seeded_random_goes_on_where_it_was(Replica):
    dice = random.Random(1)
    dice.random()
    assert (await Replica(App(Agent())).carry(dice)).random() == dice.random()


async def test_opening_runs_no_validator_or_post_init(Replica):
    ran = []

    class Form(BaseModel):
        model_config = ConfigDict(extra="allow", validate_assignment=True)
        name: str
        _note: str = PrivateAttr("first")

        @field_validator("name")
        @classmethod
        def checked(cls, name):
            ran.append(name)
            return name

        def model_post_init(self, context):
            ran.append("model")

    @dataclass
    class Row:
        def __post_init__(self):
            ran.append("dataclass")

        def __setattr__(self, name, value):
            ran.append(name)

    value = [Form(name="a", other=1), Row()]
    value[0]._note = "second"
    ran.clear()
    assert (await Replica(App(Agent())).carry(value), ran) == (value, [])


async def test_what_is_copied_from_dependencies_stays_and_what_is_mutable_is_shared(Replica):
    def copy(ctx: RunContext):
        ctx.userdata.update(vars(ctx.dependencies), deep=ctx.dependencies.pools["eu"])

    def make(price):
        members = {"price": Decimal(price), "plan": Frozen((price,)), "rows": []}
        dependencies = SimpleNamespace(**members, pools={"eu": threading.Lock()})
        return App(Agent(tools=[copy]), dependencies=dependencies)

    first = Replica(make(10))
    await first.call("copy")
    session = (await Replica(make(99), first.state).open()).session
    assert (session.userdata["price"], session.userdata["plan"]) == (10, Frozen((10,)))
    assert session.userdata["rows"] is session.dependencies.rows
    assert session.userdata["deep"] is session.dependencies.pools["eu"]


class Options(dict):
    def __init__(self):
        self.__dict__ = self


class Step(enum.Enum):
    PAY = object()


async def test_unusual_values(Replica):
    replica = Replica(App(Agent()))
    options, step, text = await replica.carry([Options(), Step.PAY, "half of an emoji: \ud83d"])
    options.paid = True
    assert (options, step, text[-1], replica.errors) == ({"paid": True}, Step.PAY, "\ud83d", [])


async def test_a_loss_in_an_adapters_data_is_named_by_its_key(Replica):
    conversation = await (replica := Replica(App(Agent()))).open()
    conversation.session.adapter_data["held"] = {"rows": iter([])}
    conversation.dump()
    assert "stored: held['rows'] is a list_iterator" in replica.errors[0]
