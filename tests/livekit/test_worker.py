"""The worker as it is deployed, in processes of its own. LiveKit's server is a mock on loopback."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys

import httpx
import pytest

from toolspan.testing import call

pytest.importorskip("livekit.agents")

import psutil
from aiohttp import web
from aiohttp.test_utils import TestServer
from livekit.protocol import agent as protocol

SHOP = """
import json, os, pathlib, time
from toolspan import Agent, App, RunContext, function_tool

class Till(Agent):
    @function_tool
    def pay(self, ctx: RunContext) -> str:
        pathlib.Path("paying").touch()
        while not pathlib.Path("stopping").exists():
            time.sleep(0.01)
        time.sleep(0.5)
        ctx.userdata["paid"] = True
        return "Paid."

class Door(Agent):
    def on_enter(self):
        self.session.generate_reply()

    @function_tool
    def to_till(self) -> Till:
        return Till()

def save(ctx):
    record = {"pid": os.getpid(), "agent": ctx.agent.name, **ctx.userdata}
    pathlib.Path("ended.json").write_text(json.dumps(record))

app = App(Door, on_end=save)
"""

SIMULATION = """
import asyncio, os, pathlib
from livekit.plugins import openai
from shop import app

server = app.build("livekit", {settings})

async def main():
    started = asyncio.Event()
    server.on("worker_started", started.set)
    running = asyncio.create_task(server.run(unregistered=True))
    await started.wait()
    await server.simulate_job("room", fake_job=True)
    while not pathlib.Path("paying").exists():
        await asyncio.sleep(0.01)
    pathlib.Path("stopping").touch()
    await server.aclose()
    await running
    print(os.getpid())

if __name__ == "__main__":
    asyncio.run(main())
"""


UNTIL_SIGTERM = """
import asyncio, functools
from shop import app

server = app.build("livekit", drain_timeout={seconds})
server.run = functools.partial(server.run, unregistered=True)

def take_a_call():
    server.call = asyncio.create_task(server.simulate_job("room", fake_job=True))

if __name__ == "__main__":
    server.on("worker_started", take_a_call)
    asyncio.run(server.run_until_signalled())
"""


@pytest.fixture
def project(tmp_path, free_port, scripted_model):
    port = free_port()
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "toolspan.toml").write_text(
        'app = "shop:app"\nbackend = "livekit"\n[model]\nname = "configured"\n'
        f'[backends.livekit]\nport = {port}\nagent_name = "shop"\n'
        "server_options = { num_idle_processes = 0 }\n"
    )
    environment = os.environ | {
        "OPENAI_BASE_URL": scripted_model.url,
        "OPENAI_API_KEY": "key",
        "LIVEKIT_AGENTS_PRELOAD_LOCAL_INFERENCE": "0",
    }
    return tmp_path, port, environment


@pytest.mark.parametrize(
    ("settings", "model"), [("", "configured"), ("llm=openai.LLM(model='native')", "native")]
)
def test_a_job_process_holds_a_conversation_and_finishes_its_tool_at_shutdown(
    project, scripted_model, settings, model
):
    folder, _, environment = project
    (folder / "main.py").write_text(SIMULATION.format(settings=settings))
    scripted_model.add(call("to_till"), call("pay"))
    scripted_model.otherwise, scripted_model.strict = "Paid.", model == "configured"
    worker = subprocess.run(
        [sys.executable, "main.py"], cwd=folder, env=environment, capture_output=True, timeout=110
    )
    assert worker.returncode == 0, worker.stderr.decode()
    ended = json.loads((folder / "ended.json").read_text())
    assert ended.pop("pid") != int(worker.stdout)
    assert ended == {"agent": "till", "paid": True}
    assert {each.body["model"] for each in scripted_model.requests} == {model}


async def test_a_call_goes_on_after_sigterm_but_a_hung_tool_keeps_no_process(
    project, scripted_model, start_server, eventually
):
    folder, port, environment = project
    (folder / "main.py").write_text(UNTIL_SIGTERM.format(seconds=4))
    hang = "    @function_tool\n    def hang(self):\n        time.sleep(1000)\n\nclass Door"
    (folder / "shop.py").write_text(SHOP.replace("class Door", hang))
    scripted_model.add(call("to_till"), call("pay"), call("hang"))
    worker = start_server([sys.executable, "main.py"], port, cwd=folder, env=environment)
    await eventually((folder / "paying").exists)
    family = psutil.Process(worker.pid).children(recursive=True)
    worker.terminate()
    (folder / "stopping").touch()
    assert await asyncio.to_thread(worker.wait, 60) == 1
    assert scripted_model.last.results[-1] == "Paid."
    await eventually(lambda: not any(map(is_alive, family)))


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("command", ["toolspan serve", "livekit.agents start main.py"])
async def test_the_worker_registers_is_healthy_and_stops_on_sigterm(project, start_server, command):
    folder, port, environment = project
    (folder / "main.py").write_text("from shop import app\nserver = app.build()\n")
    registered = []

    async def dispatcher(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for frame in socket:
            message = protocol.WorkerMessage.FromString(frame.data)
            if message.HasField("register"):
                registered.append(message.register.agent_name)
                welcome = protocol.ServerMessage(register={"worker_id": "worker-1"})
                await socket.send_bytes(welcome.SerializeToString())
        return socket

    routes = web.Application()
    routes.router.add_get("/agent", dispatcher)
    async with TestServer(routes, host="127.0.0.1") as cloud, httpx.AsyncClient() as http:
        environment |= {
            "LIVEKIT_URL": f"ws://127.0.0.1:{cloud.port}",
            "LIVEKIT_API_KEY": "key",
            "LIVEKIT_API_SECRET": "s" * 32,
        }
        with (folder / "log").open("w") as log:
            options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
            worker = start_server([sys.executable, "-m", *command.split()], port, **options)
        health = f"http://127.0.0.1:{port}/"
        while not registered or (await http.get(health, timeout=60)).status_code != 200:
            await asyncio.sleep(0.05)
        assert [each.laddr for each in listeners(worker.pid)] == [("127.0.0.1", port)]
        worker.terminate()
        assert await asyncio.to_thread(worker.wait, 60) == 0, (folder / "log").read_text()
    assert registered == ["shop"]


def listeners(pid):
    return [each for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
