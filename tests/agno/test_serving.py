"""The built agent in AgentOS, and `toolspan serve` as real processes."""

import asyncio
import json
import os
import re
import sys
import threading
import types
from contextlib import suppress

import httpx
import pytest

pytest.importorskip("agno")

import psycopg
from agno.db.in_memory import InMemoryDb
from agno.os import AgentOS
from agno.team import Team
from agno.workflow import Condition, Step, Workflow
from sqlalchemy.event import listen
from starlette.testclient import TestClient
from starlette.websockets import WebSocketDisconnect

from toolspan import Agent, App, ConfigError, Model, RunContext, function_tool
from toolspan.adapter.model import CUT_SHORT
from toolspan.testing import call
from toolspan.testing.conformance.rig import eventually
from toolspan_agno.serving import agent_os

PREFLIGHT = {"Access-Control-Request-Method": "GET"}

PROJECT = """
import asyncio, contextlib, functools, pathlib
from toolspan import Agent, App, RunContext, Task, function_tool

def note(line):
    with open("log", "a") as log:
        print(line, file=log)

async def add(ctx: RunContext, item: str) -> list[str]:
    before = ctx.userdata.get("items", [])
    await asyncio.sleep(0.05)
    ctx.userdata["items"] = [*before, item]
    return ctx.userdata["items"]

@function_tool(requires_confirmation=True)
def pay(item: str) -> str:
    note("paid")
    return "Paid."

async def wait(item: str) -> str:
    note("waiting")
    while not pathlib.Path("go").exists():
        await asyncio.sleep(0.02)
    note("waited")
    return "Waited."

class GetCard(Task[str]):
    instructions = "Get the card."

    @function_tool(requires_confirmation=True)
    def use(self, item: str) -> object:
        return self.complete(item)

def ask(item: str) -> GetCard:
    return GetCard(then=functools.partial(charge, item=item))

async def charge(answer: str | None, item: str) -> str:
    note(f"charging {answer} for {item}")
    return await wait(item)

@contextlib.asynccontextmanager
async def pool():
    yield None
    note("closed")

app = App(Agent("Help.", name="shop", tools=[add, pay, wait]), dependencies=pool)
with_a_task = App(Agent("Help.", name="shop", tools=[ask]))
"""


def obeys(request):
    last = request.messages[-1]
    if last["role"] == "tool":
        return last["content"]
    name, _, item = last["content"].partition(" ")
    return call(name, item=item)


@pytest.fixture
def serve(tmp_path, scripted_model, start_server, free_port):
    scripted_model.otherwise = obeys
    (tmp_path / "shop.py").write_text(PROJECT)
    (tmp_path / "log").touch()
    (tmp_path / "toolspan.toml").write_text(
        'app = "shop:app"\nbackend = "agno"\n'
        f'[model]\nname = "m"\nbase_url = "{scripted_model.url}"'
    )

    def serve(**settings):
        settings["port"] = port = free_port()
        given = {f"TOOLSPAN_BACKENDS__AGNO__{k.upper()}": str(v) for k, v in settings.items()}
        command = [sys.executable, "-m", "toolspan", "serve"]
        process = start_server(command, port, cwd=tmp_path, env=os.environ | given)
        return process, f"http://127.0.0.1:{port}"

    return serve


async def post(url, path="", **form):
    async with httpx.AsyncClient(timeout=90, verify=False) as client:
        form = {"stream": "false", "session_id": "s"} | form
        return (await client.post(f"{url}/agents/shop/runs{path}", data=form)).json()


async def until_logged(folder, line):
    while line not in (folder / "log").read_text():
        await asyncio.sleep(0.02)


async def test_two_servers_on_postgresql(serve, postgres_url, scripted_model, tmp_path):
    (first, one), (_, other) = serve(db=postgres_url), serve(db=postgres_url)
    items = [*"abcde", "\uffff"]
    runs = (post(url, message=f"add {i}") for url, i in zip([one, other] * 3, items, strict=True))
    await asyncio.gather(*runs)
    last = await post(other, message="add z")
    assert sorted(json.loads(last["content"])) == sorted([*items, "z"])
    assert len(scripted_model.last.texts("user")) == 7

    paused = await post(one, message="pay all")
    tools = json.dumps([paused["tools"][0] | {"confirmed": True}])
    path = f"/{paused['run_id']}/continue"
    replies = await asyncio.gather(*(post(url, path, tools=tools) for url in (one, other, other)))
    assert [each["content"] for each in replies] == ["Paid."] * 3
    assert (tmp_path / "log").read_text() == "paid\n"

    stuck = asyncio.create_task(post(one, message="wait", run_id="sent-twice"))
    await until_logged(tmp_path, "waiting")
    first.kill()
    await asyncio.gather(stuck, return_exceptions=True)
    assert "exists" in (await post(other, message="wait", run_id="sent-twice"))["content"]
    assert len(json.loads((await post(other, message="add y"))["content"])) == 8
    assert "cut short" in scripted_model.last.results[-2]


async def test_a_task_outlasts_a_restart_a_pause_and_a_kill(
    serve, build, postgres_url, scripted_model, tmp_path, monkeypatch
):
    config = tmp_path / "toolspan.toml"
    config.write_text(config.read_text().replace("shop:app", "shop:with_a_task"))
    monkeypatch.setitem(sys.modules, "shop", shop := types.ModuleType("shop"))
    exec(PROJECT, vars(shop))
    here = build(shop.with_a_task, db=postgres_url)
    scripted_model.add(call("ask", item="tea"), "Which card?")
    assert (await here.arun("Tea.", session_id="task")).content == "Which card?"
    paused = await here.arun("use visa", session_id="task")
    paused.requirements[0].confirm()

    server, url = serve(db=postgres_url)
    form = {"tools": json.dumps([paused.tools[0].to_dict()]), "session_id": "task"}
    approving = asyncio.create_task(post(url, f"/{paused.run_id}/continue", **form))
    await until_logged(tmp_path, "waiting")
    server.kill()
    await asyncio.gather(approving, return_exceptions=True)

    (tmp_path / "go").touch()
    await here.acontinue_run(paused)
    await here.arun("use visa", session_id="task")
    assert list(scripted_model.last.tools) == ["ask"]
    assert CUT_SHORT in scripted_model.last.results
    assert (tmp_path / "log").read_text() == "charging visa for tea\nwaiting\n"


async def test_a_lost_lock_does_not_undo_another_servers_run(serve, postgres_url, tmp_path):
    (_, one), (_, other) = serve(db=postgres_url), serve(db=postgres_url)
    stuck = asyncio.create_task(post(one, message="wait", session_id="lost"))
    await until_logged(tmp_path, "waiting")
    with psycopg.connect(postgres_url) as db:
        db.execute("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'")
    assert (await post(other, message="add a", session_id="lost"))["content"] == '["a"]'
    (tmp_path / "go").touch()
    assert "not saved" in (await stuck)["content"]
    assert (await post(one, message="add b", session_id="lost"))["content"] == '["a","b"]'


async def test_a_stuck_database_fails_readiness_and_not_health(build, postgres_url, scripted_model):
    scripted_model.add("Hello.", "Again.")
    agent = build([], db=postgres_url)
    await agent.arun("Hi.")
    async with client_of(agent_os(agent)) as client:
        with psycopg.connect(postgres_url) as db:
            db.execute("LOCK TABLE ai.agno_sessions")
            form = {"message": "Hi.", "session_id": "stuck", "stream": "false"}
            run = asyncio.create_task(client.post("/agents/agent/runs", data=form))
            listing = asyncio.create_task(client.get("/sessions"))
            assert [(await client.get(p)).status_code for p in ("/ready", "/health")] == [503, 200]
        assert ((await run).json()["content"], (await listing).status_code) == ("Again.", 200)
        assert (await client.get("/ready")).status_code == 200


@pytest.mark.parametrize("is_ours", [True, False])
async def test_any_agent_os_runs_with_the_database_off_its_loop(
    build, scripted_model, caplog, is_ours
):
    scripted_model.add(call("pay"), "Done.")
    agent = build([function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)])
    app = agent_os(agent) if is_ours else AgentOS(agents=[agent], telemetry=False).get_app()
    threads, form = set(), {"session_id": "s", "stream": "false"}
    listen(agent.db.db_engine, "engine_connect", lambda _: threads.add(threading.get_ident()))
    async with client_of(app) as client:
        run = (await client.post("/agents/agent/runs", data=form | {"message": "Pay."})).json()
        form["tools"] = json.dumps([run["tools"][0] | {"confirmed": True}])
        reply = await client.post(f"/agents/agent/runs/{run['run_id']}/continue", data=form)
    assert reply.json()["content"] == "Done."
    assert threads and threading.get_ident() not in threads
    assert caplog.text.count("any web page can run tools") == (not is_ours)


async def test_an_edit_of_a_session_waits_for_its_run_and_a_fork_is_refused(build, scripted_model):
    scripted_model.add("Hello.")
    agent = build([])
    await agent.arun("Hi.", session_id="s")
    async with client_of(agent_os(agent)) as client:
        async with agent.runtime.lock("s"):
            edit = asyncio.create_task(client.patch("/sessions/s", json={"session_name": "A"}))
            assert (await client.get("/sessions/s")).is_success
            assert not (await asyncio.wait([edit], timeout=0.2))[0]
        assert (await edit).is_success
        assert (await client.post("/agents/agent/sessions/s/fork")).status_code == 400


async def test_workers_on_sqlite_and_redis(serve, redis_url):
    _, url = serve(workers=2, store=redis_url)
    await asyncio.gather(*(post(url, message=f"add {item}") for item in "abcde"))
    assert sorted(json.loads((await post(url, message="add f"))["content"])) == list("abcdef")


async def test_sigterm_drains_a_run_whose_client_has_gone(serve, tmp_path, build, scripted_model):
    process, url = serve()
    request = asyncio.create_task(post(url, message="wait", stream="true"))
    await until_logged(tmp_path, "waiting")
    request.cancel()
    process.terminate()
    with pytest.raises(httpx.TransportError):
        while True:
            await asyncio.to_thread(httpx.get, f"{url}/health")
    (tmp_path / "go").touch()
    await asyncio.to_thread(process.wait)
    assert (tmp_path / "log").read_text().split() == ["waiting", "waited", "closed"]
    scripted_model.add("Yes.")
    await build(App(Agent(name="shop"))).arun("Done?", session_id="s")
    assert scripted_model.last.results == ["Waited."]


async def test_a_hung_tool_does_not_outlast_drain_timeout(serve, tmp_path, build, scripted_model):
    process, url = serve(drain_timeout=0.5)
    async with httpx.AsyncClient(base_url=url, verify=False) as client:
        assert (await client.get("/sessions", headers={"Host": "evil.example"})).status_code == 403
    request = asyncio.create_task(post(url, message="wait"))
    await until_logged(tmp_path, "waiting")
    process.terminate()
    await asyncio.to_thread(process.wait, 30)
    await asyncio.gather(request, return_exceptions=True)
    scripted_model.add("I do not know.")
    await build(App(Agent(name="shop"))).arun("Done?", session_id="s")
    assert "cut short" in scripted_model.last.results[0]


@pytest.mark.parametrize("origin", ["https://evil.example", "https://os.agno.com", "null"])
async def test_a_web_page_cannot_drive_the_app(build, scripted_model, origin):
    app, page = agent_os(build([])), {"Origin": origin}
    async with client_of(app) as client:
        replies = [
            await client.post("/agents/agent/runs", data={"message": "Hi."}, headers=page),
            await client.options("/sessions", headers=page | PREFLIGHT),
            await client.get("/sessions", headers={"Host": "evil.example"}),
        ]
    assert ([each.status_code for each in replies], scripted_model.requests) == ([403] * 3, [])
    sockets = TestClient(app, base_url="http://127.0.0.1")
    with sockets.websocket_connect("ws://127.0.0.1/workflows/ws") as own:
        assert own.receive_json()["event"] == "connected"
    with (
        pytest.raises(WebSocketDisconnect),
        sockets.websocket_connect("ws://127.0.0.1/workflows/ws", headers=page),
    ):
        pass


async def test_an_allowed_page_can_read_the_answers(build):
    page = {"Origin": "https://shop.example"}
    async with client_of(agent_os(build([], allowed_origins=[page["Origin"]]))) as client:
        asked = await client.options("/sessions", headers=page | PREFLIGHT)
        for reply in (asked, await client.get("/sessions", headers=page)):
            assert reply.is_success
            assert reply.headers["Access-Control-Allow-Origin"] == page["Origin"]


async def test_the_app_takes_options_for_agent_os(build, scripted_model):
    scripted_model.add("Hello.", "Noted.")
    agent, other = build([]), build(App(Agent(name="other")), db=InMemoryDb())
    agent.enable_agentic_memory = True
    async with client_of(agent_os(agent, agents=[other], db=agent.db)) as client:
        form = {"message": "Hi.", "stream": "false", "user_id": "ann"}
        runs = [await client.post(f"/agents/{id}/runs", data=form) for id in ("agent", "other")]
    assert [each.json()["content"] for each in runs] == ["Hello.", "Noted."]


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


@pytest.mark.parametrize("is_ours", [True, False])
async def test_requests_cannot_reach_the_state(build, scripted_model, is_ours):
    def keep(ctx: RunContext) -> list:
        ctx.userdata["secret"] = "hunter2"
        ctx.userdata["n"] = ctx.userdata.get("n", 0) + 1
        return [ctx.userdata["n"], ctx.dependencies["db"]]

    agent = build(App(Agent(tools=[keep]), dependencies={"db": "real"}))
    forged = {"toolspan": "{}", "n": 50, "db": "fake"}
    form = dict.fromkeys(("session_state", "dependencies", "metadata"), json.dumps(forged))
    app = agent_os(agent) if is_ours else AgentOS(agents=[agent], telemetry=False).get_app()
    async with client_of(app) as client:
        replies = [await client.get("/agents")]
        assert "keep" in replies[0].text
        for stream in ("true", "false"):
            scripted_model.add(call("keep"), "Done.")
            form |= {"message": "{secret} {db}", "session_id": "s", "stream": stream}
            replies.append(await client.post("/agents/agent/runs", data=form))
            assert "Done." in replies[-1].text
            replies.append(await client.patch("/sessions/s", json={"session_state": forged}))
        # Every route that reads sessions, so that one in a new release of Agno is tried too.
        routes = (await client.get("/openapi.json")).json()["paths"]
        paths = [p.replace("{session_id}", "s") for p in routes if p.startswith("/sessions")]
        assert "/sessions/s/runs" in paths
        replies.append(await client.post("/sessions/search", json={}))
        for kind in ("", "?type=agent", "?type=team", "?type=workflow"):
            replies += [await client.get(path + kind) for path in paths]
            replies.append(await client.patch(f"/sessions/s{kind}", json={"session_name": "A"}))
            replies.append(
                await client.post(f"/sessions/s/rename{kind}", json={"session_name": "B"})
            )
    assert not [str(each.url) for each in replies if "hunter2" in each.text]
    assert not [str(each.url) for each in replies if each.status_code == 500]
    assert scripted_model.last.results == ['[1,"real"]', '[2,"real"]']
    assert scripted_model.last.texts("user") == ["{secret} {db}"] * 2


async def test_the_key_guards_every_route_but_health(build):
    app = agent_os(build([], security_key="key"))
    async with client_of(app) as client:
        unguarded = {
            path
            for path, methods in app.openapi()["paths"].items()
            for method in methods
            if (await client.request(method, re.sub(r"{\w+}", "x", path))).status_code != 401
        }
        assert unguarded <= {"/", "/health", "/info"}
        assert (await client.get("/health")).status_code == 200
        assert (await client.get("/ready")).status_code == 200
        assert (await client.get("/agents", headers={"Authorization": "Bearer key"})).is_success


@pytest.mark.parametrize("down", ["db", "store"])
async def test_nothing_runs_while_storage_is_down(build, scripted_model, free_port, down):
    if down == "store":
        pytest.importorskip("redis")
    scheme = {"db": "postgresql", "store": "redis"}[down]
    agent = build([], **{down: f"{scheme}://ann:hunter2@127.0.0.1:{free_port()}/0"})
    run = await agent.arun("Hi.")
    assert (run.status, scripted_model.requests) == ("ERROR", [])
    assert "hunter2" not in run.content
    async with client_of(agent_os(agent)) as client:
        assert (await client.get("/ready")).status_code == 503


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"host": "0.0.0.0"}, "security_key"),
        ({"workers": 2}, "shared store"),
        ({"db": "mysql://ann:hunter2@127.0.0.1/x"}, "postgresql://"),
        ({"db": "postgresql://ann:hunter2@127.0.0.1:port/x"}, "postgresql://"),
    ],
)
def test_start_up_refusals(settings, advice, monkeypatch):
    monkeypatch.setattr(
        "toolspan_agno.adapter.serve_asgi", lambda *given: pytest.fail("It served.")
    )
    _, adapter, plan = App(Agent(), model="m").prepare("agno", settings)
    with pytest.raises(ConfigError, match=advice) as refusal:
        adapter.serve(adapter.build(plan))
    assert "hunter2" not in str(refusal.value)
    assert [each.message for each in adapter.check(plan, production=True)] == [str(refusal.value)]


def test_workers_cannot_share_memory(build):
    with pytest.raises(ConfigError, match="InMemoryDb"):
        build([], workers=2, db=InMemoryDb())


async def test_the_models_connection_opens_with_the_server(paced_endpoint):
    app = agent_os(
        App(Agent()).build("agno", model=Model("a", paced_endpoint.url), db=InMemoryDb())
    )
    async with app.router.lifespan_context(app):
        await eventually(lambda: paced_endpoint.connections)
    assert paced_endpoint.bodies == []


async def test_no_agent_os_serves_an_agent_without_its_key(build, monkeypatch):
    agent = build([], security_key="key")
    team = Team([build([], security_key="key")], model=agent.model, telemetry=False)
    agent_os(agent, agents=[build([], id="other", security_key="key")])
    for served in ({"agents": [agent]}, {"teams": [team]}):
        with pytest.raises(ConfigError, match="would not apply the agent's security_key"):
            AgentOS(**served, telemetry=False)
    with pytest.raises(ConfigError, match="security_key"):
        agent_os(build([], id="open"), agents=[agent])
    monkeypatch.setenv("OS_SECURITY_KEY", "key")
    async with client_of(AgentOS(agents=[agent], telemetry=False).get_app()) as client:
        assert (await client.get("/agents")).status_code == 401


def test_a_second_agent_os_is_checked_too(build):
    agent = build([], security_key="key")
    workflow = Workflow(id="w", steps=[Step("s", agent=agent)], telemetry=False)
    agent_os(agent, workflows=[workflow])
    with pytest.raises(ConfigError, match="would not apply the agent's security_key"):
        AgentOS(workflows=[workflow], telemetry=False)


@pytest.mark.parametrize("stream", ["false", "true"])
@pytest.mark.parametrize("place", ["bare", "else_steps"])
async def test_a_workflows_agent_runs_only_behind_its_key(build, scripted_model, place, stream):
    agent = step = build([], security_key="key")
    if place == "else_steps":
        step = Condition(evaluator=False, steps=[], else_steps=[Step("s", agent=agent)])
    served = {"workflows": [Workflow(id="w", steps=[step], telemetry=False)], "telemetry": False}
    path, data = "/workflows/w/runs", {"message": "Hi.", "stream": stream}
    scripted_model.add("Hello.")
    async with client_of(AgentOS(**served).get_app()) as client:
        with suppress(ConfigError):
            await client.post(path, data=data)
    assert scripted_model.requests == []
    async with client_of(agent_os(agent, **served)) as client:
        assert (await client.post(path, data=data)).status_code == 401
        await client.post(path, data=data, headers={"Authorization": "Bearer key"})
    assert len(scripted_model.requests) == 1
