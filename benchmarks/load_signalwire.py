"""SignalWire under load, on loopback: isolation, replicas, sync tools and memory.

The replicas need `redis-server`. The script starts every server that it uses, and stops them.
"""

import asyncio
import base64
import contextlib
import gc
import json
import logging
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

from speed_signalwire import AUTH, post

from toolspan import Agent, App, RunContext


async def charge(ctx: RunContext, order: str) -> str:
    with open(os.environ["LEDGER"], "a") as ledger:
        print(order, file=ledger)
    await asyncio.sleep(0.02)
    await keep(ctx, order)
    return "Charged."


async def keep(ctx: RunContext, order: str) -> list[str]:
    await asyncio.sleep(0)
    ctx.userdata.setdefault("orders", []).append(order)
    return ctx.userdata["orders"]


def wait() -> str:
    time.sleep(0.1)
    return "Waited."


app = App(Agent("Sell.", tools=[charge, keep, wait]))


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

    async def use(self, function, deliveries=1, **arguments):
        body = {
            "function": function,
            "call_id": self.id,
            "argument": {"raw": json.dumps(arguments)},
            "global_data": dict(self.data),
        }
        url = self.urls[function]
        reply, *_ = await asyncio.gather(*(self.send(url, body) for _ in range(deliveries)))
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


def replica(ledger="", store=""):
    settings = {"BASIC_AUTH": ":".join(AUTH), "SECRET": "load", "STORE": store}
    env = {f"TOOLSPAN_BACKENDS__SIGNALWIRE__{key}": value for key, value in settings.items()}
    env |= {"TOOLSPAN_APP": "load_signalwire:app", "TOOLSPAN_BACKEND": "signalwire"}
    command = [sys.executable, "-m", "toolspan", "serve", "--port"]
    return listening(command, cwd=Path(__file__).parent, env=os.environ | env | {"LEDGER": ledger})


def row(work, result, met):
    print(f"| {work} | {result} | {'met' if met else 'MISSED'} |", flush=True)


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
    row(f"{count:,} concurrent SignalWire conversations, one server", result, not wrong)


async def sync_tools(port, count=100):
    def send(url, body):
        return over_http(port, url, body)

    calls = [await Call(send, f"sync-{n}").dial() for n in range(count)]
    began = time.perf_counter()
    assert await asyncio.gather(*(call.use("wait") for call in calls)) == ["Waited."] * count
    seconds = time.perf_counter() - began
    row(f"{count} concurrent webhooks of a 100 ms sync tool", f"{seconds:.2f} s", seconds < 0.5)


async def replicas(ports, victim, ledger, count=100, charges=10):
    chance, answers, sent_twice = random.Random(0), {}, []

    async def send(url, body):
        try:
            return await over_http(chance.choice(ports), url, body)
        except OSError:  # The platform resends, and the load balancer has dropped the dead one.
            return await over_http(ports[1], url, body)

    async def one(call, order):
        if twice := chance.random() < 0.1:
            sent_twice.append(order)
        answers[order] = await call.use("charge", 1 + twice, order=order)
        if len(answers) == count * charges // 2:
            victim.kill()

    async def converse(call):
        for n in range(0, charges, 2):  # In overlapping pairs.
            await asyncio.gather(one(call, f"{call.id}.{n}"), one(call, f"{call.id}.{n + 1}"))
        return json.loads(await call.use("keep", order="last"))

    calls = [await Call(send, f"pay-{n}").dial() for n in range(count)]
    kept = {order for orders in await asyncio.gather(*map(converse, calls)) for order in orders}
    doubled = sum(times > 1 for times in Counter(ledger.read_text().split()).values())
    charged = {order for order, text in answers.items() if text.startswith("Charged.")}
    acknowledged = {order for order in charged if "could not be saved" not in answers[order]}
    unknown = sum("unknown" in text for text in answers.values())
    lost = len(acknowledged - kept)
    row(
        f"Two replicas, {len(answers):,} charges, {len(sent_twice)} sent twice, one replica killed",
        f"{doubled} charged twice; {lost} of {len(acknowledged)} acknowledged writes lost; "
        f"{unknown} reported as unknown",
        not (doubled or lost),
    )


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
    row("Memory at 1,000 and 10,000 finished calls", result, sizes[10_000] < sizes[1000] * 1.1)


async def main():
    await memory()  # First, or it would reuse what the other parts had freed.
    with replica() as (port, _):
        await isolation(port)
        await sync_tools(port)
    if not shutil.which("redis-server"):
        print("| Two replicas | not run: redis-server is not installed | |")
        return
    with contextlib.ExitStack() as stack:
        ledger = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ledger")
        redis = ["redis-server", "--bind", "127.0.0.1", "--save", "", "--port"]
        store = f"redis://127.0.0.1:{stack.enter_context(listening(redis))[0]}/0"
        pair = [stack.enter_context(replica(str(ledger), store)) for _ in range(2)]
        await replicas([port for port, _ in pair], pair[0][1], ledger)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(asyncio.wait_for(main(), 300))
