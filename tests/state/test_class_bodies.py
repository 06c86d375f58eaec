"""Nothing mutable in a class body reaches another caller."""

import queue
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import pytest
from pydantic import BaseModel

from toolspan import Agent, App, DefinitionError, RunContext, Toolset, function_tool
from toolspan.objects.classes import TOOLSPAN_PACKAGES


class Ledger:
    def __init__(self):
        self.charges = []


class Cart(Toolset):
    def __init__(self):
        self.items = []

    @function_tool
    def put(self, item: str):
        self.items.append(item)


async def test_a_container_on_the_class_is_each_conversations_own(Replica):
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


async def test_nothing_mutable_in_a_class_body_is_shared(Replica):
    class Userdata:
        ledgers = (Ledger(),)

    @dataclass
    class Desk(Agent):
        ledger: Ledger = Ledger()  # noqa: RUF009
        nested = ({"a": [Ledger()]},)
        cart = Cart()

        def __post_init__(self):
            super().__init__(tools=[self.cart])

        @function_tool
        def add(self, ctx: RunContext):
            ledgers = [self.ledger, self.nested[0]["a"][0], ctx.userdata.ledgers[0]]
            for each in ledgers:
                each.charges.append(1)
            return [*(len(each.charges) for each in ledgers), *self.cart.items]

    app = App(Desk, userdata=Userdata)
    for replica in (Replica(app), Replica(app)):
        await replica.call("put", item="a")
        assert [await replica.call("add") for _ in range(2)][1] == '[2,2,2,"a"]'


class Tab:
    charges = []


@dataclass
class WithoutAnnotation:
    charges = []


@dataclass(slots=True)
class WithDefault:
    tab: Ledger = Ledger()  # noqa: RUF009


class ModelWithDefault(BaseModel, arbitrary_types_allowed=True):
    tab: Ledger = Ledger()


class WithTab:
    def __init__(self):
        self.tab = Tab()


@pytest.mark.parametrize("userdata", [WithoutAnnotation, WithDefault, ModelWithDefault, WithTab])
async def test_no_class_body_in_userdata_or_on_an_agent_is_shared(Replica, userdata):
    class Desk(Agent):
        def __init__(self):
            self.tabs = [Tab()]

        @function_tool
        def add(self, ctx: RunContext):
            tabs = [getattr(ctx.userdata, "tab", ctx.userdata), *self.tabs]
            for each in tabs:
                each.charges.append(1)
            return [len(each.charges) for each in tabs]

    app = App(Desk, userdata=userdata)
    for replica in (Replica(app), Replica(app)):
        assert [await replica.call("add") for _ in range(2)] == ["[1,1]", "[2,2]"]


def test_a_queue_in_a_class_body_is_refused(Replica):
    class Kitchen(Agent):
        ALL_ORDERS = queue.Queue()
        orders = {"hot": queue.Queue()}

    with pytest.raises(DefinitionError, match=r"Kitchen\.orders holds a Queue"):
        Replica(App(Kitchen))


class Basket:
    items = []

    @classmethod
    def empty(cls):
        return cls()


class Store:
    def open(self):
        return Basket()


STORE = Store()


def new_basket():
    return [Basket() for _ in range(2)]


@pytest.mark.parametrize(
    "make",
    [lambda: Basket(), lambda: Basket.empty(), lambda: new_basket(), lambda: STORE.open(),
     lambda: WithTab(), lambda: WithDefault(), lambda: ModelWithDefault()],
)  # fmt: skip
def test_a_class_that_a_tool_makes_is_refused(make):
    def begin(ctx: RunContext):
        ctx.userdata["cart"] = make()

    with pytest.raises(DefinitionError, match=r"\.(items|charges|tab) is mutable and in the class"):
        App(Agent(tools=[begin])).prepare("local")


def test_so_is_one_that_a_hook_or_the_userdatas_method_makes():
    for options in ({"userdata": Store}, {"on_start": lambda ctx: Basket()}):
        with pytest.raises(DefinitionError, match=r"Basket\.items is mutable"):
            App(Agent(), **options).prepare("local")


async def test_a_class_that_shares_nothing_by_accident_is_allowed(Replica):
    @dataclass(frozen=True)
    class Money:
        cents: int = 0

    @dataclass
    class Order:
        total: Money = Money()
        rows: list = field(default_factory=list)
        seen: ClassVar[list] = []
        SIZES = ["small"]

    class Form(BaseModel):
        rows: list = []

    class Bag:
        items = []

        def __init__(self):
            self.items = []

    def begin(ctx: RunContext):
        ctx.userdata["all"] = [Order(), Form(), Bag()]
        return len(Basket.items)

    assert await Replica(App(Agent(tools=[begin]))).call("begin") == "0"


async def test_a_class_body_on_a_branch_that_only_arguments_take_is_not_shared(Replica):
    class Till(Agent):
        def __init__(self, with_tab=False):
            self.tab = Tab() if with_tab else None

        @function_tool
        def add(self):
            self.tab.charges.append(1)
            return len(self.tab.charges)

    def begin() -> Till:
        return Till(True)

    app = App(Agent(tools=[begin]))
    for replica in (Replica(app), Replica(app)):
        await replica.call("begin")
        assert [await replica.call("add") for _ in range(2)] == ["1", "2"]


TABLES = """
import httpx, random, re

class Menu:
    timeout, codes = httpx.Timeout(3), [re.compile("[A-Z]+")]
    sizes = ["small", "large"]
    prices = {{"tea": {{"small": 3}}}}

    def all(self):
        return self.sizes

def grow(these):
    these.append("huge")

def order() -> str:
    menu, chosen = Menu(), []
    {}
    return str(chosen)
"""


@pytest.fixture
def app_with(tmp_path, monkeypatch):
    def app(line):
        (tmp_path / "menu_tables.py").write_text(TABLES.format(line))
        monkeypatch.syspath_prepend(tmp_path)
        return App(Agent(tools=[__import__("menu_tables").order]))

    yield app
    del sys.modules["menu_tables"]


@pytest.mark.parametrize(
    ("line", "result"),
    [
        ("if 'small' in menu.sizes: chosen.append(menu.sizes[0])", "['small']"),
        ("chosen = list(menu.all()); chosen.pop()", "['small']"),
        ("chosen = menu.prices['tea']['small']; chosen += 1", "4"),
    ],
)
async def test_a_table_that_is_only_read_is_allowed(Replica, app_with, line, result):
    assert await Replica(app_with(line)).call("order") == result


@pytest.mark.parametrize(
    "line",
    [
        "menu.sizes.append('huge')",
        "menu.sizes += ['huge']",
        "del menu.sizes[0]",
        "menu.timeout.read = 9",
        "chosen = menu.sizes; chosen.pop()",
        "menu.all().clear()",
        "grow(menu.sizes)",
        "random.shuffle(menu.sizes)",
        "menu.prices['tea']['small'] += 1",
        "for name, row in menu.prices.items(): row['small'] = 0",
    ],
)
def test_a_table_that_is_changed_is_refused(app_with, line):
    with pytest.raises(DefinitionError, match=r"Menu\.(sizes|prices|timeout) is mutable"):
        app_with(line).prepare("local")


async def test_a_module_named_like_an_adapter_is_the_apps_own(Replica, tmp_path, monkeypatch):
    (tmp_path / "toolspan_demo.py").write_text("class Cart:\n    items = []\n")
    monkeypatch.syspath_prepend(tmp_path)
    app = App(Agent(), userdata=__import__("toolspan_demo").Cart)
    (await Replica(app).open()).session.userdata.items.append("tea")
    assert (await Replica(app).open()).session.userdata.items == []


def test_every_package_of_the_distribution_counts_as_a_library():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    folders = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {Path(each).name for each in folders} == TOOLSPAN_PACKAGES
