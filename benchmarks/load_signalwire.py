"""SignalWire under load, on loopback: isolation, sync tools and memory.

The script starts the server that it uses, and stops it.
"""

import asyncio
import base64
import contextlib
import gc
import json
import logging
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from speed_signalwire import AUTH, post

from toolspan import Agent, App, RunContext


async def keep(ctx: RunContext, order: str) -> list[str]:
    await asyncio.sleep(0)
    ctx.userdata.setdefault("orders", []).append(order)
    return ctx.userdata["orders"]


def wait() -> str:
    time.sleep(0.1)
    return "Waited."


app = App(Agent("Sell.", tools=[keep, wait]))


class Call:
    """The platform's side of one call. `send(url, body)` gives the reply."""

    def __init__(self, send, id):
        self.send, self.id = send, id

    async def dial(self):
        swml = await self.send(urlsplit("/"), {"call": {"call_id": self.id}})
        ai = swml["sections"]["main"][-1]["ai"]
        self.urls = {f["function"]: urlsplit(f["web_hook_url"]) for f in ai["SWAIG"]["functions"]}
        self.data = ai["global_data"]
        return self

    async def use(self, function, **arguments):
        body = {
            "function": function,
            "call_id": self.id,
            "argument": {"raw": json.dumps(arguments)},
            "global_data": dict(self.data),
        }
        url = self.urls[function]
        reply = await self.send(url, body)
        for action in reply.get("action", ()):
            self.data |= action.get("set_global_data", {})
        return reply["response"]


async def over_http(port, url, body):
    """A bare client, so that the time goes to the servers."""
    content, credentials = json.dumps(body), base64.b64encode(":".join(AUTH).encode()).decode()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        writer.write(
            f"POST {url.path}?{url.query} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
            f"Authorization: Basic {credentials}\r\nContent-Length: {len(content)}\r\n\r\n"
            f"{content}".encode()
        )
        head, _, reply = (await reader.read()).partition(b"\r\n\r\n")
    finally:
        writer.close()
    if not reply:
        raise ConnectionResetError
    assert head.startswith(b"HTTP/1.1 200"), head
    return json.loads(reply)


@contextlib.contextmanager
def listening(command, **options):
    """Start a command whose last argument is a port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, str(port)], **quiet, **options) as process:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield port, process
        finally:
            process.kill()


def replica():
    settings = {"BASIC_AUTH": ":".join(AUTH), "SECRET": "load"}
    env = {f"TOOLSPAN_BACKENDS__SIGNALWIRE__{key}": value for key, value in settings.items()}
    env |= {"TOOLSPAN_APP": "load_signalwire:app", "TOOLSPAN_BACKEND": "signalwire"}
    command = [sys.executable, "-m", "toolspan", "serve", "--port"]
    return listening(command, cwd=Path(__file__).parent, env=os.environ | env)


def row(work, result):
    print(f"| {work} | {result} |", flush=True)


async def isolation(port, count=1000):
    connections = asyncio.Semaphore(500)  # Under the usual limit of 1,024 open files.

    async def send(url, body):
        async with connections:
            return await over_http(port, url, body)

    began = time.perf_counter()
    calls = await asyncio.gather(*(Call(send, f"call-{n}").dial() for n in range(count)))
    for _ in range(3):
        kept = await asyncio.gather(*(call.use("keep", order=call.id) for call in calls))
    await asyncio.gather(*(call.use("hangup_hook") for call in calls))
    seconds = time.perf_counter() - began
    wrong = sum(json.loads(text) != [call.id] * 3 for call, text in zip(calls, kept, strict=True))
    result = f"{wrong} with wrong state; {5 * count / seconds:,.0f} requests/s"
    row(f"{count:,} concurrent SignalWire conversations, one server", result)


async def sync_tools(port, count=100):
    def send(url, body):
        return over_http(port, url, body)

    calls = [await Call(send, f"sync-{n}").dial() for n in range(count)]
    began = time.perf_counter()
    assert await asyncio.gather(*(call.use("wait") for call in calls)) == ["Waited."] * count
    seconds = time.perf_counter() - began
    row(f"{count} concurrent webhooks of a 100 ms sync tool", f"{seconds:.2f} s")


async def memory():
    asgi = app.build("signalwire", basic_auth=AUTH).get_app()
    sizes = {}
    for n in range(1, 10_001):
        call = await Call(lambda url, body: post(asgi, url, body), f"{n:036}").dial()
        await call.use("keep", order="x" * 1000)
        await call.use("hangup_hook")
        if n in (1000, 10_000):
            gc.collect()
            command = ["ps", "-o", "rss=", "-p", str(os.getpid())]
            sizes[n] = int(subprocess.check_output(command)) / 1024
    result = f"{sizes[1000]:.1f} MB, then {sizes[10_000]:.1f} MB"
    row("Memory at 1,000 and 10,000 finished calls", result)


async def main():
    await memory()  # First, or it would reuse what the other parts had freed.
    with replica() as (port, _):
        await isolation(port)
        await sync_tools(port)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(asyncio.wait_for(main(), 300))
