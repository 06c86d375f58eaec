"""Clients, locks and closures, and what else cannot be stored."""

import itertools
import queue
import threading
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
        lambda: SimpleNamespace(token=KEY, lock=threading.Lock()),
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
