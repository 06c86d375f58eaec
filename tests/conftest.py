"""Keeps every test on this machine, and starts the real servers that some need."""

import asyncio
import contextlib
import gc
import getpass
import glob
import itertools
import json
import os
import runpy
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for name in list(os.environ):
    if name.startswith(("TOOLSPAN_", "OPENAI_", "LIVEKIT_", "SIGNALWIRE_", "SWML_", "AGNO_")):
        del os.environ[name]
os.environ.update(LANGSMITH_TRACING_V2="false", LOGFIRE_SEND_TO_LOGFIRE="false")
os.environ.update(DO_NOT_TRACK="1", SMALLESTAI_TELEMETRY="0", NO_PROXY="127.0.0.1,localhost")
os.environ["PYRIGHT_PYTHON_IGNORE_WARNINGS"] = "1"  # Otherwise it asks the web for a newer release.

outside = runpy.run_path(str(Path(__file__).parent / "guard" / "sitecustomize.py"))["outside"]


@pytest.fixture(autouse=True)
def nothing_phones_home():
    """An SDK may swallow the refusal, so the attempt itself fails the test."""
    yield
    reached = outside.copy()
    outside.clear()
    assert not reached


@pytest.fixture(autouse=True, scope="module")
def short_garbage_collections():
    """With every SDK loaded, a full collection takes seconds and makes real timeouts expire."""
    gc.collect()
    gc.freeze()


def own_ports():
    """A server takes seconds to start, and meanwhile the system could give its port to another.

    So each pytest worker has its own ports, below those that the system hands out.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first = 12000 + worker % 20 * 1000
    # Two runs on one machine start at different ports.
    return (first + count % 1000 for count in itertools.count(os.getpid() * 97))


PORTS = own_ports()


def unused_port():
    for port in itertools.islice(PORTS, 1000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail("No port is free.")


@pytest.fixture
def free_port():
    """Call it for a loopback port that nothing listens on."""
    return unused_port


@contextlib.contextmanager
def listening(command, port, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            deadline = time.monotonic() + 90
            while True:
                assert process.poll() is None, f"{command} exited with {process.returncode}"
                assert time.monotonic() < deadline, f"{command} never listened"
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


@pytest.fixture
def start_server():
    """`start_server(command, port, **popen_options)` gives the process once it listens."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(listening(*args, **options))


def program(name, *folders):
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


@pytest.fixture(scope="session")
def redis_url():
    pytest.importorskip("redis")
    port = unused_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with listening(command, port, stdout=subprocess.DEVNULL):
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture(scope="session")
def postgres_url():
    folders = sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)
    initdb, postgres = program("initdb", *folders), program("postgres", *folders)
    user = "postgres" if getpass.getuser() == "root" else None  # It refuses to run as root.
    port = unused_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quiet = {
            "user": user,
            "cwd": folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        subprocess.run(
            [initdb, "-D", "data", "-U", "test", "-A", "trust", "-N"], check=True, **quiet
        )
        command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with listening(command, port, **quiet):
            ready = [program("pg_isready", *folders), "-q", "-h", "127.0.0.1", "-p", str(port)]
            while subprocess.run(ready, check=False).returncode:
                time.sleep(0.05)
            yield f"postgresql://test@127.0.0.1:{port}/postgres"


class Endpoint:
    """Each reply is an async generator function of deltas, so it can stop half-way."""

    def __init__(self):
        self.replies, self.bodies, self.connections, self.dropped = [], [], 0, 0

    async def serve(self, reader, writer):
        self.connections += 1
        try:
            while head := (await reader.readuntil(b"\r\n\r\n")).decode().lower():
                writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                if head.startswith("post"):
                    length = int(head.split("content-length:")[1].split()[0])
                    self.bodies.append(json.loads(await reader.readexactly(length)))
                    async for delta in self.replies.pop(0)(reader):
                        self.send(writer, json.dumps({"choices": [{"delta": delta}]}))
                    self.send(writer, "[DONE]")
                writer.write(b"0\r\n\r\n")
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    def send(self, writer, data):
        event = f"data: {data}\n\n".encode()
        writer.write(b"%x\r\n%s\r\n" % (len(event), event))

    async def stalls(self, reader):
        yield {"role": "assistant"}
        await reader.read()
        self.dropped += 1

    def add(self, *pieces, ending="whole"):
        """Queue a reply of words and `call`s. At its end it is "whole", "drops" or "stalls"."""

        async def reply(reader):
            for piece in pieces:
                if isinstance(piece, str):
                    yield {"content": piece}
                else:
                    function = {"name": piece.name, "arguments": "{}"}
                    yield {"tool_calls": [{"index": 0, "id": piece.name, "function": function}]}
                await asyncio.sleep(0.05)
            if ending == "stalls":
                await reader.read()
            if ending != "whole":
                raise ConnectionError

        self.replies.append(reply)


@pytest.fixture
async def paced_endpoint():
    """A model's endpoint, whose replies come a piece at a time."""
    found = Endpoint()
    server = await asyncio.start_server(found.serve, "127.0.0.1", 0)
    found.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    yield found
    server.close()
