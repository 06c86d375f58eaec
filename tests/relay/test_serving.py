"""Who gets in, what a bad frame does, and the commands."""

import asyncio
import json
import logging
import os
import sys

import httpx
import pytest

from toolspan import Agent, App, ConfigError, DefinitionError
from toolspan.cli.deploy.command import write_deploy
from toolspan.testing import call
from toolspan.testing.conformance.rig import app_with, eventually

pytest.importorskip("starlette")
InvalidStatus = pytest.importorskip("websockets.exceptions").InvalidStatus

SHOP = """
import asyncio, pathlib
from toolspan import Agent, App

async def charge() -> str:
    pathlib.Path("started").touch()
    while not pathlib.Path("release").exists():
        await asyncio.sleep(0.02)
    return "Charged."

app = App(Agent(tools=[charge]), on_end=lambda ctx: pathlib.Path("ended").touch())
"""


async def test_a_wrong_secret_is_refused_and_no_secret_is_logged(vendor, caplog):
    caplog.set_level(logging.INFO)
    platform = await vendor.call(app_with(), "Hello.")
    with pytest.raises(InvalidStatus, match="403"):
        await vendor.platform("call-2", secret="fedcba9876543210").connect()
    assert await platform.talk("Hi.") == "Hello."
    assert "was refused" in caplog.text
    assert platform.secret not in caplog.text


async def test_with_no_secret_only_this_machine_gets_in(vendor):
    from starlette.testclient import TestClient
    from starlette.websockets import WebSocketDisconnect

    vendor.credentials = {}
    with pytest.raises(ConfigError, match=vendor.kind.secret_name):
        await vendor.serve(app_with(), host="0.0.0.0")
    platform = await vendor.call(app_with(), "Hello.")
    assert await platform.talk("Hi.") == "Hello."
    with pytest.raises(InvalidStatus, match="403"):
        await vendor.platform("call-2").connect(origin="https://other.example")
    # The test client only claims this address. It opens no socket.
    url = f"ws://192.0.2.1{platform.socket.request.path}"
    with pytest.raises(WebSocketDisconnect):
        TestClient(vendor.server).websocket_connect(url).__enter__()


async def test_a_bad_frame_closes_only_its_own_socket(vendor):
    bystander = await vendor.call(app_with(), "Hello.", max_frame_size=20_000)
    faults = [
        ("{", 1007, "not JSON"),
        ("[" * 10_000, 1007, "not JSON"),
        ("[]", 1007, "JSON object"),
        (b"{}", 1007, "binary"),
        (json.dumps(vendor.kind.incomplete), 1007, ""),
        (json.dumps({"type": "x" * 20_000}), 1009, "max_frame_size"),
    ]
    for number, (frame, code, told) in enumerate(faults):
        platform = await vendor.platform(f"bad-{number}").dial()
        await platform.socket.send(frame)
        closed_with, reason = await platform.closure()
        assert (closed_with, bool(reason), told in reason) == (code, True, True)
    await bystander.send(type="added_later", interaction_type="added_later")
    assert await bystander.talk("Half an emoji: \ud83d") == "Hello."


async def test_a_socket_that_names_no_call_is_closed(vendor, monkeypatch):
    monkeypatch.setattr("toolspan_relay.server.INTRODUCTION_SECONDS", 0.05)
    await vendor.serve(app_with())
    await (platform := vendor.platform()).connect()
    assert (await platform.closure())[0] == 1008
    await eventually(lambda: not vendor.server.calls)


async def test_a_chat_raises_what_kept_the_call_from_opening(vendor):
    made = []

    def userdata():
        if made:
            raise OSError("The disk is full.")
        return {}

    app = App(Agent(), userdata=userdata)
    app.build(vendor.backend, model="m")
    made.append(1)
    with pytest.raises(Exception, match="The disk is full"):
        async with app.chat(vendor.backend, model=vendor.model.model):
            pass


async def test_check_for_production(vendor):
    def errors(**settings):
        _, adapter, plan = app_with(model="m").prepare(vendor.backend, settings, text_chat=True)
        return [each.message for each in adapter.check(plan, production=True) if each.is_error]

    assert f"TOOLSPAN_BACKENDS__{vendor.name}__{vendor.kind.secret_name}".upper() in errors()[0]
    if vendor.name == "twilio":
        assert "public_url" in errors(**vendor.credentials)[0]
        vendor.credentials["public_url"] = "https://agent.example"
    assert errors(**vendor.credentials) == []
    assert "shared store" in errors(**vendor.credentials, workers=2)[0]
    assert "store's URL" in errors(**vendor.credentials, store="nowhere")[0]


async def test_several_workers_need_a_shared_store(vendor):
    with pytest.raises(ConfigError, match="shared store"):
        await vendor.serve(app_with(), workers=2)


async def test_an_agents_option_is_not_ignored(vendor):
    with pytest.raises(DefinitionError, match="Set the voice"):
        await vendor.serve(App(Agent(options={vendor.name: {"voice": "Ada"}})))


async def test_deploy(vendor, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    write_deploy(tmp_path, vendor.name)
    assert f'"serve", "--backend", "{vendor.name}"' in (tmp_path / "Dockerfile").read_text()
    extras = ",".join(sorted([vendor.name, "redis"]))
    assert f"[{extras}]" in (tmp_path / "requirements.txt").read_text()


async def test_sigterm_lets_a_served_call_finish(vendor, tmp_path, start_server, free_port):
    (tmp_path / "shop.py").write_text(SHOP)
    variables = {
        "TOOLSPAN_APP": "shop:app",
        "TOOLSPAN_MODEL__NAME": "scripted",
        "TOOLSPAN_MODEL__BASE_URL": vendor.model.url,
    }
    for name, value in vendor.credentials.items():
        variables[f"TOOLSPAN_BACKENDS__{vendor.name}__{name}".upper()] = value
    port = free_port()
    command = [sys.executable, "-m", "toolspan", "serve", "-b", vendor.name, "--port", str(port)]
    process = start_server(command, port, cwd=tmp_path, env=os.environ | variables)
    vendor.address = f"127.0.0.1:{port}"
    vendor.model.add(call("charge"), "Done.")
    platform = await vendor.platform().dial()
    await platform.say("Pay.")
    await eventually((tmp_path / "started").exists, 30)
    process.terminate()
    with httpx.Client(base_url=f"http://{vendor.address}") as http:
        await eventually(lambda: http.get("/ready").status_code == 503, 30)
        assert http.get("/health").json() == {"calls": 1}
    with pytest.raises(InvalidStatus):
        await vendor.platform("call-2").connect()
    (tmp_path / "release").touch()
    assert await platform.reply() == "Done."
    await platform.socket.close()
    await asyncio.to_thread(process.wait, 30)
    assert (tmp_path / "ended").exists()
