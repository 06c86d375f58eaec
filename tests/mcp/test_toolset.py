"""`MCPToolset` against real servers: in this process, over stdio and over HTTP."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import pytest

pytest.importorskip("mcp.server")

import uvicorn
from mcp import MCPError, types
from mcp.server import MCPServer, Server

from toolspan import Agent, App, ConfigError, DefinitionError, Media, RunContext, export_tools
from toolspan.backends.discovery import installed_plugins
from toolspan.testing import call
from toolspan.testing.conformance.rig import eventually
from toolspan_mcp import MCPToolset

BANK = """
import asyncio, os, sys
from mcp.server import MCPServer

server = MCPServer("bank", log_level="ERROR")

def note(event):
    with open(sys.argv[1], "a") as file:
        print(event, file=file)

@server.tool()
def pid() -> int:
    return os.getpid()

@server.tool()
def charge_and_die() -> str:
    note("charged")
    os._exit(1)

@server.tool()
async def slowly() -> str:
    note("began")
    await asyncio.sleep(0.5)
    return "Finished."

if sys.argv[2:]:
    server.run("streamable-http", port=int(sys.argv[2]))
else:
    server.run()
"""


@pytest.fixture
def connect():
    opened = []
    yield lambda *args, **options: opened.append(MCPToolset(*args, **options)) or opened[-1]
    for toolset in opened:
        toolset.close()


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return tmp_path / "ledger"


@pytest.fixture
def bank(tmp_path, ledger):
    (tmp_path / "bank.py").write_text(BANK)
    return [sys.executable, str(tmp_path / "bank.py"), str(ledger)]


def paged(*names, answer=None, **schemas):
    """A server that lists one tool on each page."""

    async def list_tools(ctx, params):
        at = int(params.cursor or 0)
        tool = types.Tool(
            name=names[at], input_schema={"type": "object"} | schemas.get(names[at], {})
        )
        following = str(at + 1) if at + 1 < len(names) else None
        return types.ListToolsResult(tools=[tool], next_cursor=following)

    async def call_tool(ctx, params):
        if isinstance(answer, Exception):
            raise answer
        return answer or types.CallToolResult(content=[types.TextContent(text=params.name)])

    return Server("paged", on_list_tools=list_tools, on_call_tool=call_tool)


def names(toolset):
    return [tool.name for tool in toolset.tools]


def invoke(toolset, name, **arguments):
    return next(tool for tool in toolset.tools if tool.name == name).invoke(arguments)


def wait_until_gone(pid):
    deadline = time.monotonic() + 60
    with pytest.raises(ProcessLookupError):
        while time.monotonic() < deadline:
            os.kill(pid, 0)
            time.sleep(0.02)


@pytest.mark.parametrize("backend", ["local", "mcp", "livekit", "signalwire", "agno", "smallest"])
async def test_any_backend_gets_the_tools_with_validation(connect, scripted_model, backend):
    if not installed_plugins().backend(backend).installed:
        pytest.skip(f"{backend} is not installed")
    server, seen = MCPServer("sums"), []

    @server.tool()
    def double(n: int) -> int:
        """Double a number."""
        seen.append(n)
        return n * 2

    app = App(Agent("Count.", tools=[connect(server)]))
    scripted_model.add(call("double", n=True), call("double", n="4"), "Eight.")
    async with app.chat(backend, model=scripted_model.model) as chat:
        refused, doubled = (await chat.send("Double four.")).calls
    assert (refused.is_error, doubled.text, seen) == (True, "8", [4])
    assert scripted_model.last.tools["double"]["description"] == "Double a number."


def test_every_page_is_read_and_names_are_filtered(connect):
    server = paged("a", "b", "c")
    assert names(connect(server)) == ["a", "b", "c"]
    assert names(connect(server, include=["c", "a"])) == ["a", "c"]
    assert names(connect(server, exclude=["a"])) == ["b", "c"]


def test_a_misspelt_filter_is_refused_at_build(connect):
    with pytest.raises(DefinitionError, match="Did you mean 'delete'"):
        App(Agent(tools=[connect(paged("read", "delete"), exclude=["delte"])])).build("mcp")


UNUSABLE = [
    ({"properties": {"a": {"type": "text"}}}, "'text' is not valid"),
    ({"properties": {"a": {"pattern": "("}}}, "not a regular expression"),
    ({"properties": {"a": {"$ref": "http://127.0.0.1:9/a"}}}, "none is fetched"),
]


@pytest.mark.parametrize(("schema", "reason"), UNUSABLE)
async def test_an_unusable_tool_is_logged_once_and_left_out(connect, caplog, schema, reason):
    server = paged("a", "odd", "b", odd=schema)
    toolset, again = connect(server), connect(server)
    App(Agent(tools=[toolset])).build("mcp")
    assert names(toolset) == names(again) == ["a", "b"]
    assert (await invoke(toolset, "b")).text == "b"
    (message,) = caplog.messages
    assert "'odd'" in message
    assert reason in message


@pytest.mark.parametrize(
    ("listed", "reached"),
    [
        (["a.b", "a_b"], "a_b"),
        (["a.b", "a/b"], "a.b"),
        (["a_b", "a_b"], "a_b"),
        (["", "a_b"], "a_b"),
    ],
)
async def test_each_name_goes_to_one_tool(connect, caplog, listed, reached):
    toolset = connect(paged(*listed))
    assert (names(toolset), len(caplog.messages)) == (["a_b"], 1)
    assert (await invoke(toolset, "a_b")).text == reached


@pytest.mark.parametrize("filters", [{"exclude": ["odd", "a.b"]}, {"include": ["a_b"]}], ids=str)
def test_an_unusable_tool_that_is_filtered_out_is_not_mentioned(connect, caplog, filters):
    toolset = connect(paged("a_b", "a.b", "odd", odd=UNUSABLE[0][0]), **filters)
    App(Agent(tools=[toolset])).build("mcp")
    assert (names(toolset), caplog.messages) == (["a_b"], [])


@pytest.mark.parametrize(("name", "reason"), [("odd", "none is fetched"), ("a.b", "already is")])
def test_including_an_unusable_tool_is_an_error_that_says_why(connect, name, reason):
    server = paged("a_b", "a.b", "odd", odd=UNUSABLE[2][0])
    connect(server)
    with pytest.raises(DefinitionError, match=f"cannot include '{name}'.*{reason}"):
        connect(server, include=["a_b", name])


HAND_WRITTEN = """
import json, sys

tools = [
    {"name": "union", "inputSchema": {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}},
    {"name": "bare", "outputSchema": {"type": "array"}},
    {"name": "text", "inputSchema": {"type": "string"}},
    {"name": "odd", "inputSchema": {"type": "object", "properties": {"type": "object"}}},
]
about = {"name": "by hand", "version": "1"}
answers = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": about},
    "tools/list": {"tools": tools},
    "tools/call": {"content": [{"type": "text", "text": "Ran."}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answers.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


async def test_a_tool_that_breaks_the_protocol_spoils_no_other(connect, caplog):
    toolset = connect([sys.executable, "-c", HAND_WRITTEN])
    assert names(toolset) == ["union", "bare"]
    assert (await invoke(toolset, "union", a=1)).text == "Ran."
    assert ("'text'" in caplog.text, "'odd'" in caplog.text) == (True, True)


def test_a_list_with_no_end_is_refused():
    async def list_tools(ctx, params):
        return types.ListToolsResult(tools=[], next_cursor="again")

    with pytest.raises(ConfigError, match="pages"):
        MCPToolset(Server("endless", on_list_tools=list_tools))


async def test_a_name_that_models_refuse_is_mended_only_on_our_side(connect):
    assert (await invoke(connect(paged("files.read")), "files_read")).text == "files.read"


async def test_an_error_result_is_an_error_with_the_servers_text(connect):
    answer = types.CallToolResult(content=[types.TextContent(text="No funds.")], is_error=True)
    outcome = await invoke(connect(paged("pay", answer=answer)), "pay")
    assert (outcome.text, outcome.is_error) == ("No funds.", True)


async def test_a_refusal_is_an_error_but_a_crash_is_an_unknown_outcome(connect):
    refusal = MCPError(types.INVALID_PARAMS, "No such account.")
    refused = await invoke(connect(paged("pay", answer=refusal)), "pay")
    crashed = await invoke(connect(paged("pay", answer=KeyError("hunter2"))), "pay")
    assert (refused.is_error, "No such account." in refused.text) == (True, True)
    assert (crashed.is_error, crashed.is_unknown, "unknown" in crashed.text) == (False, True, True)


async def test_every_kind_of_content_is_read(connect):
    content = [
        types.TextContent(text="One."),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="a:b", text="Two.")),
        types.ResourceLink(name="Three", uri="file:///three"),
        types.ImageContent(data="YQ==", mime_type="image/png"),
        types.EmbeddedResource(resource=types.BlobResourceContents(uri="a:c", blob="Yg==")),
    ]
    outcome = await invoke(connect(paged("a", answer=types.CallToolResult(content=content))), "a")
    assert outcome.text == "One.\nTwo.\nThree: file:///three"
    assert outcome.media == (Media("image/png", b"a"), Media("application/octet-stream", b"b"))


async def test_structured_content_stands_in_for_missing_text(connect):
    answer = types.CallToolResult(content=[], structured_content={"n": 0})
    assert (await invoke(connect(paged("a", answer=answer)), "a")).text == '{"n":0}'


async def test_media_that_cannot_be_decoded_does_not_fail_a_call_that_ran(connect):
    content = [types.TextContent(text="Paid."), types.ImageContent(data="a", mime_type="image/png")]
    outcome = await invoke(connect(paged("a", answer=types.CallToolResult(content=content))), "a")
    assert (outcome.text[:5], outcome.is_error, outcome.media) == ("Paid.", False, ())


async def test_a_slow_call_has_an_unknown_outcome(connect, bank):
    outcome = await invoke(connect(bank, timeout=0.05), "slowly")
    assert (outcome.is_error, "unknown" in outcome.text) == (False, True)


def test_threads_loops_and_a_second_toolset_share_one_server(connect, bank):
    toolsets = [connect(bank), connect(bank, include=["pid"])] * 4
    with ThreadPoolExecutor(4) as pool:
        (pid,) = set(pool.map(lambda each: asyncio.run(invoke(each, "pid")).text, toolsets))
    assert pid.isdigit()


async def test_a_call_that_kills_its_server_is_never_resent(connect, bank, ledger):
    toolset = connect(bank)
    first = int((await invoke(toolset, "pid")).text)
    outcome = await invoke(toolset, "charge_and_die")
    assert (outcome.is_error, "unknown" in outcome.text) == (False, True)
    second = int((await invoke(toolset, "pid")).text)
    assert (ledger.read_text(), first == second) == ("charged\n", False)

    os.kill(second, signal.SIGKILL)  # Between two calls, so the next is not in doubt.
    wait_until_gone(second)
    await asyncio.sleep(0.2)
    assert int((await invoke(toolset, "pid")).text) != second


async def test_an_http_server_that_dies_and_comes_back(
    connect, bank, ledger, start_server, free_port
):
    port = free_port()
    server = start_server([*bank, str(port)], port)
    toolset = connect(f"http://127.0.0.1:{port}/mcp")
    in_flight = await invoke(toolset, "charge_and_die")
    server.wait()
    unsent = await invoke(toolset, "charge_and_die")
    assert (in_flight.is_error, "unknown" in in_flight.text) == (False, True)
    assert (unsent.is_error, "did not run" in unsent.text) == (True, True)
    server = start_server([*bank, str(port)], port)
    assert (await invoke(toolset, "pid")).text == str(server.pid)
    assert ledger.read_text() == "charged\n"


async def test_headers_are_sent_and_a_lost_session_is_replaced(
    connect, tmp_path, start_server, free_port
):
    port = free_port()
    (tmp_path / "own.py").write_text(
        "import os, toolspan\n"
        "def pid(): return os.getpid()\n"
        "app = toolspan.App(toolspan.Agent(tools=[pid]))\n"
    )
    (tmp_path / "toolspan.toml").write_text(
        'app = "own:app"\nbackend = "mcp"\n'
        f'[backends.mcp]\ntransport = "streamable-http"\nport = {port}\ntoken = "sesame"\n'
    )
    serve, url = [sys.executable, "-m", "toolspan", "serve"], f"http://127.0.0.1:{port}/mcp"
    server = start_server(serve, port, cwd=tmp_path)
    with pytest.raises(ConfigError, match="headers"):
        MCPToolset(url)
    toolset = connect(url, headers={"Authorization": "Bearer sesame"})
    server.kill()
    server.wait()
    server = start_server(serve, port, cwd=tmp_path)
    assert (await invoke(toolset, "pid")).text == str(server.pid)


async def test_closing_waits_for_a_running_call_and_stops_the_server(bank, ledger):
    toolset = MCPToolset(bank)
    pid = int((await invoke(toolset, "pid")).text)
    running = asyncio.create_task(invoke(toolset, "slowly"))
    while not ledger.read_text():
        await asyncio.sleep(0.01)
    await toolset.aclose()
    assert (await running).text == "Finished."
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_a_server_runs_for_as_long_as_one_of_its_tools_is_kept(bank):
    (tool,) = MCPToolset(bank, include=["pid"]).tools
    gc.collect()
    pid = int(asyncio.run(tool.invoke()).text)
    del tool
    gc.collect()
    wait_until_gone(pid)


def test_a_program_that_never_closes_it_exits_quietly_and_leaves_no_server(bank):
    program = (
        "import asyncio, sys, toolspan_mcp\n"
        "toolset = toolspan_mcp.MCPToolset(sys.argv[1:])\n"
        "print(asyncio.run(toolset.tools[0].invoke()).text)\n"
    )
    done = subprocess.run([sys.executable, "-c", program, *bank], capture_output=True, check=True)
    assert done.stderr == b""
    with pytest.raises(ProcessLookupError):
        os.kill(int(done.stdout), 0)


def test_a_server_that_cannot_start_is_a_config_error(tmp_path):
    for command in ([str(tmp_path / "missing")], [sys.executable, "-c", "pass"]):
        with pytest.raises(ConfigError, match="Toolset 'bank' cannot list"):
            MCPToolset(command, id="bank")


def test_an_error_shows_no_secret_of_the_url(free_port):
    url = f"http://user:hunter2@127.0.0.1:{free_port()}/mcp?key=hunter2"
    with pytest.raises(ConfigError) as raised:
        MCPToolset(url)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("server", ["python server.py", []])
def test_what_is_neither_a_url_nor_a_command_is_refused(server):
    with pytest.raises(ConfigError, match="as a list"):
        MCPToolset(server)


def test_a_missing_extra_gives_the_install_command():
    program = "import sys; sys.modules['mcp'] = None; from toolspan_mcp import MCPToolset"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install "toolspan[mcp]"' in done.stderr


def add(ctx: RunContext[list[str]], item: str) -> str:
    ctx.userdata.append(item)
    return " ".join(ctx.userdata)


@pytest.fixture
def orders():
    """A server that keeps an order for each client."""
    return App(Agent(tools=[add]), userdata=list).build("mcp")


async def order(chat, model, item):
    model.add(call("add", item=item), "Added.")
    return (await chat.send("Add it.")).calls[0].text


@pytest.fixture
async def orders_url(orders, free_port):
    port = free_port()
    config = uvicorn.Config(
        orders.streamable_http_app(), port=port, log_config=None, timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(asyncio.to_thread(server.run))
    await eventually(lambda: server.started)
    yield f"http://127.0.0.1:{port}/mcp"
    server.should_exit = True
    await serving


def open_orders(server):
    """Two are always open: the shared session, and one that waits for the next conversation."""
    return sorted(each.session.userdata for each in list(server.conversations.values()))


async def test_a_session_over_http_ends_with_its_conversation(
    orders, orders_url, connect, scripted_model, monkeypatch
):
    monkeypatch.setattr("toolspan_mcp.connections.CHECK_SECONDS", 0.01)
    toolset = connect(orders_url)
    app = App(Agent(tools=[toolset]), model=scripted_model.model)
    async with app.chat("local") as ada:
        assert await order(ada, scripted_model, "tea") == "tea"
        async with app.chat("local") as ben:
            assert await order(ben, scripted_model, "jam") == "jam"
        await eventually(lambda: open_orders(orders) == [[], [], ["tea"]])
        assert await order(ada, scripted_model, "milk") == "tea milk"
    await toolset.aclose()
    await eventually(lambda: not orders.conversations)


async def test_conversations_whose_end_may_go_unseen_share_a_session(
    orders_url, connect, scripted_model
):
    if not installed_plugins().backend("signalwire").installed:
        pytest.skip("signalwire is not installed")
    app = App(Agent(tools=[connect(orders_url)]), model=scripted_model.model)
    async with app.chat("signalwire") as ada, app.chat("signalwire") as ben:
        await order(ada, scripted_model, "tea")
        assert await order(ben, scripted_model, "jam") == "tea jam"


async def test_tools_exported_to_openai_agents_keep_one_session(
    orders, orders_url, connect, scripted_model
):
    agents, openai = pytest.importorskip("agents"), pytest.importorskip("openai")
    scripted_model.add(call("add", item="soup"), call("add", item="naan"), "Added.")
    tools = export_tools(connect(orders_url).tools, "openai-agents")
    async with openai.AsyncOpenAI(base_url=scripted_model.url, api_key="x") as client:
        agent = agents.Agent("a", model=agents.OpenAIChatCompletionsModel("x", client), tools=tools)
        await agents.Runner.run(agent, "Add.", run_config=agents.RunConfig(tracing_disabled=True))
    await eventually(lambda: open_orders(orders) == [[], ["soup", "naan"]])


async def test_tools_exported_to_livekit_leave_no_session_behind(
    orders, orders_url, connect, scripted_model
):
    livekit = pytest.importorskip("livekit.agents")
    openai = pytest.importorskip("livekit.plugins.openai")
    tools = export_tools(connect(orders_url).tools, "livekit")
    async with openai.LLM(model="x", base_url=scripted_model.url, api_key="x") as model:
        for item in ("soup", "naan"):
            scripted_model.add(call("add", item=item), "Added.")
            async with livekit.AgentSession(llm=model) as session:
                await session.start(livekit.Agent(instructions="", tools=tools))
                await session.run(user_input="Add.")
    await eventually(lambda: open_orders(orders) == [[], ["soup", "naan"]])


async def test_a_server_objects_lifespan_runs_once_for_all_conversations(connect, scripted_model):
    events = []

    @asynccontextmanager
    async def lifespan(server):
        events.append("opened")
        yield
        events.append("closed")

    server = MCPServer("shop", lifespan=lifespan)
    server.add_tool(lambda item: item, name="add")
    toolset = connect(server)
    for item in ("tea", "jam"):
        async with App(Agent(tools=[toolset]), model=scripted_model.model).chat("local") as chat:
            assert await order(chat, scripted_model, item) == item
    assert events == ["opened"]
