"""Real server processes on loopback, which can be stopped, paused and started again."""

import asyncio
import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

START_SECONDS = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """A command whose last argument is a port. It keeps that port across restarts."""

    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    def __init__(self, command, log, **options):
        self.port, self.log = free_port(), log
        self.command, self.options = [*command, str(self.port)], options
        self.process = None

    async def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self.options)
        async with asyncio.timeout(START_SECONDS):
            while not self.is_up():
                if self.process.poll() is not None:
                    raise RuntimeError(f"{self.command} exited: {self.log.read_text()[-2000:]}")
                await asyncio.sleep(0.05)

    def is_up(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))

    async def stop(self, how):
        """Send the signal, and wait until the process has gone."""
        self.process.send_signal(how)
        while self.process.poll() is None:
            await asyncio.sleep(0.02)

    async def restart(self, how, seconds=0):
        await self.stop(how)
        await asyncio.sleep(seconds)
        await self.start()

    async def pause(self, seconds):
        """Freeze the process and its children. Their connections stay open."""
        self.process.send_signal(signal.SIGSTOP)
        children = []
        try:
            found = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True)
            children = [int(pid) for pid in found.stdout.split()]
            for pid in children:
                os.kill(pid, signal.SIGSTOP)
            await asyncio.sleep(seconds)
        finally:
            for pid in children:
                os.kill(pid, signal.SIGCONT)
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process:
            self.process.send_signal(self.crash_signal)
            self.process.wait()


class Replica(Server):
    """`toolspan serve`, on an app in this folder."""

    def __init__(self, app, backend, settings, log, variables):
        prefix = f"TOOLSPAN_BACKENDS__{backend}__"
        env = {(prefix + key).upper(): value for key, value in settings.items()}
        env |= {"TOOLSPAN_APP": app, "TOOLSPAN_BACKEND": backend}
        command = [sys.executable, "-m", "toolspan", "serve", "--port"]
        super().__init__(command, log, cwd=Path(__file__).parent, env=os.environ | env | variables)


class Redis(Server):
    """It logs each write before it answers, so a restart loses nothing."""

    def __init__(self, folder):
        command = ["redis-server", "--bind", "127.0.0.1", "--save", "", "--appendonly", "yes"]
        super().__init__([*command, "--port"], folder / "redis.log", cwd=folder)
        self.url = f"redis://127.0.0.1:{self.port}/0"


def postgres_program(name):
    """Debian keeps PostgreSQL's programs off the path."""
    folders = [os.environ["PATH"], *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    return shutil.which(name, path=os.pathsep.join(folders)) or name


class Postgres(Server):
    """A new cluster. It does not sync, since only processes crash here and never the machine."""

    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.
    crash_signal = signal.SIGQUIT  # SIGKILL would leave its children running.

    def __init__(self, folder):
        self.cluster = tempfile.TemporaryDirectory()
        user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(self.cluster.name, user)
        options = {"user": user, "cwd": self.cluster.name}
        create = [postgres_program("initdb"), "-D.", "-Ushop", "-Atrust", "-EUTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        command = [postgres_program("postgres"), "-D.", "-h127.0.0.1", "-k", "", "-F", "-p"]
        super().__init__(command, folder / "postgres.log", **options)
        self.url = f"postgresql://shop@127.0.0.1:{self.port}/postgres"

    def is_up(self):
        ask = [postgres_program("pg_isready"), "-q", "-h127.0.0.1", f"-p{self.port}", "-Ushop"]
        return not subprocess.run(ask).returncode

    def __exit__(self, *error):
        with self.cluster:
            super().__exit__(*error)
