"""`toolspan serve` in a process of its own, with the official client."""

import asyncio
import os
import signal
import sys

import httpx
import pytest

pytest.importorskip("mcp.server")

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

SHOP = """
import asyncio, os, threading
from contextlib import asynccontextmanager
from pathlib import Path
from toolspan import Agent, App, RunContext

def note(event):
    with open("events", "a") as file:
        print(event, file=file)

@asynccontextmanager
async def pool():
    yield
    note("pool closed")

def add(ctx: RunContext, item: str) -> list[str]:
    print("Not a JSON-RPC message.", flush=True)
    ctx.userdata.append(item)
    return ctx.userdata

def pid() -> int:
    return os.getpid()

async def pay() -> str:
    note("paying")
    while not Path("approved").exists():
        await asyncio.sleep(0.01)
    note("paid")
    return "Paid."

def hang() -> None:
    note("hanging")
    threading.Event().wait()

class Till(Agent):
    instructions = "Take payment."

def to_till() -> Till:
    return Till()

app = App(
    Agent("Take the order.", tools=[add, pid, pay, hang, to_till]),
    userdata=list,
    dependencies=pool,
    on_end=lambda ctx: note(f"end {ctx.userdata}"),
)
"""
SERVE = ["-m", "toolspan", "serve"]
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
ACCEPT = {"Accept": "application/json, text/event-stream"}


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    (tmp_path / "toolspan.toml").write_text('app = "shop:app"\nbackend = "mcp"\n')
    (tmp_path / "events").touch()
    return tmp_path


@pytest.fixture
def stdio(shop):
    return StdioServerParameters(command=sys.executable, args=SERVE, cwd=shop)


@pytest.fixture
def http(shop, start_server, free_port):
    def start(**settings):
        port = free_port()
        settings |= {"transport": "streamable-http", "port": port}
        env = {f"TOOLSPAN_BACKENDS__MCP__{k.upper()}": str(v) for k, v in settings.items()}
        start_server([sys.executable, *SERVE], port, cwd=shop, env=os.environ | env)
        return f"http://127.0.0.1:{port}/mcp"

    return start


def events(shop):
    return (shop / "events").read_text().splitlines()


async def until(shop, event):
    async with asyncio.timeout(60):
        while event not in events(shop):
            await asyncio.sleep(0.02)


async def text(client, name, **arguments):
    return (await client.call_tool(name, arguments)).content[0].text


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_stdio_keeps_state_and_ends_with_its_client(shop, stdio, mode):
    async with Client(stdio, mode=mode) as client:
        assert client.instructions == "Take the order."
        await text(client, "add", item="tea")
        assert await text(client, "add", item="jam") == '["tea","jam"]'
    assert events(shop) == ["end ['tea', 'jam']", "pool closed"]


async def test_http_clients_have_their_own_state_and_are_told_of_a_handoff(shop, http):
    url, changed = http(), asyncio.Event()

    async def notice(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async with Client(url, message_handler=notice) as one:
        async with Client(url, mode="legacy") as other:
            assert await text(one, "add", item="tea") == '["tea"]'
            assert await text(other, "add", item="jam") == '["jam"]'
            assert await text(one, "add", item="milk") == '["tea","milk"]'
            await text(one, "to_till")
            await changed.wait()
            assert [len((await each.list_tools()).tools) for each in (one, other)] == [0, 5]
        await until(shop, "end ['jam']")
        assert events(shop) == ["end ['jam']"]


async def test_with_no_token_a_web_page_and_a_client_with_no_session_are_refused(shop, http):
    url = http()
    for headers in ({"Origin": "http://example.com"}, {"Host": "a.test"}):
        assert httpx.post(url, json=INITIALIZE, headers=ACCEPT | headers).status_code == 403
    async with Client(url, mode="2026-07-28") as client:
        with pytest.raises(MCPError, match="sessions"):
            await client.call_tool("pay")
    assert events(shop) == []


async def test_a_token_guards_all_but_the_probes(http):
    url = http(token="sesame")
    for headers in ({}, {"Authorization": "Bearer barley"}):
        assert httpx.post(url, json=INITIALIZE, headers=ACCEPT | headers).status_code == 401
    for probe in ("health", "ready"):
        assert httpx.get(url.replace("mcp", probe)).status_code == 200
    async with (
        httpx2.AsyncClient(headers={"Authorization": "Bearer sesame"}) as authorised,
        Client(streamable_http_client(url, http_client=authorised)) as client,
    ):
        assert await text(client, "add", item="tea") == '["tea"]'


async def test_sessions_are_bounded_and_a_silent_one_expires(shop, http):
    url = http(max_sessions=1, session_idle_timeout=3)
    async with Client(url) as client:
        await text(client, "add", item="tea")
        assert httpx.post(url, json=INITIALIZE, headers=ACCEPT).status_code == 503
    await until(shop, "end ['tea']")
    session = httpx.post(url, json=INITIALIZE, headers=ACCEPT).headers["mcp-session-id"]
    await until(shop, "end []")
    late = httpx.post(url, json=INITIALIZE, headers=ACCEPT | {"mcp-session-id": session})
    assert late.status_code == 404


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_sigterm_lets_a_running_tool_finish_and_answer(shop, stdio, http, transport):
    async with Client(stdio if transport == "stdio" else http()) as client:
        await client.list_tools()
        server = int(await text(client, "pid"))
        paying = asyncio.create_task(text(client, "pay"))
        await until(shop, "paying")
        os.kill(server, signal.SIGTERM)
        await asyncio.sleep(0.7)
        (shop / "approved").touch()
        assert await paying == "Paid."
        await until(shop, "pool closed")
    assert events(shop) == ["paying", "paid", "end []", "pool closed"]


async def test_a_hung_tool_does_not_keep_a_stdio_server(shop, stdio):
    stdio.env = os.environ | {"TOOLSPAN_BACKENDS__MCP__DRAIN_TIMEOUT": "0.3"}
    async with Client(stdio) as client:
        server = int(await text(client, "pid"))
        hanging = asyncio.create_task(client.call_tool("hang"))
        await until(shop, "hanging")
        os.kill(server, signal.SIGTERM)
        with pytest.raises(MCPError, match="closed"):
            await asyncio.wait_for(hanging, 30)
