"""Who gets in, what the probes say, and how a real server process starts, logs and stops."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import httpx
import pytest

from toolspan import ConfigError
from toolspan.testing import call
from toolspan.testing.conformance.rig import app_with, eventually

pytest.importorskip("smallestai")

from smallestai.atoms.crew import AtomsCrewApp
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

PUBLIC = "0.0.0.0"


async def get(port, path):
    async with httpx.AsyncClient(verify=False) as client:
        return await client.get(f"http://127.0.0.1:{port}{path}")


def test_a_public_address_needs_authentication():
    app = app_with(model="m")
    with pytest.raises(ConfigError, match="token"):
        app.build("smallest", host=PUBLIC)
    with pytest.raises(ConfigError, match="token"):
        app.build("smallest").run(host=PUBLIC)
    with pytest.raises(ConfigError, match="token"):
        app.build("smallest", token="")
    for setting in ({"token": "t"}, {"hosting_authenticates": True}):
        assert isinstance(app.build("smallest", host=PUBLIC, **setting), AtomsCrewApp)


def test_check_reports_a_public_address_but_chat_may_have_one():
    _, adapter, plan = app_with(model="m").prepare("smallest", {"host": PUBLIC}, text_chat=True)
    findings = adapter.check(plan, production=True)
    assert [(each.is_error, "redacts" in each.message) for each in findings] == [
        (False, True),
        (True, False),
    ]
    assert adapter.build(plan)


def test_another_server_cannot_expose_it():
    """The test client only claims this address. It opens no socket."""
    url, app = "ws://192.0.2.1/ws", app_with(model="m")
    with pytest.raises(WebSocketDisconnect):
        TestClient(app.build("smallest").app).websocket_connect(url).__enter__()
    hosted = TestClient(app.build("smallest", hosting_authenticates=True).app)
    with hosted.websocket_connect(url) as socket:
        socket.send_json({"type": "system.user.joined"}, "binary")
        assert socket.receive_json("binary")["type"] == "agent.error"


async def test_the_token(host, dial):
    port = await host(app_with(), "Hello.", token="right")
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        with pytest.raises(InvalidStatus, match="403"):
            await dial(port, additional_headers=headers).__aenter__()
    async with dial(port, additional_headers={"Authorization": "Bearer right"}) as platform:
        assert await platform.say("Hi.") == "Hello."
    statuses = [(await get(port, path)).status_code for path in ("/health", "/ready", "/docs")]
    assert statuses == [200, 200, 401]


async def test_chat_carries_the_token(scripted_model):
    scripted_model.add("Hello.")
    async with app_with().chat("smallest", model=scripted_model.model, token="t") as chat:
        assert (await chat.send("Hi.")).text == "Hello."


async def test_a_page_of_another_site_is_refused(host, dial):
    port = await host(app_with())
    with pytest.raises(InvalidStatus, match="403"):
        await dial(port, origin="https://example.com").__aenter__()
    async with dial(port, origin="http://localhost:3000"):
        assert (await get(port, "/health")).json()["active_sessions"] == 1


async def test_neither_start_up_nor_a_bad_handshake_is_a_call(host, caplog):
    hooks = []
    port = await host(app_with(on_start=hooks.append, on_end=hooks.append))
    async with connect(f"ws://127.0.0.1:{port}/ws") as socket:
        await socket.send("not a handshake")
        with pytest.raises(ConnectionClosed):
            await socket.recv()
    assert ((await get(port, "/ready")).status_code, hooks) == (200, [])
    assert caplog.text.count("did not begin with a system.init") == 1


async def test_not_ready_without_dependencies(host, caplog):
    @asynccontextmanager
    async def database():
        raise OSError("password")
        yield

    port = await host(app_with(dependencies=database))
    ready = await get(port, "/ready")
    assert (ready.status_code, (await get(port, "/health")).status_code) == (503, 200)
    assert "password" not in ready.text
    assert "OSError" in caplog.text


SHOP = """
import asyncio, logging, pathlib
from contextlib import asynccontextmanager
from loguru import logger
from toolspan import Agent, App

logger.add("loguru.log")
logging.basicConfig(filename="logging.log", level=logging.INFO)

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

@asynccontextmanager
async def till():
    yield None
    note("closed")

async def pay(card: str) -> str:
    note("paying")
    logger.info("Own line.")
    while not pathlib.Path("release").exists():
        await asyncio.sleep(0.02)
    note("paid")
    return "receipt-secret"

app = App(
    Agent(tools=[pay]),
    dependencies=till,
    on_start=lambda ctx: note("start"),
    on_end=lambda ctx: note("end"),
)
"""

COMMANDS = {
    "server.py": ["server.py"],
    "toolspan serve": ["-m", "toolspan", "serve"],
    "two workers": ["-m", "toolspan", "serve", "--workers", "2"],
}


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_server_process(command, tmp_path, start_server, free_port, dial, scripted_model):
    """SIGTERM lets the call go on, the app's logging survives, and no log holds call data."""
    port, notes = free_port(), tmp_path / "notes"
    notes.touch()
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "server.py").write_text("import shop\napp = shop.app.build()\napp.run()")
    (tmp_path / "toolspan.toml").write_text(
        f'app = "shop:app"\nbackend = "smallest"\nbackends.smallest.port = {port}\n'
        f'model = {{ name = "m", base_url = "{scripted_model.url}", api_key = "key-secret" }}'
    )
    environment = {"TMPDIR": str(tmp_path), "TOOLSPAN_BACKENDS__SMALLEST__TOKEN": "token-secret"}
    with (tmp_path / "output.log").open("w") as output:
        options = {"cwd": tmp_path, "stdout": output, "stderr": output}
        process = start_server(
            [sys.executable, *COMMANDS[command]], port, env=os.environ | environment, **options
        )
    scripted_model.add(
        call("pay", cart="typo-secret"), call("pay", card="card-secret"), "Paid.", "Bye."
    )
    async with dial(
        port,
        caller={"user_number": "number-secret"},
        variables={"pin": "variable-secret"},
        additional_headers={"Authorization": "Bearer token-secret"},
        open_timeout=60,
    ) as platform:
        await platform.begin("speech-secret")
        await eventually(lambda: "paying" in notes.read_text(), 60)
        process.terminate()
        await eventually(lambda: "live calls" in (tmp_path / "logging.log").read_text(), 60)
        (tmp_path / "release").touch()
        assert platform.speech(await platform.until("system.llm.request")) == "Paid."
        assert await platform.say("Thanks.") == "Bye."
    await asyncio.to_thread(process.wait, 60)

    steps = notes.read_text().split()
    assert [each for each in steps if each != "closed"] == ["start", "paying", "paid", "end"]
    assert steps[-1] == "closed"
    logs = {each.name: each.read_text() for each in tmp_path.glob("*.log")}
    assert logs.keys() == {"output.log", "loguru.log", "logging.log"}
    assert "Own line." in logs["loguru.log"]
    assert "tool='pay'" in logs["logging.log"]
    assert "secret" not in str(logs)
    assert "Traceback" not in str(logs)


@pytest.mark.parametrize("sdk_logs", [True, False])
async def test_the_sdks_own_log_is_a_setting(sdk_logs, scripted_model):
    from loguru import logger

    lines, app = [], app_with(model=scripted_model.model)
    sink = logger.add(lines.append)
    async with app.chat("smallest", caller="+15550100", sdk_logs=sdk_logs):
        logger.remove(sink)
    assert ("+15550100" in "".join(lines)) == sdk_logs
