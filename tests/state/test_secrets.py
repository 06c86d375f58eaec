"""The program's secrets are stored by name, and a client's other secrets not at all."""

import json
import os
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import httpx
import pytest

from toolspan import Agent, App, RunContext, StateError, function_tool


@dataclass
class ClientConfig:
    api_key: str
    key: str = "eu"


SHOP_KEY, CONFIG = "", None


def from_vault():
    return "-".join(["sk", "vault", "1"])


class Shop(Agent):
    def __init__(self, options=None):
        key = options["shop"][0] if options else ""
        self.http = httpx.Client(headers={"Authorization": key}, verify=False, trust_env=False)
        self.lock, self.calls = threading.Lock(), 0

    @function_tool
    def use(self):
        with self.lock:
            self.calls += 1
        return [self.calls, self.http and self.http.headers["Authorization"]]


def shop_app(key_of, **options):
    def to_shop(ctx: RunContext) -> Shop:
        return Shop({"shop": [f"Bearer {key_of(ctx)}"]})

    return App(Agent(tools=[to_shop]), **options)


@pytest.mark.parametrize("source", ["global", "settings", "environment", "dependencies"])
async def test_the_programs_secret_is_stored_by_name_and_can_change(Replica, monkeypatch, source):
    def with_key(key):
        keys = {"global": "", "settings": "", "environment": "", "dependencies": "", source: key}
        monkeypatch.setitem(globals(), "SHOP_KEY", keys["global"])
        monkeypatch.setitem(globals(), "CONFIG", ClientConfig(keys["settings"]))
        monkeypatch.setenv("SHOP_KEY", keys["environment"])
        dependencies = SimpleNamespace(config=ClientConfig(keys["dependencies"]))
        return shop_app(lambda ctx: key, dependencies=dependencies)

    first = Replica(with_key("sk-first-1"))
    await first.call("to_shop")
    assert await first.call("use") == '[1,"Bearer sk-first-1"]'
    second = Replica(with_key('sk-"rotated"-2'), first.state)
    assert json.loads(await second.call("use")) == [2, 'Bearer sk-"rotated"-2']
    assert ("sk-" in first.state + second.state, first.errors + second.errors) == (False, [])
    with pytest.raises(StateError, match=r"refers to \S+(SHOP_KEY|api_key), which"):
        await Replica(with_key(""), first.state).open()


async def test_a_secret_with_no_name_costs_only_its_client(Replica):
    replica = Replica(shop_app(lambda ctx: from_vault()))
    await replica.call("to_shop")
    assert "sk-" not in replica.state and "sk-" not in replica.errors[0]
    assert (
        "agents['shop'].http" in replica.errors[0] and "is a client's secret" in replica.errors[0]
    )
    assert [await replica.call("use") for _ in range(2)] == ["[1,null]", "[2,null]"]


async def test_a_password_that_a_client_encodes_is_not_stored(Replica):
    class Bank(Agent):
        def __init__(self, password):
            self.http = httpx.Client(auth=("shop", password), verify=False, trust_env=False)

    def to_bank() -> Bank:
        return Bank("hunter2")

    await (replica := Replica(App(Agent(tools=[to_bank])))).call("to_bank")
    assert "hunter2" not in replica.state and "agents['bank'].http" in replica.errors[0]
    assert "made with a secret" in replica.errors[0] and "environment" in replica.errors[0]


async def test_a_callers_token_in_userdata_is_data(Replica):
    def sign_in(ctx):
        ctx.userdata["token"] = f"Bearer {from_vault()}"
        return from_vault()

    await (replica := Replica(shop_app(sign_in))).call("to_shop")
    assert (await replica.call("use"), replica.errors) == ('[1,"Bearer sk-vault-1"]', [])


async def test_an_argument_that_is_no_clients_secret_is_data(Replica):
    class Till(Agent):
        def __init__(self, card_token, customer, secret_answer):
            self.card = card_token
            self.http = httpx.Client(headers={"X-Customer": customer}, verify=False)

    def to_till() -> Till:
        return Till("tok_12345678", "cus_12345678", "Rex")

    await (replica := Replica(App(Agent(tools=[to_till])))).call("to_till")
    till = (await replica.open()).session.agents["till"]
    assert (till.card, till.http.headers["X-Customer"]) == ("tok_12345678", "cus_12345678")


async def test_settings_that_a_tool_makes_do_not_store_their_key(Replica, monkeypatch):
    class Shopping(pytest.importorskip("pydantic_settings").BaseSettings):
        stripe_key: str

    monkeypatch.setenv("STRIPE_KEY", "sk-named-1")
    replica = Replica(App(Agent()))
    assert ((await replica.carry(Shopping())).stripe_key, replica.errors) == ("sk-named-1", [])
    assert "sk-" not in replica.state
    assert (await replica.carry(Shopping(stripe_key=from_vault()))).stripe_key is None
    assert "sk-" not in replica.state and "a secret, stripe_key" in replica.errors[0]


async def test_a_record_is_data_whatever_its_class_is_called(Replica):
    @dataclass
    class RouterSettings:
        password: str
        product_key: str

    replica, router = Replica(App(Agent())), RouterSettings("hunter22", "SKU-12345678")
    assert (await replica.carry(router), replica.errors) == (router, [])


async def test_other_text_is_not_taken_for_a_secret(Replica, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "created_at")
    monkeypatch.setenv("SHOP_KEY", "sk-named-1")
    first = Replica(App(Agent()))
    await first.carry(os.environ["SHOP_KEY"])
    said = ["created_at", f"<{json.loads(first.state)['secrets']['mark']}:0>", "sk-named-1"]
    await first.carry(said)
    monkeypatch.delenv("SORT_KEY")
    assert (await Replica(App(Agent()), first.state).open()).session.userdata["value"] == said


async def test_a_word_from_a_dependency_stays_what_it_was(Replica):
    game = SimpleNamespace(secret_word="banana")
    await (replica := Replica(App(Agent(), dependencies=game))).carry(game.secret_word)
    game.secret_word = "cherry"
    assert (await replica.open()).session.userdata["value"] == "banana"


async def test_a_lost_lock_does_not_cost_the_token_beside_it(Replica):
    @dataclass
    class Order:
        card_token: str
        lock: object

    order = await Replica(App(Agent())).carry(Order("tok_12345678", threading.Lock()))
    assert order == Order("tok_12345678", None)
