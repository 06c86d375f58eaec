"""Clients, locks and closures, and what else cannot be stored."""

import array
import asyncio
import copy
import itertools
import queue
import sys
import threading
import time
from argparse import Namespace
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from uuid import uuid4

import httpx
import pytest
from pydantic import SecretStr

from toolspan import (
    Agent,
    App,
    DefinitionError,
    Model,
    RunContext,
    function_tool,
    spoken_confirmation,
)

KEY = "sk-very-secret"


class Gateway:
    def __init__(self, key=KEY):
        self.k, self.headers = key, {"X-Shop": f"Bearer {key}"}
        self.http, self.calls = httpx.Client(headers=self.headers), 0


class Cart:
    def __init__(self):
        self.items, self.reference, self.lock = [], uuid4().hex, threading.Lock()


class Shop(Agent):
    def __init__(self, api_key=KEY):
        self.api_key, self.gateway, self.cart = api_key, Gateway(api_key), Cart()

    @function_tool
    def add(self):
        with self.cart.lock:
            self.cart.items.append(self.cart.reference)
        self.gateway.calls += 1
        sent = self.gateway.http.headers["X-Shop"].split()[1]
        return [len(self.cart.items), self.gateway.calls, len(set(self.cart.items)), sent]

    @function_tool
    def onward(self, ctx: RunContext) -> "Shop":
        return Shop(ctx.dependencies["token"])


async def test_data_beside_a_client_is_kept_and_its_secret_is_not(Replica):
    replica = Replica(App(Shop, dependencies={"token": "sk-another"}))
    for key in (KEY, "sk-another"):
        assert [await replica.call("add") for _ in range(3)][2] == f'[3,3,1,"{key}"]'
        assert "sk-" not in replica.state
        await replica.call("onward")
    assert not replica.errors


async def test_a_cached_property_leaves_out_a_client_and_keeps_data(Replica):
    class Desk(Agent):
        def __init__(self):
            self.api_key = KEY

        @cached_property
        def client(self):
            return Gateway(self.api_key)

        @cached_property
        def reference(self):
            return uuid4().hex

        @function_tool
        def use(self):
            return [self.client.k == KEY, self.reference]

    replica = Replica(App(Desk))
    assert await replica.call("use") == await replica.call("use")
    assert (KEY in replica.state, replica.errors) == (False, [])


@pytest.mark.parametrize(
    "make",
    [
        lambda: httpx.Client(headers={"X-Shop": KEY}),
        lambda: SecretStr(KEY),
        lambda: Model("large", api_key=KEY),
        lambda: (n for n in KEY),
    ],
)
async def test_a_client_that_a_tool_makes_costs_only_itself(Replica, make):
    def pay(ctx: RunContext):
        was_paid, ctx.userdata["paid"] = ctx.userdata.get("paid"), True
        ctx.userdata["rows"] = [1, make(), 3]
        return was_paid

    replica = Replica(App(Agent(tools=[pay])))
    assert [await replica.call("pay") for _ in range(2)] == ["", "true"]
    assert (await replica.open()).session.userdata == {"paid": True, "rows": [1, None, 3]}
    assert "userdata['rows'][1]" in replica.errors[0] and KEY not in replica.state


async def test_a_client_that_a_tool_swaps_is_not_swapped_back_in_silence(Replica):
    class Desk(Agent):
        def __init__(self):
            self.http = httpx.Client(base_url="http://127.0.0.1/eu")

        @function_tool
        def move(self):
            self.http = httpx.Client(base_url="http://127.0.0.1/us")

    replica = Replica(App(Desk))
    await replica.call("move")
    assert "agents['desk'].http is a Client" in replica.errors[0]
    assert (await replica.open()).session.agents["desk"].http is None


async def test_closures_keep_their_variables_and_their_userdata(Replica):
    class Payer(Agent):
        def __init__(self, data):
            tries, key = 0, KEY

            def pay(rows=data.setdefault("rows", [])):
                nonlocal tries
                tries += 1
                data["paid"] = key == KEY
                rows.append(tries)

            def note(request):
                data["sent"] = data.get("sent", 0) + 1
                return httpx.Response(200)

            self.http = httpx.Client(transport=httpx.MockTransport(note))
            self.pay = pay

        @function_tool
        def go(self):
            self.pay()
            return self.http.get("http://127.0.0.1/").status_code

    def begin(ctx: RunContext) -> Payer:
        return Payer(ctx.userdata)

    replica = Replica(App(Agent(tools=[begin])))
    for name in ("begin", "go", "go"):
        await replica.call(name)
    assert (await replica.open()).session.userdata == {"rows": [1, 2], "paid": True, "sent": 2}
    assert (KEY in replica.state, replica.errors) == (False, [])


async def test_a_constructor_that_runs_again_sees_its_first_arguments(Replica):
    class Till(Agent):
        def __init__(self, basket):
            self.first, self.lock, self.basket = basket.pop(0), threading.Lock(), basket

        @function_tool
        def take(self, ctx: RunContext):
            with self.lock:
                self.basket.clear()
            return [self.first, ctx.userdata]

    def begin(ctx: RunContext) -> Till:
        return Till(ctx.userdata)

    replica = Replica(App(Agent(tools=[begin]), userdata=lambda: ["pie", "tea"]))
    await replica.call("begin")
    assert [await replica.call("take") for _ in range(3)] == ['["pie",[]]'] * 3


async def test_a_live_object_that_holds_data_is_not_reset_in_silence(Replica):
    class Kitchen(Agent):
        def __init__(self):
            self.orders = queue.Queue()

        @function_tool
        def order(self):
            self.orders.put("pie")

    class Survey(Agent):
        def __init__(self):
            self.numbers = itertools.count()

    replica = Replica(App(Kitchen))
    await replica.call("order")
    assert "agents['kitchen'].orders is a Queue that holds data" in replica.errors[0]
    with pytest.raises(DefinitionError, match=r"survey\.numbers is an iterator"):
        Replica(App(Survey))


@pytest.mark.parametrize(
    "make", [lambda: "x" * 2_000_000, lambda: [{"name": "x" * 100} for _ in range(20_000)]]
)
async def test_a_value_over_the_size_limit_costs_only_itself(Replica, make):
    def pay(ctx: RunContext):
        ctx.userdata["order"] = {"paid": True, "receipt": make()}

    replica = Replica(App(Agent(tools=[pay])))
    await replica.call("pay")
    assert "userdata['order']['receipt'] takes the size over the limit" in replica.errors[0]
    assert (await replica.open()).session.userdata == {"order": {"paid": True}}


def doubling():
    value = (0,) * 1000
    for _ in range(40):
        value = (value, value)
    return value


@pytest.mark.parametrize("more", [lambda: "x" * 1_200_000, doubling])
async def test_no_tool_runs_on_state_that_could_not_be_saved(Replica, more):
    charges = []

    def pay(ctx: RunContext):
        charges.append(1)
        ctx.userdata["log"].append(more())
        return "Charged."

    app = App(Agent(tools=[pay]), userdata=lambda: {"log": ["x" * 1_200_000]})
    replica = Replica(app)
    replica.state = (await replica.open()).dump()
    results = [await replica.call("pay") for _ in range(3)]
    assert (results[0], charges) == ("Charged.", [1])
    assert all("could not be saved" in each for each in results[1:])
    assert "over the limit of 2,000,000 bytes" in replica.errors[0]


async def test_a_failed_save_does_not_bring_back_a_used_approval(Replica):
    @function_tool(requires_confirmation=True)
    def pay(ctx: RunContext):
        ctx.userdata["lock"] = threading.Lock()
        return "Paid."

    replica = Replica(App(Agent(tools=[pay]), resolver=spoken_confirmation()))
    assert [await replica.call("pay") == "Paid." for _ in range(3)] == [False, True, False]


def desk(make, use):
    """An app whose agent makes one value in its constructor, and uses it in its tool."""

    class Desk(Agent):
        def __init__(self):
            self.value = make()

        @function_tool
        def use(self):
            return use(self.value)

    return App(Desk)


def count(value):
    value.calls += 1
    return value.calls


async def test_a_tools_object_loses_only_its_client_and_that_ones_secret(Replica):
    replica = Replica(App(Agent()))
    value = SimpleNamespace(paid=True, token=KEY, lock=threading.Lock())
    assert await replica.carry(value) == SimpleNamespace(paid=True)
    assert "has a secret, token" in replica.errors[0] and KEY not in replica.state


@pytest.mark.parametrize("form", ["12:{:02}", "2030-01-{:02}", "INV-203001{:02}", "Desk {}"])
async def test_text_beside_a_lock_stays_when_the_constructor_would_now_differ(Replica, form):
    now = [1]

    class Quote:
        def __init__(self):
            self.made, self.lock = form.format(now[0]), threading.Lock()

    replica = Replica(desk(Quote, lambda quote: quote.made))
    await replica.call("use")
    now[0] = 2
    assert await replica.call("use") == form.format(1)


async def test_keys_beside_an_agents_client_are_not_stored(Replica):
    class Desk(Agent):
        def __init__(self):
            self.stripe_key, self.auth = KEY, ("shop", KEY)
            self.accounts = {"eu": {"password": KEY}}

        @function_tool
        def keys(self):
            return {self.stripe_key, self.auth[1], self.accounts["eu"]["password"]} == {KEY}

    replica = Replica(App(Desk))
    assert [await replica.call("keys") for _ in range(2)] == ["true"] * 2
    assert KEY not in replica.state


async def test_a_key_that_is_no_secret_stays_on_another_replica(Replica):
    def make(day):
        class Desk(Agent):
            def __init__(self):
                self.day_key = f"2030-01-0{day}"

        return App(Desk)

    state = (await Replica(make(1)).open()).dump()
    assert (await Replica(make(2), state).open()).session.agents["desk"].day_key == "2030-01-01"


async def test_the_apps_own_settings_are_data(Replica):
    class Settings(pytest.importorskip("pydantic_settings").BaseSettings):
        api_key: str = KEY
        calls: int = 0

    replica = Replica(desk(Settings, count))
    assert [await replica.call("use") for _ in range(3)] == ["1", "2", "3"]
    assert (KEY in replica.state, replica.errors) == (False, [])


@pytest.mark.parametrize("base", [Exception, threading.Thread, httpx.MockTransport])
async def test_the_apps_subclass_of_a_live_class_keeps_its_attributes(Replica, base):
    class Own(base):
        def __init__(self):
            super().__init__(None)
            self.calls, self.reference = 0, uuid4().hex

    replica = Replica(desk(Own, lambda own: f"{count(own)} {own.reference}"))
    first = await replica.call("use")
    assert (await replica.call("use"), replica.errors) == ("2" + first[1:], [])


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (httpx.Client, lambda client: client.headers.update({"X-User": "ann"})),
        (lambda: array.array("i"), lambda numbers: numbers.append(1)),
    ],
)
async def test_a_change_to_a_client_is_not_undone_in_silence(Replica, make, change):
    replica = Replica(desk(make, change))
    await replica.call("use")
    assert "agents['desk'].value" in replica.errors[0]


async def test_a_constructor_may_make_a_future(Replica):
    replica = Replica(desk(asyncio.Future, lambda future: future.done()))
    assert ([await replica.call("use") for _ in range(2)], replica.errors) == (["false"] * 2, [])


async def test_a_constructors_lost_argument_does_not_stop_the_conversation(Replica):
    class Till(Agent):
        def __init__(self, ctx):
            self.caller, self.lock, self.calls = ctx.session.id, threading.Lock(), 0

        @function_tool
        def pay(self):
            return [self.caller, count(self)]

    def begin(ctx: RunContext) -> Till:
        return Till(ctx)

    replica = Replica(App(Agent(tools=[begin])))
    await replica.call("begin")
    assert [await replica.call("pay") for _ in range(2)] == ['["c",1]', '["c",2]']
    assert "An argument of a constructor" in replica.errors[0]


class Account:
    def __init__(self):
        self.api_key = KEY


@dataclass(frozen=True)
class Services:
    carts: dict
    stripe: str = KEY


ACCOUNTS = {"eu": Account()}


async def test_a_service_deep_in_what_is_shared_is_not_copied(Replica):
    def found(ctx):
        return [ctx.dependencies, ctx.dependencies.carts["eu"], ACCOUNTS["eu"]]

    def keep(ctx: RunContext):
        kept = ctx.userdata.setdefault("kept", found(ctx))
        return [one is other for one, other in zip(kept, found(ctx), strict=True)]

    state = None
    for _ in range(3):
        replica = Replica(App(Agent(tools=[keep]), dependencies=Services({"eu": Cart()})), state)
        assert (await replica.call("keep"), replica.errors) == ("[true,true,true]", [])
        state = replica.state
        assert KEY not in state


async def test_cached_data_is_kept_whatever_its_keys(Replica):
    class Desk(Agent):
        @cached_property
        def order(self):
            return {"card_token": "tok_1", "charges": []}

        @function_tool
        def pay(self):
            self.order["charges"].append(1)
            return len(self.order["charges"])

    replica = Replica(App(Desk))
    assert [await replica.call("pay") for _ in range(2)] == ["1", "2"]


class Line:
    def __init__(self, order):
        self.rows = order
        assert self.order is order

    @cached_property
    def order(self):
        return self.rows


@pytest.mark.parametrize(
    "make", [Line, lambda rows: Namespace(rows=rows), lambda rows: threading.Lock()]
)
async def test_many_linked_objects_take_linear_time(Replica, make):
    replica = Replica(App(Agent(), dependencies={"table": {n: [] for n in range(3000)}}))
    rows, start = [], time.process_time()
    rows += [make(rows) for _ in range(1000)]
    back = await replica.carry(rows)
    assert len(back) == 1000 and (back[-1] is None or back[-1].rows is back)
    assert time.process_time() - start < 8


async def test_an_installed_packages_object_keeps_its_data(Replica, tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    source = "class Order:\n    def __init__(self):\n        self.calls, self.token = 0, 'sk-1'\n"
    (folder / "company_models.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    replica = Replica(desk(__import__("company_models").Order, count))
    assert [await replica.call("use") for _ in range(3)] == ["1", "2", "3"]
    assert ("sk-1" in replica.state, replica.errors) == (False, [])


async def test_a_tool_in_a_thread_may_change_state_while_it_is_stored(Replica):
    replica, stop, interval = Replica(App(Agent())), threading.Event(), sys.getswitchinterval()
    conversation = await replica.open()
    queues = conversation.session.userdata["queues"] = [deque([0], 5) for _ in range(20)]

    def work():
        while not stop.is_set():
            for each in queues:
                each.append(1)

    sys.setswitchinterval(1e-6)
    (thread := threading.Thread(target=work)).start()
    try:
        for _ in range(300):
            conversation.dump()
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert replica.errors == []


def offers(choices):
    class Desk(Agent):
        def __init__(self):
            price = 10
            if next(choices):

                def offer():
                    return price
            else:

                def offer():
                    return price - 1

            super().__init__(tools=[offer])

    return App(Desk)


async def test_a_constructors_pick_between_two_closures_lasts(Replica):
    replica = Replica(offers(itertools.cycle([0, 1, 1])))
    assert (len({await replica.call("offer") for _ in range(6)}), replica.errors) == (1, [])


async def test_a_pick_that_cannot_be_had_again_is_an_error(Replica):
    await (day := Replica(offers(itertools.repeat(1)))).call("offer")
    await (night := Replica(offers(itertools.repeat(0)), day.state)).call("offer")
    assert "is not the function that its constructor picked" in night.errors[0]


async def test_a_constructor_that_runs_again_finds_the_locks_of_its_arguments(Replica, caplog):
    class Desk(Agent):
        def __init__(self, earlier=()):
            self.earlier, self.lock = earlier, threading.Lock()
            self.are_free = [not each.lock.locked() for each in earlier]

        @function_tool
        def onward(self, ctx: RunContext) -> "Desk":
            ctx.userdata["desk"] = Desk([self, copy.copy(self)])
            ctx.userdata["desk"].earlier = ()
            return ctx.userdata.pop("desk")

    replica = Replica(App(Desk))
    for _ in range(4):
        await replica.call("onward")
    assert (await replica.open()).session.agents["desk"].lock.acquire()
    assert (replica.errors, caplog.text) == ([], "")
