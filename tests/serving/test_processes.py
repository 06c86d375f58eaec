"""`serve_asgi` in real processes: who gets in, and what SIGTERM does."""

import asyncio
import json
import sys

import httpx
import pytest

from toolspan.testing.conformance.rig import eventually

pytest.importorskip("uvicorn")
pytest.importorskip("websockets.asyncio")

from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

SERVER = """
import asyncio, json, logging, pathlib, sys, time
from toolspan.adapter import ServerSettings, serve_asgi

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        for step in ("startup", "shutdown"):
            await receive()
            pathlib.Path(step).touch()
            await send({"type": f"lifespan.{step}.complete"})
    elif scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while text := (await receive()).get("text"):
            await send({"type": "websocket.send", "text": text})
    else:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b".", "more_body": True})
        if scope["path"] == "/block_the_loop":
            time.sleep(1000)
        if scope["path"] == "/hang_a_thread":
            await asyncio.to_thread(time.sleep, 1000)
        await send({"type": "http.response.body"})

def factory():
    return app

if __name__ == "__main__":
    logging.basicConfig(filename="log", level="INFO")
    given = json.loads(sys.argv[1])
    token = given.pop("token", None)
    settings = ServerSettings(**given)
    settings.require_authentication(token, "token")
    serve_asgi(app, settings, factory)
"""


@pytest.fixture
def serve(tmp_path, start_server, free_port):
    def serve(**settings):
        port = free_port()
        (tmp_path / "server.py").write_text(SERVER)
        command = [sys.executable, "server.py", json.dumps(settings | {"port": port})]
        return start_server(command, port, cwd=tmp_path), f"127.0.0.1:{port}"

    return serve


@pytest.mark.parametrize(("settings", "status"), [({}, 403), ({"token": "t", "workers": 2}, 200)])
async def test_every_server_is_guarded(serve, settings, status):
    _, address = serve(**settings)
    tunnelled = httpx.get(f"http://{address}", headers={"Host": "tunnel.example"}, timeout=60)
    assert tunnelled.status_code == status
    with pytest.raises(InvalidStatus, match="403"):
        await connect(f"ws://{address}", origin="https://other.example")


async def test_a_live_call_goes_on_and_a_new_one_is_refused(serve, tmp_path):
    process, address = serve()
    async with connect(f"ws://{address}") as call:
        process.terminate()
        await eventually(lambda: httpx.get(f"http://{address}/ready").status_code == 503, 30)
        assert httpx.get(f"http://{address}/health").status_code == 200
        with pytest.raises(InvalidStatus):
            await connect(f"ws://{address}")
        await call.send("Still there?")
        assert await call.recv() == "Still there?"
    await asyncio.to_thread(process.wait, 30)
    assert (tmp_path / "shutdown").exists()


async def test_the_url_of_a_websocket_is_not_logged(serve, tmp_path):
    _, address = serve()
    async with connect(f"ws://{address}/hush"):
        with pytest.raises(InvalidStatus):
            await connect(f"ws://{address}/hush", origin="https://other.example")
    log = (tmp_path / "log").read_text()
    assert "was refused" in log
    assert "hush" not in log


async def test_a_call_that_never_ends_is_closed_properly(serve):
    process, address = serve(drain_timeout=2)
    async with connect(f"ws://{address}") as call:
        process.terminate()
        await call.wait_closed()
    assert call.close_code == 1012


@pytest.mark.parametrize(("path", "workers"), [("block_the_loop", 1), ("hang_a_thread", 2)])
def test_the_process_ends_though_work_hangs(serve, path, workers):
    process, address = serve(drain_timeout=0.5, workers=workers)
    with httpx.stream("GET", f"http://{address}/{path}", timeout=60):
        process.terminate()
        assert process.wait(30) is not None
