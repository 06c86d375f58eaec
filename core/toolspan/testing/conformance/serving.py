"""Rules for `serve`, which runs in a process of its own, on loopback."""

import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
import pytest

from toolspan import ConfigError, Model
from toolspan.adapter import Adapter, ServerSettings
from toolspan.testing.conformance.rig import PATIENCE_SECONDS, Rig, Rules, app_with

LOOPBACK = "127.0.0.1"

PROGRAM = """
import pickle, sys
from toolspan import Agent, App

app = App(Agent("Help the caller."))

if __name__ == "__main__":
    sys.path[:] = pickle.load(sys.stdin.buffer)
    backend, settings, model = pickle.load(sys.stdin.buffer)
    _, adapter, plan = app.prepare(backend, settings, model=model)
    adapter.serve(adapter.build(plan))
"""


@contextmanager
def served(rig: Rig, settings: Mapping[str, Any]) -> Iterator[subprocess.Popen[bytes]]:
    """A process that serves an app. Its output shows in the report of a failure."""
    program = Path("served.py")
    program.write_text(PROGRAM, encoding="utf-8")
    given = rig.backend, dict(settings), Model("scripted", rig.model.url, "scripted-key")
    with subprocess.Popen([sys.executable, program], stdin=subprocess.PIPE, bufsize=0) as process:
        try:
            assert process.stdin
            process.stdin.write(pickle.dumps(sys.path) + pickle.dumps(given))
            yield process
        finally:
            process.kill()


def when_up(process: subprocess.Popen[bytes], connect: Callable[[], socket.socket]) -> None:
    """Wait until a connection is made."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        assert process.poll() is None, f"serve ended by itself, with status {process.returncode}."
        with suppress(OSError), connect():
            return
        time.sleep(0.05)
    pytest.fail("serve never came up on the port that it was given.")


class ServingRules(Rules):
    def serve_settings(self, port: int) -> Mapping[str, Any]:
        """The settings under which `serve` listens on this port of 127.0.0.1.

        Without `ServerSettings` it is taken for a worker, which must connect to that port.
        """
        return {"host": LOOPBACK, "port": port}

    @pytest.fixture
    def listens(self, rig: Rig, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> bool:
        adapter = rig.backend.load()
        has_port = issubclass(adapter.Settings, ServerSettings)
        if adapter.serve is Adapter.serve and not has_port:
            pytest.skip("the adapter has no server")
        monkeypatch.chdir(tmp_path)
        return has_port

    async def test_serve(self, rig: Rig, listens: bool) -> None:
        """`serve` comes up on its port, refuses another site's page, and ends at SIGTERM."""
        with socket.socket() as platform:
            platform.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            platform.bind((LOOPBACK, 0))
            platform.setblocking(False)
            address = platform.getsockname()
            if not listens:
                platform.listen()
            elif sys.platform != "linux":  # Linux lets us keep the port from others meanwhile.
                platform.close()
            with served(rig, {**self.settings, **self.serve_settings(address[1])}) as process:
                if listens:
                    when_up(process, lambda: socket.create_connection(address))
                    url, page = f"http://{LOOPBACK}:{address[1]}/", "https://elsewhere.example"
                    async with httpx.AsyncClient(trust_env=False, timeout=PATIENCE_SECONDS) as http:
                        own = await http.get(url)
                        foreign = await http.post(url, headers={"Origin": page})
                    assert own.status_code < 500
                    assert foreign.status_code == 403, "Serve the app inside LoopbackGuard."
                else:
                    when_up(process, lambda: platform.accept()[0])
                process.terminate()
                assert process.wait(PATIENCE_SECONDS) in (0, -signal.SIGTERM)

    async def test_a_public_server_needs_authentication(self, rig: Rig, listens: bool) -> None:
        """With a public host and no credentials, `build` or `check --production` gives an error."""
        if not listens:
            pytest.skip("the adapter does not listen for callers")
        fields = rig.backend.load().Settings.model_fields
        secrets = [name for name, field in fields.items() if "Secret" in str(field.annotation)]
        settings = {name: each for name, each in self.settings.items() if name not in secrets}
        settings["host"] = "0.0.0.0"  # Nothing listens there, since `serve` is not called.
        with suppress(ConfigError):
            _, adapter, plan = app_with().prepare(rig.backend, settings, model=rig.model.model)
            adapter.build(plan)
            is_refused = any(each.is_error for each in adapter.check(plan, production=True))
            assert is_refused, "Call settings.require_authentication in build."
