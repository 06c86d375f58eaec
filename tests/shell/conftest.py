"""A reader's terminal, with a scripted model, a free port and the network guard."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import time
import tomllib
from pathlib import Path
from urllib.request import urlopen

import pytest

from toolspan.backends.discovery import installed_plugins

ROOT = Path(__file__).parents[2]
REFUSAL = "A test tried to reach"
PATIENCE_SECONDS = 120


class Shell:
    """In it, a server keeps running until the next one starts."""

    def __init__(self, folder, model, port):
        self.folder, self.port, self.printed = folder, port, ""
        self.server = contextlib.ExitStack()
        paths = {"PATH": sysconfig.get_path("scripts"), "PYTHONPATH": ROOT / "tests" / "guard"}
        self.variables = os.environ | {
            **{k: f"{v}{os.pathsep}{os.environ.get(k, v)}" for k, v in paths.items()},
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "scripted-key",
        }
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)  # It would slow every command.
        self.stand_ins = {
            "/path/to/toolspan": shlex.quote(str(ROOT)),
            r"=\.\.\.": "=scripted-key",
            r"0\.0\.0\.0": "127.0.0.1",
            r"(--runs |--workers |WORKERS=)[1-9]\d*": r"\g<1>1",  # Each would be a process.
        }

    def filled_in(self, command):
        for written, value in self.stand_ins.items():
            command = re.sub(written, value, command)
        return command

    def start(self, command, variables=None, **options):
        arguments = ["bash", "-c", self.filled_in(command)]
        variables = self.variables | (variables or {})
        return subprocess.Popen(arguments, cwd=self.folder, env=variables, text=True, **options)

    def run(self, command, stdin=""):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start(command, **pipes) as process:
            try:
                output, errors = process.communicate(stdin, PATIENCE_SECONDS)
            finally:
                process.kill()
        # With no account, `check --production` rightly finds that something is missing.
        allowed = (0, 1) if "check --production" in command else (0,)
        assert process.returncode in allowed, f"{command}\n{output}{errors}"
        assert_clean(output + errors)
        self.printed += output + errors
        return output

    def change(self, command):
        """Run `export` or `cd`, and keep its effect."""
        lines = self.run(f"set -e\n{command}\nenv -0").split("\0")[:-1]
        self.variables = dict(line.split("=", 1) for line in lines)
        self.folder = Path(self.variables["PWD"])

    def serve(self, command):
        self.server.close()
        self.server.enter_context(self.serving(command))

    @contextlib.contextmanager
    def serving(self, command):
        chosen, config = re.search(r"--backend (\w+)", command), self.folder / "toolspan.toml"
        backend = chosen[1] if chosen else tomllib.loads(config.read_text())["backend"]
        names = [f"TOOLSPAN_BACKENDS__{backend.upper()}__PORT", "UVICORN_PORT"]
        ports, log = dict.fromkeys(names, str(self.port)), self.folder / "server.log"
        default = installed_plugins().backend(backend).load().Settings.model_fields["port"].default
        self.stand_ins[f"127.0.0.1:{default}"] = f"127.0.0.1:{self.port}"
        with (
            log.open("w") as file,
            self.start(f"exec env {command}", ports, stdout=file, stderr=file) as process,
        ):
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not is_healthy(self.port):
                    assert process.poll() is None, f"{command}\n{log.read_text()}"
                    assert time.monotonic() < deadline, f"{command} never answered"
                    time.sleep(0.05)
                url = re.search(r"(URL to call is|running on) (\w+://\S+)", log.read_text())
                assert url, log.read_text()
                for promised in re.findall(r"#.* (\w+://\S+)", self.filled_in(command)):
                    assert url[2] == promised
                yield
            finally:
                process.terminate()
        assert_clean(log.read_text())


def assert_clean(output):
    assert REFUSAL not in output and "Traceback (most" not in output, output


def is_healthy(port):
    with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health", timeout=5):
        return True


@pytest.fixture
def Terminal():
    if not shutil.which("bash"):
        pytest.skip("the samples need a shell")
    return Shell
