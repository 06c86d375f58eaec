"""What a tool changes in a client or a cached value lasts, or else it is an error."""

import asyncio
import copy
import sqlite3
import sys
import threading
from functools import cache, cached_property
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import uuid4

import httpx
import pytest

from toolspan import Agent, App, RunContext, function_tool

INSTALLED = """
import threading, httpx

class Ledger:
    def __init__(self):
        self.rows, self._calls, self._lock = [], 0, threading.Lock()

    def add(self):
        self.rows.append(1)
        self._calls += 1
        return len(self.rows), self._calls

    def close(self): ...

class UserAgent:
    def __init__(self):
        self.features = []

class Crm(Ledger):
    def __init__(self):
        super().__init__()
        self._agent = UserAgent()
        self._http = httpx.Client(verify=False, trust_env=False)
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "company_sdk.py").write_text(INSTALLED)
    monkeypatch.syspath_prepend(folder)
    yield __import__("company_sdk")
    del sys.modules["company_sdk"]


@pytest.fixture(scope="module")
def site():
    class SetsCookie(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.send_header("Set-Cookie", f"{self.path[1:]}=private-{uuid4().hex}")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), SetsCookie) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(params=["constructor", "cached_property"])
def desk(request, Replica):
    """A replica whose agent makes one value, and uses it in its tool."""

    def replica(make, use):
        class Desk(Agent):
            def __init__(self):
                if request.param == "constructor":
                    self.held = make()

            @cached_property
            def cached(self):
                return make()

            @function_tool(name="use")
            def use_it(self):
                return use(self.held if request.param == "constructor" else self.cached)

        return Replica(App(Desk))

    return replica


def http_client():
    return httpx.Client(verify=False, trust_env=False)


def requests_session():
    session = pytest.importorskip("requests").Session()
    session.trust_env = False
    return session


class Cart:
    def __init__(self):
        self.items, self._calls, self.api_key, self.lock = [], 0, "private-1", threading.Lock()

    def add(self):
        self.items.append(1)
        self._calls += 1
        return len(self.items), self._calls


class Worker(httpx.HTTPTransport):
    def __init__(self):
        super().__init__(verify=False)
        self._jobs = []

    def add(self):
        self._jobs.append(1)
        return len(self._jobs), len(self._jobs)


@pytest.mark.parametrize("make", [Cart, Worker, "Ledger"])
async def test_data_beside_something_live_lasts(desk, installed, make):
    replica = desk(vars(installed).get(make, make), lambda value: value.add())
    assert [await replica.call("use") for _ in range(3)] == ["[1,1]", "[2,2]", "[3,3]"]
    assert ("private" in replica.state, replica.errors) == (False, [])


class Booking:
    def __init__(self):
        self.reference, self.token, self.card_token = uuid4().hex, uuid4().hex, None
        self.lock = threading.Lock()


async def test_an_id_that_a_constructor_draws_lasts(desk):
    replica = desk(Booking, lambda booking: [booking.reference, booking.token])
    assert (len({await replica.call("use") for _ in range(3)}), replica.errors) == (1, [])


async def test_a_token_in_an_object_with_no_client_is_data(desk):
    def pay(booking):
        earlier, booking.card_token = booking.card_token, "tok_12345678"
        return [earlier]

    replica = desk(Booking, pay)
    assert [await replica.call("use") for _ in range(2)] == ["[null]", '["tok_12345678"]']


async def test_a_clients_private_helper_is_not_data(desk, installed):
    replica = desk(installed.Crm, lambda crm: crm._agent.features.append("retries"))
    await replica.call("use")
    assert replica.errors == []


async def test_data_in_a_librarys_client_is_an_error(desk, installed):
    await (replica := desk(installed.Crm, lambda crm: crm.add())).call("use")
    assert "holds data (_calls, rows)" in replica.errors[0]


@pytest.mark.parametrize("make", [http_client, requests_session, "Crm"])
@pytest.mark.parametrize(("cookie", "errors"), [("login", 1), ("__cf_bm", 0), ("_ga", 0)])
async def test_a_login_is_an_error_and_is_not_stored(desk, installed, site, make, cookie, errors):
    def use(client):
        return getattr(client, "_http", client).get(f"{site}/{cookie}").status_code

    make = vars(installed).get(make, make)
    make()  # Inside a tool, a skip for a missing library would pass for the tool's failure.
    replica = desk(make, use)
    assert (await replica.call("use"), "private" in replica.state) == ("204", False)
    assert ["cookies" in each for each in replica.errors] == [True] * errors


@pytest.mark.parametrize("make", [http_client, requests_session])
@pytest.mark.parametrize(
    "sign_in",
    [
        lambda client: client.headers.update({"X-User": "private"}),
        lambda client: setattr(client, "auth", ("ann", "private")),
    ],
)
async def test_a_new_header_is_an_error_and_is_not_stored(desk, make, sign_in):
    make()
    await (replica := desk(make, sign_in)).call("use")
    assert "headers" in replica.errors[0] and "private" not in replica.state


async def test_a_client_that_logs_in_as_it_is_made_just_works(desk, site):
    def make():
        (client := http_client()).get(f"{site}/login")
        return client

    replica = desk(make, lambda client: list(client.cookies))
    assert ([await replica.call("use") for _ in range(2)], replica.errors) == (
        ['["login"]'] * 2,
        [],
    )


@pytest.mark.parametrize(
    ("file", "sql", "errors"),
    [(None, "INSERT INTO t VALUES (2)", 1), (None, "SELECT 1", 0), ("db", "DELETE FROM t", 0)],
)
async def test_only_new_rows_in_memory_are_an_error(desk, tmp_path, file, sql, errors):
    def make():
        path = tmp_path / file if file else ":memory:"
        connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
        connection.executescript("CREATE TABLE IF NOT EXISTS t (n); INSERT INTO t VALUES (1)")
        return connection

    await (replica := desk(make, lambda db: db.execute(sql).fetchall())).call("use")
    assert ["rows" in each for each in replica.errors] == [True] * errors


@pytest.mark.parametrize("make", [Cart, "Ledger"])
async def test_what_a_function_gives_to_every_caller_is_not_rolled_back(desk, installed, make):
    get = cache(vars(installed).get(make, make))
    callers = [desk(get, lambda value: value.add()[0]) for _ in range(2)] * 3
    assert [await each.call("use") for each in callers] == list("123456")
    assert callers[0].errors == []


async def test_using_an_sdks_client_is_no_change(desk, site):
    openai = pytest.importorskip("openai")

    def make():
        return openai.AsyncOpenAI(api_key="private", base_url=site)

    def use(client):
        return asyncio.run(client.get("/__cf_bm", cast_to=httpx.Response)).status_code

    replica = desk(make, use)
    assert (await replica.call("use"), replica.errors) == ("204", [])


class Visit:
    made = 0

    @cached_property
    def cart(self):
        Visit.made += 1
        return Cart()

    @cached_property
    def carts(self):
        return {"first": Cart()}


async def test_a_property_of_an_object_that_a_tool_makes(Replica):
    def add(ctx: RunContext):
        visit = ctx.userdata.setdefault("visit", Visit())
        assert type(copy.copy(vars(visit))) is dict
        return visit.cart.add()

    def add_deeper(ctx: RunContext):
        return ctx.userdata["visit"].carts["first"].add()

    replica = Replica(App(Agent(tools=[add, add_deeper])))
    await replica.call("add")
    Visit.made = 0
    assert (await replica.call("add"), Visit.made, replica.errors) == ("[2,2]", 1, [])
    await replica.call("add_deeper")
    assert "userdata['visit'] has a cached_property, carts, that holds data" in replica.errors[0]
    assert await replica.call("add") == "[3,3]"
