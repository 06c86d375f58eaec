"""A client that sends webhooks one by one, so that a test can repeat, delay or alter them."""

import asyncio
import copy
import importlib
import json

import httpx
import pytest

from toolspan import Agent, App, RunContext
from toolspan.adapter import StoreError
from toolspan.adapter.serving import MemoryStore

AUTH = ("line", "pass-word")


@pytest.fixture(autouse=True)
def sdk():
    """Whichever of the two SDKs is installed."""
    module = pytest.importorskip("toolspan_signalwire.sdk")
    return importlib.import_module("signalwire_agents" if module.IS_LEGACY else "signalwire")


@pytest.fixture
def new_sdk():
    return pytest.importorskip("signalwire")


class Call:
    def __init__(self, http, id):
        self.http, self.id = http, id

    async def dial(self, route="/"):
        response = await self.http.post(route, json={"call": {"call_id": self.id}})
        self.ai = response.json()["sections"]["main"][-1]["ai"]
        self.functions = {each["function"]: each for each in self.ai["SWAIG"]["functions"]}
        self.data = dict(self.ai.get("global_data", {}))
        return self

    def request(self, function, log=None, /, **arguments):
        body = {
            "function": function,
            "call_id": self.id,
            "argument": {"raw": json.dumps(arguments), "parsed": [arguments]},
            "global_data": copy.deepcopy(self.data),
        }
        if meta_data := self.functions.get(function, {}).get("meta_data"):
            body["meta_data"] = meta_data
        return body | ({"call_log": log} if log else {})

    def path(self, function):
        return httpx.URL(self.functions[function]["web_hook_url"]).raw_path.decode()

    async def deliver(self, body, http=None):
        response = await (http or self.http).post(self.path(body["function"]), json=body)
        assert response.status_code == 200
        return response.json()

    async def redeliver(self, body, http=None):
        """The reply, less the line that a request gets if it may be a second, identical call."""
        reply = await self.deliver(body, http)
        result, _, line = reply["response"].rpartition("\n")
        assert line.endswith("it ran only once.")
        return reply | {"response": result}

    def apply(self, reply):
        for action in reply.get("action", ()):
            self.data |= action.get("set_global_data", {})
            for key in action.get("unset_global_data", ()):
                self.data.pop(key, None)
        return reply["response"]

    async def use(self, function, log=None, /, **arguments):
        return self.apply(await self.deliver(self.request(function, log, **arguments)))


class FlakyStore(MemoryStore):
    shared = True
    is_down = False

    async def get(self, key):
        self.check()
        return await super().get(key)

    async def set(self, key, value, ttl):
        self.check()
        await super().set(key, value, ttl)

    async def set_if(self, expected, values):
        self.check()
        return await super().set_if(expected, values)

    def check(self):
        if self.is_down:
            raise StoreError("down")

    def age(self, seconds):
        for key, (value, expires) in list(self._values.items()):
            self._values[key] = (value, expires - seconds)


@pytest.fixture
def store():
    """A store for replicas to share, which a test can take down or make older."""
    return FlakyStore()


class Till:
    def __init__(self):
        self.keys = []
        self.started, self.may_finish = asyncio.Event(), asyncio.Event()
        self.may_finish.set()

    async def charge(self, ctx: RunContext, amount: int) -> str:
        self.keys.append(ctx.idempotency_key)
        receipt = f"Receipt {len(self.keys)}"
        self.started.set()
        await self.may_finish.wait()
        ctx.userdata["total"] = ctx.userdata.get("total", 0) + amount
        return receipt

    def total(self, ctx: RunContext) -> int:
        return ctx.userdata.get("total", 0)

    @property
    def tools(self):
        return [self.charge, self.total]


@pytest.fixture
def till():
    return Till()


@pytest.fixture
def build():
    """`build(app or tools, **settings)` gives the agent."""

    def build(app, **settings):
        app = app if isinstance(app, App) else App(Agent("Help.", tools=app))
        return app.build("signalwire", **{"basic_auth": AUTH, "secret": "shared"} | settings)

    return build


@pytest.fixture
async def client():
    """`client(agent or port)` gives an HTTP client with credentials."""
    clients = []

    def client(target):
        if isinstance(target, int):
            where = {"base_url": f"http://127.0.0.1:{target}", "auth": AUTH}
        else:
            where = {
                "base_url": "http://localhost",
                "transport": httpx.ASGITransport(target.get_app()),
                "auth": target.get_basic_auth_credentials(),
            }
        clients.append(httpx.AsyncClient(timeout=60, verify=False, **where))
        return clients[-1]

    yield client
    for each in clients:
        await each.aclose()


@pytest.fixture
def dial(client):
    """`await dial(agent or port)` fetches a call's SWML."""
    return lambda target, id="call-1", route="/": Call(client(target), id).dial(route)
