"""State as it travels: every step here opens the conversation afresh from text."""

import asyncio
import enum
import json
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, ClassVar, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, RootModel

from toolspan import Agent, App, RunContext, StateError, Toolset, function_tool, spoken_confirmation
from toolspan.adapter import Caller, Failed, FunctionCall, Host
from toolspan.backends import Backend, Capabilities

TRAVELLING = Backend("travelling", "toolspan_local.adapter:LocalAdapter", Capabilities("native"))


class Replica:
    def __init__(self, app, state=None):
        self.errors, self.state = [], state
        self.plan = app.prepare(TRAVELLING, emit=self.note).plan

    def note(self, event):
        if isinstance(event, Failed):
            self.errors.append(str(event.error))

    async def open(self):
        return await self.plan.open(Caller("c"), Host(), self.state)

    async def call(self, name, /, **arguments):
        conversation = await self.open()
        await conversation.begin_turn()
        outcome = await conversation.call(FunctionCall("1", name, arguments))
        await conversation.commit_handoff()
        self.state = conversation.dump()
        return outcome.text

    async def carry(self, value):
        conversation = await self.open()
        conversation.session.userdata["value"] = value
        self.state = conversation.dump()
        return (await self.open()).session.userdata.get("value", "lost")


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


class Opaque: ...


class Subclass(dict): ...


scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary(),
    st.dates(), st.times(), st.timedeltas(), st.uuids(), st.decimals(allow_nan=False),
    st.datetimes(timezones=st.sampled_from([None, UTC, ZoneInfo("Europe/Oslo")])),
    st.sampled_from([Colour.RED, "$", Path("a/b")]),
)  # fmt: skip
values = st.recursive(
    scalars | st.sets(scalars, max_size=1) | st.builds(Opaque) | st.builds(Subclass),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(scalars, inner, max_size=3),
        st.builds(Pair, inner),
        st.builds(Frozen, inner),
    ),
    max_leaves=6,
)


@given(values, st.sampled_from([0, 40]))
def test_a_value_comes_back_equal_or_is_refused_by_path(value, padding):
    value = [*({"n": [1.5]} for _ in range(padding)), {"deep": value}]  # Long lists go another way.
    replica = Replica(App(Agent()))
    back = asyncio.run(replica.carry(value))
    if replica.errors:
        assert "userdata['value']" in replica.errors[0]
        assert "Opaque" in replica.errors[0] or "Subclass" in replica.errors[0]
        assert back == "lost"
    else:
        assert repr(back) == repr(value)


async def test_collections_and_models():
    card = Card(lastDigits="42")
    card._note = "kept"
    value = [Counter("aa"), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], 3), card]
    value += [RootModel[list[int]]([1]), HttpUrl("http://127.0.0.1/a"), ZoneInfo("Europe/Oslo")]
    back = await Replica(App(Agent())).carry(value)
    assert (back, repr(back)) == (value, repr(value))


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: list[T]


async def test_a_new_process_finds_classes_that_only_a_tool_has_used(tmp_path, monkeypatch):
    source = "from typing import NamedTuple\nclass Quote(NamedTuple):\n    cents: int\n"
    (tmp_path / "late_import.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    first = Replica(App(Agent()))
    await first.carry([Page[int](items=[1]), __import__("late_import").Quote(5)])
    del sys.modules["late_import"]
    page, quote = (await Replica(App(Agent()), first.state).open()).session.userdata["value"]
    assert (page, quote.cents) == (Page[int](items=[1]), 5)


async def test_a_key_that_only_equals_text_keeps_its_type():
    rows = [*({"red": 1} for _ in range(40)), {Colour.RED: 1}]
    assert repr(await Replica(App(Agent())).carry(rows)) == repr(rows)


async def test_limits():
    cycle = []
    cycle.append(cycle)
    doubling = [0] * 1000
    for _ in range(40):
        doubling = [doubling, doubling]
    too_large = "over the limit of 2,000,000"
    for value, told in [
        (cycle, "holds itself"),
        ("x" * 2_000_000, too_large),
        (doubling, too_large),
    ]:
        replica = Replica(App(Agent()))
        assert await replica.carry(value) == "lost"
        assert told in replica.errors[0]


async def test_userdata_of_an_ordinary_class():
    class Order:
        def __init__(self):
            self.items = []

    def add(ctx: RunContext):
        ctx.userdata.items.append(1)
        return [type(ctx.userdata) is Order, ctx.userdata.items]

    replica = Replica(App(Agent(tools=[add]), userdata=Order))
    assert [await replica.call("add") for _ in range(2)][1] == "[true,[1,1]]"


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

    @function_tool
    def connect(self):
        self.connection = threading.Lock()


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


def library():
    return App(Front, tools=[spare], dependencies={"db": threading.Lock()})


async def test_arguments_travel_by_value_and_live_objects_by_name():
    first = Replica(library())
    await first.call("onward")
    second = Replica(library(), first.state)
    assert (await second.open()).view().instructions == "It is 2030-01-02."
    assert await second.call("links") == "[true,true,true]"
    await second.call("shelve", book="a")
    assert await second.call("shelve", book="b") == '["a","b"]'
    assert await second.call("spare") == "spare ran"
    assert (await second.open()).view().instructions == "Changed."
    assert not second.errors


async def test_a_live_object_that_no_constructor_makes_is_an_error():
    replica = Replica(library())
    await replica.call("connect")
    assert "agents['front'].connection" in replica.errors[0]


async def test_a_template_toolset_is_copied_as_it_stands():
    shelf = Shelf([])
    shelf.books = books = ["first"]
    app = App(Agent(tools=[shelf]), tools=[spare])
    for _ in range(2):
        assert await Replica(app).call("shelve", book="a") == '["first","a"]'
    assert books == ["first"]


async def test_a_plain_agent_made_by_a_tool():
    def make(topic="nothing"):
        return Agent(f"Discuss {topic}.", name="expert", tools=[spare] if topic == "tax" else [])

    def consult(topic: str):
        return make(topic)

    replica = Replica(App(Agent(tools=[consult]), agents=[make], tools=[spare]))
    await replica.call("consult", topic="tax")
    assert (await replica.open()).view().instructions == "Discuss tax."
    assert await replica.call("spare") == "spare ran"


class Cart(Toolset):
    def __init__(self, owner=""):
        super().__init__()
        self.items, self.label = [], owner.upper

    @function_tool
    def put(self, item: str):
        self.items.append(item)
        return self.label() + "".join(self.items)


class Gate(Toolset):
    def __init__(self, inner=None):
        super().__init__()
        self.inner = inner or Cart()

    @property
    def tools(self):
        return [self.inner]


class Spread(Agent):
    def __init__(self):
        self.cart = Cart()
        super().__init__(tools=self.cart.tools)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Agent(tools=[Gate(Cart())]),
        lambda: Agent(tools=[Gate()]),
        lambda: Agent(tools=[Toolset(tools=[Cart()])]),
        lambda: Agent(tools=[Cart().put]),
        lambda: Agent(tools=Spread().tools),
        lambda: Spread,
        lambda: lambda: Agent(tools=[Cart()]),
    ],
)
async def test_a_toolset_is_the_conversations_own_however_it_is_held(make):
    app = App(make())
    for _ in range(2):
        replica = Replica(app)
        assert await replica.call("put", item="a") == "a"
        assert await replica.call("put", item="b") == "ab"
        assert await Replica(App(make()), replica.state).call("put", item="c") == "abc"


async def test_one_toolset_on_two_agents():
    def go(ctx: RunContext, to: str):
        return ctx.session.agents[to]

    cart = Cart()
    one, other = (Agent(name=name, tools=[cart, go]) for name in "ab")
    replica = Replica(App(one, agents=[other]))
    for name in "bab":
        await replica.call("put", item=name)
        await replica.call("go", to=name)
    assert await replica.call("put", item="!") == "bab!"


async def test_a_toolset_made_by_a_tool_keeps_its_arguments():
    def sign_in(ctx: RunContext):
        ctx.agent.update_tools([Cart("me:")])

    replica = Replica(App(Agent(tools=[sign_in, Cart()])))
    await replica.call("put", item="old")
    await replica.call("sign_in")
    assert [await replica.call("put", item=item) for item in "ab"] == ["ME:a", "ME:ab"]


async def test_update_tools_cannot_change_a_declared_tools_options():
    def guard(ctx: RunContext):
        ctx.agent.update_tools([function_tool(spare, requires_confirmation=True)])

    assert "does not declare" in await Replica(App(Agent(tools=[guard, spare]))).call("guard")


async def test_a_dependency_is_never_copied():
    rows = []

    def saved(ctx: RunContext):
        return len(ctx.dependencies["rows"])

    replica = Replica(
        App(Agent(tools=[Shelf(rows), saved]), tools=[spare], dependencies={"rows": rows})
    )
    for book in "ab":
        await replica.call("shelve", book=book)
    assert rows == ["a", "b"]


class Survey(Agent):
    def __init__(self, questions, answers=None, back=None):
        super().__init__(questions.pop(0))
        self.rest, self.answers, self.back = questions, answers, back

    @function_tool
    def deeper(self, ctx: RunContext) -> "Survey":
        ctx.userdata["next"] = Survey(["inner"], ctx.userdata.setdefault("answers", []), self)

    @function_tool
    def onward(self, ctx: RunContext) -> "Survey":
        return ctx.userdata.pop("next")

    @function_tool
    def answer(self) -> "Survey":
        self.answers.append(self.instructions)
        return self.back


async def test_agents_of_one_class_keep_their_identity():
    replica, sizes = Replica(App(lambda: Survey(["outer"]))), []
    for _ in range(3):
        for tool, prompt in [("deeper", "outer"), ("onward", "inner"), ("answer", "outer")]:
            await replica.call(tool)
            assert (await replica.open()).view().instructions == prompt
        sizes.append(len(json.loads(replica.state)["contents"]["holders"]))
    assert (await replica.open()).session.userdata == {"answers": ["inner"] * 3}
    assert (len(set(sizes)), replica.errors) == (1, [])


@dataclass
class Basket:
    items: list = field(default_factory=lambda: ["pie"])
    paid: bool = False
    previous: Agent | None = None


@dataclass(slots=True)
class SlottedBasket:
    items: list = field(default_factory=lambda: ["pie"])
    paid: bool = False
    previous: Agent | None = None


class Till(Agent):
    def __init__(self, basket, items):
        super().__init__(f"Sell {items[0]}.", tools=[spare])
        basket.paid = False
        items.append("fee")
        self.items = items

    @function_tool
    def pay(self, ctx: RunContext):
        was, ctx.userdata.paid = [ctx.userdata.paid, *self.items], True
        del self.items[-1:]
        return was


def to_till(ctx: RunContext) -> Till:
    return Till(ctx.userdata, ctx.userdata.items)


@pytest.mark.parametrize("userdata", [Basket, SlottedBasket])
async def test_a_constructor_that_runs_again_neither_undoes_nor_fails_on_later_changes(userdata):
    replica = Replica(App(Agent(tools=[to_till]), userdata=userdata))
    await replica.call("to_till")
    results = [await replica.call("pay") for _ in range(4)]
    assert results == ['[false,"pie","fee"]', '[true,"pie"]', "[true]", "[true]"]
    assert (await replica.open()).view().instructions == "Sell pie."
    assert (await replica.call("spare"), replica.errors) == ("spare ran", [])


async def test_a_constructors_closure_holds_the_real_userdata():
    class Payer(Agent):
        def __init__(self, data):
            invoice = data.setdefault("invoices", [{"charges": 0}])[-1]

            def pay():
                invoice["charges"] += 1
                return invoice["charges"]

            super().__init__(tools=[pay])

    def begin(ctx: RunContext) -> Payer:
        return Payer(ctx.userdata)

    replica = Replica(App(Agent(tools=[begin])))
    await replica.call("begin")
    assert [await replica.call("pay") for _ in range(2)] == ["1", "2"]


async def test_a_class_may_hold_a_cache_or_a_table_that_is_filled_later():
    class Menu(Toolset):
        prices, clients = {}, {}

        @function_tool
        def price(self):
            self.clients.setdefault("eu", threading.Lock())
            return self.prices

    app = App(Agent(tools=[Menu()]))
    Menu.prices["pie"] = 4
    replica = Replica(app)
    assert (await replica.call("price"), replica.errors) == ('{"pie":4}', [])


async def test_agents_that_took_userdata_do_not_pile_up():
    class Next(Agent):
        def __init__(self, basket):
            self.basket = basket

        @function_tool
        def onward(self) -> Agent:
            self.basket.previous = self
            return Next(self.basket)

    def begin(ctx: RunContext) -> Next:
        return Next(ctx.userdata)

    replica = Replica(App(Agent(tools=[begin]), userdata=Basket))
    for name in ("begin", *["onward"] * 5):
        await replica.call(name)
    assert len(json.loads(replica.state)["contents"]["holders"]) == 2


async def test_what_a_tool_changes_on_self_lasts_whatever_its_name():
    class Car(Toolset):
        def __init__(self):
            self.options, self.voucher = [], "free"

        @function_tool
        def fit(self):
            self.options.append(vars(self).pop("voucher", "paid"))
            return self.options

    replica = Replica(App(Agent(tools=[Car()])))
    assert [await replica.call("fit") for _ in range(3)][2] == '["free","paid","paid"]'


async def test_instructions_are_stored_only_if_a_constructor_would_change_them():
    class Quoted(Agent):
        def __init__(self):
            self.reference = uuid4().hex
            super().__init__(f"Quote {self.reference}.")

    replica = Replica(App(Quoted))
    await replica.carry(1)
    conversation = await replica.open()
    assert conversation.session.agents["quoted"].reference in conversation.view().instructions

    state = (await Replica(App(Agent("Old."))).open()).dump()
    assert (await Replica(App(Agent("New.")), state).open()).view().instructions == "New."


async def test_a_container_on_the_class_is_each_conversations_own():
    class Shop(Agent):
        cart = {"items": []}
        headers = {"key": "hunter2"}
        visits: ClassVar[list] = []

        @function_tool
        def add(self):
            self.cart["items"].append(1)
            self.visits.append(1)
            return self.cart

    app = App(Shop)
    for replica in (Replica(app), Replica(app)):
        assert [await replica.call("add") for _ in range(2)][1] == '{"items":[1,1]}'
        assert "hunter2" not in replica.state
    assert len(Shop.visits) == 4


async def test_data_that_cannot_be_stored_is_not_taken_for_a_connection():
    class Tally(Agent):
        def __init__(self):
            self.counts = defaultdict(lambda: 1)

    with pytest.raises(StateError, match=r"agents\['tally'\].counts"):
        await Replica(App(Tally)).open()


async def test_a_model_remembers_which_fields_were_set():
    class Form(BaseModel):
        name: str = ""
        phone: str = ""

    assert (await Replica(App(Agent())).carry(Form(name="a"))).model_fields_set == {"name"}


async def test_consent_is_for_one_tool_and_survives_a_generated_id():
    class Slot(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    def confirm(slot: Slot):
        return "Done."

    tools = [function_tool(confirm, requires_confirmation=True) for _ in range(2)]
    other = Agent(name="other", tools=tools[:1])
    first = Agent(tools=[tools[1], function_tool(lambda: other, name="go")])
    replica = Replica(App(first, agents=[other], resolver=spoken_confirmation()))
    await replica.call("confirm", slot={})
    await replica.call("go")
    assert [await replica.call("confirm", slot={}) == "Done." for _ in range(2)] == [False, True]


async def test_consent_survives_a_plain_object_and_the_calls_own_key():
    class Account:
        def __init__(self, name):
            self.name = name

    @function_tool(requires_confirmation=True)
    def pay(account: Annotated[str, AfterValidator(Account)], key: str = ""):
        return "Paid."

    async def add_key(ctx, call, next):
        call.arguments["key"] = f"shop-{ctx.idempotency_key}"
        return await next(ctx, call)

    replica = Replica(App(Agent(tools=[pay]), middleware=[add_key], resolver=spoken_confirmation()))
    assert [await replica.call("pay", account=n) == "Paid." for n in "abb"] == [False, False, True]


async def test_a_failed_save_does_not_bring_back_a_used_approval():
    @function_tool(requires_confirmation=True)
    def pay(ctx: RunContext):
        ctx.userdata["lock"] = threading.Lock()
        return "Paid."

    replica = Replica(App(Agent(tools=[pay]), resolver=spoken_confirmation()))
    assert [await replica.call("pay") == "Paid." for _ in range(3)] == [False, True, False]


def deployed(**fields):
    order = dataclass(type("Order", (), {"__annotations__": dict.fromkeys(fields, int), **fields}))
    return App(Agent(), userdata=order)


async def test_a_deploy_may_add_a_field_or_roll_back():
    conversation = await Replica(deployed(a=0)).open()
    conversation.session.userdata.a = 5
    newer = await Replica(deployed(a=0, b=7), conversation.dump()).open()
    assert vars(newer.session.userdata) == {"a": 5, "b": 7}
    older = await Replica(deployed(a=0), newer.dump()).open()
    assert vars(older.session.userdata) == {"a": 5, "b": 7}


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('"version":1', '"version":2', "version 2"),
        ('"agent":"agent"', '"agent":"gone"', "'gone' is no longer declared"),
        ('"userdata":{}', '"userdata":{"$":"object","v":{},"of":"os:system"}', "does not define"),
        ("}", "", "cannot be opened"),
    ],
)
async def test_state_that_cannot_be_opened(old, new, told):
    state = (await Replica(App(Agent())).open()).dump()
    with pytest.raises(StateError, match=told):
        await Replica(App(Agent()), state.replace(old, new)).open()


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


async def test_format_version_1_opens_whole():
    stored = Path(__file__).with_name("state_v1.json").read_text(encoding="utf-8")
    assert json.loads(stored)["version"] == 1
    app = App(Front, tools=[spare], userdata=Visit, dependencies={"db": threading.Lock()})
    replica = Replica(app, stored)
    conversation = await replica.open()
    assert (conversation.agent, conversation.session.userdata) == ("back", VISIT)
    assert conversation.view().instructions == "It is 2030-01-02."
    assert await replica.call("links") == "[true,true,true]"
    assert await replica.call("shelve", book="b") == '["a","b"]'
