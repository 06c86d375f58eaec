"""Real processes: `toolspan serve` on loopback, Redis, and `swaig-test`."""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest

from toolspan.testing.conformance.rig import eventually

SHOP = """
import asyncio, logging
from contextlib import asynccontextmanager
from pathlib import Path

from toolspan import Agent, App, RunContext, Task, function_tool

def note(line):
    with open("ledger", "a") as ledger:
        print(line, file=ledger)

@asynccontextmanager
async def bank():
    yield
    note("closed")

async def charge(ctx: RunContext, amount: int) -> str:
    note(amount)
    while Path("hold").exists():
        await asyncio.sleep(0.01)
    ctx.userdata["total"] = ctx.userdata.get("total", 0) + amount
    return f"Charged {amount}."

def total(ctx: RunContext) -> int:
    return ctx.userdata.get("total", 0)

def handlers(_: int) -> str:
    return f"{len(logging.getLogger().handlers)} handlers"

class GetAmount(Task[int]):
    instructions = "Get the amount."

def ask() -> GetAmount:
    return GetAmount(then=pay)

async def pay(ctx: RunContext, answer: int | None) -> str:
    return await charge(ctx, answer)

later = function_tool(charge, name="later", background=True)
tools = [charge, total, handlers, ask, later]
app = App(Agent("Sell.", tools=tools), dependencies=bank, on_end=lambda ctx: note("ended"))
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "toolspan.toml").write_text('app = "shop:app"\nbackend = "signalwire"\n')
    (tmp_path / "ledger").touch()
    return tmp_path


@pytest.fixture
def serve(project, start_server, free_port):
    def serve(**settings):
        settings |= {"port": free_port(), "basic_auth": "line:pass-word", "secret": "shared"}
        env = {f"TOOLSPAN_BACKENDS__SIGNALWIRE__{k.upper()}": str(v) for k, v in settings.items()}
        command = [sys.executable, "-m", "toolspan", "serve"]
        return settings["port"], start_server(
            command, settings["port"], cwd=project, env=os.environ | env
        )

    return serve


def ledger(project):
    return (project / "ledger").read_text().split()


async def test_two_replicas_charge_once_and_survive_a_kill(project, serve, redis_url, dial, client):
    (first, doomed), (second, _) = serve(store=redis_url), serve(store=redis_url)
    call = await dial(first, uuid.uuid4().hex)
    replicas = [call.http, client(second)]

    requests = [call.request("charge", amount=amount) for amount in range(1, 7)]
    replies = await asyncio.gather(*(call.deliver(r, http) for r in requests for http in replicas))
    actions = [each["action"] for each in replies]
    assert actions[::2] == actions[1::2]
    assert sorted(ledger(project)) == list("123456")

    request = call.request("charge", amount=100)
    await kill_during(project, call, request, doomed, 100)
    call.http = replicas[1]
    assert "unknown" in call.apply(await call.deliver(request))
    assert (await call.use("total"), ledger(project).count("100")) == ("21", 1)


async def kill_during(project, call, request, process, amount):
    (project / "hold").touch()
    cut_off = asyncio.create_task(call.deliver(request))
    await eventually(lambda: str(amount) in ledger(project), 60)
    process.kill()
    with pytest.raises(httpx.TransportError):
        await cut_off
    (project / "hold").unlink()


async def test_tasks_and_background_tools_on_two_replicas(project, serve, redis_url, dial, client):
    (first, doomed), (second, _) = serve(store=redis_url), serve(store=redis_url)
    call, hung_up = await dial(first, uuid.uuid4().hex), await dial(first, uuid.uuid4().hex)
    one, other = call.http, client(second)

    await call.use("ask")
    answer = call.request("submit_get_amount", answer=1)
    replies = await asyncio.gather(*(call.deliver(answer, http) for http in (other, one, other)))
    assert [call.apply(each).splitlines()[0] for each in replies] == ["Charged 1."] * 3

    (project / "hold").touch()
    assert "background" in await call.use("later", amount=2)
    call.http = other
    assert await call.use("total") == "1"
    (project / "hold").unlink()
    told = ""
    while not told.startswith("3"):
        told = await call.use("total")
    told += await call.use("total") + await call.use("total")
    assert told.count("Charged 2.") == 1

    await hung_up.use("ask")
    call.http = one
    await call.use("ask")
    answer = call.request("submit_get_amount", answer=100)
    await kill_during(project, call, answer, doomed, 100)
    call.http = hung_up.http = other
    reply = await call.deliver(answer)
    assert "unknown" in call.apply(reply) and {"change_context": "default"} in reply["action"]
    assert "not available" in await call.use("submit_get_amount", answer=100)
    assert (call.data["toolspan_prompt"], await call.use("total")) == ("Sell.", "3")

    await hung_up.use("hangup_hook")
    assert "has ended" in await hung_up.use("submit_get_amount", answer=7)
    assert ledger(project) == ["1", "2", "100", "ended"]


async def test_a_crash_charges_once_with_the_default_store(project, serve, dial, client):
    port, doomed = serve()
    call = await dial(port)
    request = call.request("charge", amount=100)
    await kill_during(project, call, request, doomed, 100)
    call.http = client(serve()[0])
    assert "unknown" in call.apply(await call.deliver(request))
    assert await call.use("charge", amount=5) == "Charged 5."
    assert ledger(project) == ["100", "5"]


async def test_workers_share_a_call(serve, redis_url, dial, client):
    port, _ = serve(store=redis_url, workers=2)
    call = await dial(port, uuid.uuid4().hex)
    requests = [call.request("charge", amount=amount) for amount in range(10)]
    await asyncio.gather(*(call.deliver(each, client(port)) for each in requests * 2))
    assert await call.use("total") == "45"


async def test_sigterm_lets_a_tool_finish(project, serve, dial, capfd):
    port, process = serve()
    call = await dial(port)
    (project / "hold").touch()
    charging = asyncio.create_task(call.use("charge", amount=4242))
    await eventually(lambda: ledger(project), 60)
    process.terminate()
    await asyncio.sleep(0.5)
    (project / "hold").unlink()
    assert await charging == "Charged 4242."
    process.wait(60)
    assert ledger(project) == ["4242", "closed"]
    output = "".join(capfd.readouterr())
    assert "tool='charge'" in output
    assert not any(private in output for private in ("Charged", "amount", "pass-word", "__token"))


async def test_an_absent_redis_refuses_tools(build, dial, free_port):
    pytest.importorskip("redis")
    ran = []

    def pay():
        ran.append(1)

    call = await dial(build([pay], store=f"redis://127.0.0.1:{free_port()}/0"))
    assert ("did not run" in await call.use("pay"), ran) == (True, [])


def test_swaig_test(project):
    (project / "main.py").write_text("from shop import app\nagent = app.build()\n")

    def run(*arguments):
        command = [Path(sys.executable).with_name("swaig-test"), "main.py", *arguments]
        return subprocess.run(
            command, cwd=project, capture_output=True, text=True, check=True
        ).stdout

    assert "Charged 5." in run("--exec", "charge", "--amount", "5")
    swml = json.loads(run("--dump-swml", "--raw"))
    assert swml["sections"]["main"][-1]["ai"]["global_data"] == {"toolspan_prompt": "Sell."}


def test_no_root_log_handler_is_installed(project):
    script = """
from starlette.testclient import TestClient
from shop import app

with TestClient(app.build(basic_auth="a:b").get_app()) as http:
    swml = http.post("/", json={"call_id": "c"}, auth=("a", "b")).json()
    url = swml["sections"]["main"][-1]["ai"]["SWAIG"]["functions"][2]["web_hook_url"]
    body = {"function": "handlers", "call_id": "c", "argument": {"parsed": [{"_": 1}]}}
    print(http.post(url, json=body).text)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project, capture_output=True, text=True
    )
    assert "0 handlers" in done.stdout, done.stderr
