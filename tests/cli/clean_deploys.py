"""Does what each platform does with the files of `init --deploy`, in a clean environment.

It installs packages, so `nox -s package` runs it and a plain `pytest` does not. Docker's own SDK
chooses the files, uv stands in for pip, and servers listen on loopback in place of 0.0.0.0.
"""

import json
import os
import queue
import shlex
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import httpx
import pytest
from docker.utils.build import exclude_paths
from livekit.protocol import agent as protocol
from smallestai.cli.utils import create_zip_from_directory
from websockets.sync.client import connect
from websockets.sync.server import serve

from toolspan.testing import call

PRIVATE = (".env", "data/.env.local", "toolspan.db")


class Machine:
    """A folder and an empty Python environment, with nothing of the checkout's."""

    def __init__(self, folder):
        self.folder, environment = folder / "app", folder / "python"
        self.folder.mkdir()
        self.uv = shutil.which("uv")
        subprocess.run([self.uv, "venv", "-q", "-p", sys.executable, environment], check=True)
        self.variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.variables["UV_PYTHON"] = self.variables["VIRTUAL_ENV"] = str(environment)
        self.variables["PATH"] = f"{environment / 'bin'}{os.pathsep}{os.defpath}"

    @property
    def options(self):
        return {"cwd": self.folder, "env": self.variables}

    def run(self, line, stdin=""):
        line = line.replace("pip install --no-cache-dir", f"{shlex.quote(self.uv)} pip install -q")
        result = subprocess.run(
            line, shell=True, input=stdin, capture_output=True, text=True, **self.options
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def follow_dockerfile(self, project):
        """Give the image's command."""
        context = exclude_paths(str(project), (project / ".dockerignore").read_text().splitlines())
        for line in (
            (project / "Dockerfile").read_text().replace("0.0.0.0", "127.0.0.1").split("\n")
        ):
            word, _, rest = line.partition(" ")
            if word == "ENV":
                self.variables.update([shlex.split(rest)[0].split("=")])
            elif word == "COPY":
                source = rest.split()[-2]
                for file in map(Path, context):
                    is_named = file.is_relative_to(source) or file.match(source)
                    if is_named and (project / file).is_file():
                        (self.folder / file).parent.mkdir(exist_ok=True)
                        shutil.copy(project / file, self.folder / file)
            elif word == "RUN" and not rest.startswith("useradd"):
                self.run(rest)
            elif word == "CMD":
                return json.loads(rest)
        raise AssertionError("The Dockerfile has no command.")

    def follow_smallest(self, project):
        zipfile.ZipFile(create_zip_from_directory(project / "dist/smallest")).extractall(
            self.folder
        )
        self.run("pip install --no-cache-dir -r requirements.txt")
        entry = self.folder / "server.py"
        entry.write_text(entry.read_text().replace("0.0.0.0", "127.0.0.1"))
        return ["python", "server.py"]


@pytest.fixture
def deploy(toolspan, tmp_path, start_server, free_port, scripted_model):
    """Deploys a new project. Gives the machine, and the address that it listens on."""

    def deploy(backend, **settings):
        project, machine, port = tmp_path / "shop", Machine(tmp_path), free_port()
        (project / "data").mkdir(parents=True)
        for name in PRIVATE:
            (project / name).write_text("private")
        assert toolspan("init", "shop", "--deploy", backend).returncode == 0
        follow = machine.follow_smallest if backend == "smallest" else machine.follow_dockerfile
        command = follow(project)
        assert not [name for name in PRIVATE if (machine.folder / name).exists()]
        for key, value in (settings | {"port": str(port)}).items():
            machine.variables[f"TOOLSPAN_BACKENDS__{backend}__{key}".upper()] = value
        machine.variables["TOOLSPAN_MODEL__BASE_URL"] = scripted_model.url
        scripted_model.add(call("add_item", item="pie"))
        scripted_model.otherwise = lambda request: request.results[-1]
        start_server(command, port, **machine.options)
        return machine, f"127.0.0.1:{port}"

    return deploy


def test_agno(deploy):
    _, address = deploy("agno", security_key="key", id="shop")
    response = httpx.post(
        f"http://{address}/agents/shop/runs",
        data={"message": "A pie.", "stream": "false"},
        headers={"Authorization": "Bearer key"},
        timeout=60,
    )
    assert response.json()["content"] == "Added."


def test_signalwire(deploy):
    _, address = deploy("signalwire", basic_auth="user:password")
    with httpx.Client(auth=("user", "password"), timeout=60) as client:
        swml = client.post(f"http://{address}/", json={"call": {"call_id": "1"}}).json()
        (ai,) = (verb["ai"] for verb in swml["sections"]["main"] if "ai" in verb)
        (tool,) = (each for each in ai["SWAIG"]["functions"] if each["function"] == "add_item")
        webhook = {"function": "add_item", "argument": {"parsed": [{"item": "pie"}]}}
        webhook |= {"call_id": "1", "global_data": ai.get("global_data", {})}
        assert "Added." in client.post(tool["web_hook_url"], json=webhook).text


def test_smallest(deploy):
    _, address = deploy("smallest")
    context = {"initial_variables": {}, "conversation_type": "chat"}
    said = [{"role": "user", "content": "A pie."}]
    with connect(f"ws://{address}/ws", proxy=None) as socket:

        def exchange(last, **event):
            socket.send(json.dumps(event).encode())
            while (event := json.loads(socket.recv(60)))["type"] != last:
                yield event.get("text", "")

        list(exchange("agent.ready", type="system.init", version="1", session_context=context))
        heard = exchange("system.llm.request", type="system.llm.request", messages=said)
        assert "".join(heard) == "Added."


def test_livekit(deploy):
    """A room needs LiveKit's server, so the worker only registers, and the turn is a chat."""
    messages = queue.Queue()

    def dispatcher(socket):
        for frame in socket:
            messages.put(protocol.WorkerMessage.FromString(frame))

    with serve(dispatcher, "127.0.0.1", 0) as cloud:
        threading.Thread(target=cloud.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{cloud.socket.getsockname()[1]}"
        machine, _ = deploy("livekit", url=url, api_key="key", api_secret="s" * 32)
        assert messages.get(timeout=90).HasField("register")
    assert "Added." in machine.run("toolspan chat --backend livekit", stdin="A pie.\n")


def test_mcp(deploy):
    _, address = deploy("mcp", token="key")
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    adding = {"name": "add_item", "arguments": {"item": "pie"}}
    headers = {"Authorization": "Bearer key", "Accept": "application/json, text/event-stream"}
    for method, params in (("initialize", hello), ("tools/call", adding)):
        request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        response = httpx.post(f"http://{address}/mcp", json=request, headers=headers, timeout=60)
        headers["Mcp-Session-Id"] = response.headers["mcp-session-id"]
    assert response.json()["result"]["content"][0]["text"] == "Added."
