"""Agents and toolsets keep their data, and each conversation has its own."""

import json
import logging
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
)

from toolspan import (
    Agent,
    App,
    Model,
    RunContext,
    Toolset,
    function_tool,
    spoken_confirmation,
)


@function_tool
def spare():
    return "spare ran"


class Shelf(Toolset):
    def __init__(self, books):
        super().__init__(tools=[function_tool(self.shelve)])
        self.books = books

    def shelve(self, book: str):
        self.books.append(book)
        return self.books


async def test_a_live_object_that_no_constructor_makes_is_an_error(Replica):
    def connect(ctx: RunContext):
        ctx.agent.connection = threading.Lock()

    await (replica := Replica(App(Agent(tools=[connect])))).call("connect")
    assert "agents['agent'].connection" in replica.errors[0]


async def test_a_template_toolset_is_copied_as_it_stands(Replica):
    shelf = Shelf([])
    shelf.books = books = ["first"]
    app = App(Agent(tools=[shelf]), tools=[spare])
    for _ in range(2):
        assert await Replica(app).call("shelve", book="a") == '["first","a"]'
    assert books == ["first"]


async def test_a_plain_agent_made_by_a_tool(Replica):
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
async def test_a_toolset_is_the_conversations_own_however_it_is_held(Replica, make):
    app = App(make())
    for _ in range(2):
        replica = Replica(app)
        assert await replica.call("put", item="a") == "a"
        assert await replica.call("put", item="b") == "ab"
        assert await Replica(App(make()), replica.state).call("put", item="c") == "abc"


async def test_one_toolset_on_two_agents(Replica):
    def go(ctx: RunContext, to: str):
        return ctx.session.agents[to]

    cart = Cart()
    one, other = (Agent(name=name, tools=[cart, go]) for name in "ab")
    replica = Replica(App(one, agents=[other]))
    for name in "bab":
        await replica.call("put", item=name)
        await replica.call("go", to=name)
    assert await replica.call("put", item="!") == "bab!"


async def test_a_toolset_made_by_a_tool_keeps_its_arguments(Replica):
    def sign_in(ctx: RunContext):
        ctx.agent.update_tools([Cart("me:")])

    replica = Replica(App(Agent(tools=[sign_in, Cart()])))
    await replica.call("put", item="old")
    await replica.call("sign_in")
    assert [await replica.call("put", item=item) for item in "ab"] == ["ME:a", "ME:ab"]


async def test_update_tools_cannot_change_a_declared_tools_options(Replica):
    def guard(ctx: RunContext):
        ctx.agent.update_tools([function_tool(spare, requires_confirmation=True)])

    assert "does not declare" in await Replica(App(Agent(tools=[guard, spare]))).call("guard")


async def test_a_dependency_is_never_copied(Replica):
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


async def test_agents_of_one_class_keep_their_identity(Replica):
    replica, sizes = Replica(App(lambda: Survey(["outer"]))), []
    for _ in range(3):
        for tool, prompt in [("deeper", "outer"), ("onward", "inner"), ("answer", "outer")]:
            await replica.call(tool)
            assert (await replica.open()).view().instructions == prompt
        sizes.append(len(json.loads(replica.state)["contents"]["table"]))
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
async def test_later_changes_to_a_constructors_arguments_last(Replica, userdata):
    replica = Replica(App(Agent(tools=[to_till]), userdata=userdata))
    await replica.call("to_till")
    results = [await replica.call("pay") for _ in range(4)]
    assert results == ['[false,"pie","fee"]', '[true,"pie"]', "[true]", "[true]"]
    assert (await replica.open()).view().instructions == "Sell pie."
    assert (await replica.call("spare"), replica.errors) == ("spare ran", [])


async def test_a_constructors_closure_holds_the_real_userdata(Replica):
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


async def test_a_class_may_hold_a_table_that_is_filled_later(Replica):
    class Menu(Toolset):
        prices = {}

        @function_tool
        def price(self):
            return self.prices

    app = App(Agent(tools=[Menu()]))
    Menu.prices["pie"] = 4
    replica = Replica(app)
    assert (await replica.call("price"), replica.errors) == ('{"pie":4}', [])


async def test_agents_that_took_userdata_do_not_pile_up(Replica):
    class Next(Agent):
        def __init__(self, basket, number=1):
            self.basket, self.number = basket, number

        @function_tool
        def onward(self) -> Agent:
            self.basket.previous = self
            return Next(self.basket, self.number + 1)

    def begin(ctx: RunContext) -> Next:
        return Next(ctx.userdata)

    replica = Replica(App(Agent(tools=[begin]), userdata=Basket))
    for name in ("begin", *["onward"] * 5):
        await replica.call(name)
    assert len(json.loads(replica.state)["contents"]["table"]) == 4


async def test_what_a_tool_changes_on_self_lasts_whatever_its_name(Replica):
    class Car(Toolset):
        def __init__(self):
            self.options, self.voucher = [], "free"

        @function_tool
        def fit(self):
            self.options.append(vars(self).pop("voucher", "paid"))
            return self.options

    replica = Replica(App(Agent(tools=[Car()])))
    assert [await replica.call("fit") for _ in range(3)][2] == '["free","paid","paid"]'


async def test_instructions_are_stored_only_if_a_constructor_would_change_them(Replica):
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


async def test_consent_is_for_one_tool_and_survives_a_generated_id(Replica):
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


async def test_consent_survives_a_plain_object_and_the_calls_own_key(Replica):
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


async def test_no_constructor_of_a_holder_of_data_runs_again(Replica):
    ran = []

    class Notes(Toolset):
        def __init__(self):
            ran.append("toolset")
            super().__init__(tools=[function_tool(self.note)])
            self.notes = []

        def note(self):
            self.notes.append(1)
            return len(self.notes)

    class Desk(Agent):
        def __init__(self):
            ran.append("agent")
            super().__init__(self.prompt, tools=[Notes(), spare], model=Model("small"))
            self.order = sorted([2, 1], key=lambda n: n)
            self.sort_key, self.log = lambda n: -n, logging.getLogger("desk")

        def prompt(self, ctx):
            return str(sorted(self.order, key=self.sort_key))

    replica = Replica(App(Desk))
    await replica.call("note")
    ran.clear()
    assert [await replica.call("note") for _ in range(2)] == ["2", "3"]
    assert ((await replica.open()).view().instructions, ran) == ("[2, 1]", [])


class Ledger:
    def __init__(self):
        self.charges = []


LEDGER = Ledger()


async def test_what_the_program_shares_stays_shared(Replica):
    local, given = [], Ledger()

    class Pay(Agent):
        def __init__(self, ledger=None):
            self.ledgers, self.rows = [LEDGER, ledger], local

        @function_tool
        def pay(self):
            for rows in (self.ledgers[0].charges, self.ledgers[1].charges, self.rows):
                rows.append(1)

    class Refunds(Toolset):
        def __init__(self, ledger):
            self.ledger = ledger

        @function_tool
        def refund(self) -> Pay:
            self.ledger.charges.append(-1)
            return Pay(self.ledger)

    replica = Replica(App(Agent(tools=[Refunds(given)])))
    for name in ("refund", "pay", "pay"):
        await replica.call(name)
    assert (LEDGER.charges, given.charges, local) == ([1, 1], [-1, 1, 1], [1, 1])


async def test_each_copy_of_a_template_keeps_the_id_that_its_constructor_made(Replica):
    class Order(Toolset):
        def __init__(self):
            self.reference = uuid4().hex

        @function_tool
        def quote(self):
            return self.reference

    app = App(Agent(tools=[Order()]))
    one, other = Replica(app), Replica(app)
    assert await one.call("quote") == await one.call("quote") != await other.call("quote")


async def test_a_lazy_proxy_among_the_globals_is_not_woken(Replica, monkeypatch):
    class Lazy:
        __slots__ = ()

        @property
        def __class__(self):
            raise RuntimeError("There is no request yet.")

    monkeypatch.setitem(globals(), "REQUEST", Lazy())
    monkeypatch.setitem(globals(), "PROXIES", {"request": Lazy()})
    assert await Replica(App(Agent(tools=[spare]))).call("spare") == "spare ran"


async def test_a_record_with_a_defaultdict_is_copied_for_each_conversation(Replica):
    @dataclass
    class Order:
        counts: defaultdict = field(default_factory=lambda: defaultdict(int))

    class Till(Toolset):
        def __init__(self, order):
            self.order = order

        @function_tool
        def add(self):
            self.order.counts["tea"] += 1
            return self.order.counts["tea"]

    app = App(Agent(tools=[Till(Order())]))
    for replica in (Replica(app), Replica(app)):
        assert [await replica.call("add") for _ in range(2)] == ["1", "2"]


async def test_a_new_link_inside_a_class_member_is_a_change(Replica):
    class Desk(Agent):
        seats = {"window": [], "aisle": []}

        @function_tool
        def join(self):
            was_joined = self.seats["aisle"] is self.seats["window"]
            self.seats["aisle"] = self.seats["window"]
            return was_joined

    replica = Replica(App(Desk))
    assert [await replica.call("join") for _ in range(2)] == ["false", "true"]


async def test_a_tools_choices_from_a_constructors_argument_are_kept(Replica):
    class Menu(Agent):
        def __init__(self, dishes=("tea",)):
            def order(dish: Literal[dishes]):
                return dish

            super().__init__(tools=[order])

    def lunch() -> Menu:
        return Menu(("pie", "soup"))

    replica = Replica(App(Agent(tools=[lunch])))
    await replica.call("lunch")
    assert [await replica.call("order", dish="pie") for _ in range(2)] == ["pie", "pie"]


class Daybook:
    def __init__(self):
        self.rows = []


DAYBOOKS = {"north": Daybook(), "south": Daybook()}


async def test_an_object_picked_from_a_global_stays_that_object(Replica):
    class Branch(Agent):
        def __init__(self, region="north"):
            self.daybook = DAYBOOKS[region]

        @function_tool
        def pay(self):
            self.daybook.rows.append(5)

    def south() -> Branch:
        return Branch("south")

    replica = Replica(App(Agent(tools=[south])))
    for name in ("south", "pay", "pay"):
        await replica.call(name)
    assert (DAYBOOKS["south"].rows, DAYBOOKS["north"].rows, replica.errors) == ([5, 5], [], [])
