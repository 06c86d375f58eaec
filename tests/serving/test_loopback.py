"""Which requests reach a server. The clients here open no socket."""

import asyncio

import httpx
import pytest
from pydantic import ValidationError

from toolspan import Agent, App, Model
from toolspan.adapter import ServerSettings
from toolspan.adapter.serving import BearerGuard, LoopbackGuard
from toolspan.backends.discovery import installed_plugins

UI = "https://ui.example"


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


async def ask(headers, url="http://127.0.0.1:8080/run", authenticated=False, **settings):
    guard = LoopbackGuard(app, ServerSettings(**settings), authenticated)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(guard)) as client:
        return await client.get(url, headers=headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://["},
        {"Origin": "http://localhost.other.example"},
        {"Origin": "http://ui.example"},
        {"Host": "other.example:8080"},
        {"Host": "other.example:8080", "Origin": "http://other.example:8080"},
        {"Host": "127.0.0.1.other.example"},
    ],
)
async def test_another_site_is_refused_and_told_the_setting(headers):
    response = await ask(headers, allowed_origins=[UI])
    assert (response.status_code, "allowed_origins" in response.text) == (403, True)


@pytest.mark.parametrize(
    "headers",
    [{}, {"Host": "[::1]:8080"}, {"Origin": "http://localhost:3000"}, {"Origin": UI}],
)
async def test_this_machine_and_allowed_sites_get_in(headers):
    assert (
        await ask(headers, allowed_origins="http://a.b, https://UI.example/")
    ).status_code == 200


@pytest.mark.parametrize("setting", ["authenticated", "hosting_authenticates"])
async def test_a_tunnel_may_stand_before_an_authenticated_server(setting):
    tunnel, given = {"Host": "tunnel.example"}, {setting: True}
    assert (await ask(tunnel, **given)).status_code == 200
    assert (await ask(tunnel | {"Origin": "https://tunnel.example"}, **given)).status_code == 200
    assert (await ask(tunnel | {"Origin": UI}, **given)).status_code == 403


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1/ready", "http://192.0.2.1/health", "http://testserver/run"]
)
async def test_probes_and_test_clients_are_left_alone(url):
    host = "testserver" if "testserver" in url else "pod.example"
    assert (await ask({"Host": host, "Origin": UI}, url)).status_code == 200


@pytest.mark.parametrize("address", ["192.0.2.1", "[2001:db8::1]", "[::ffff:192.0.2.1]"])
async def test_a_public_address_needs_authentication(address):
    url, headers = f"http://{address}/run", {"Host": "localhost"}
    response = await ask(headers, url)
    assert (response.status_code, "hosting_authenticates" in response.text) == (403, True)
    for setting in ("authenticated", "hosting_authenticates"):
        assert (await ask(headers | {"Origin": UI}, url, **{setting: True})).status_code == 200


@pytest.mark.parametrize("server", [None, ("/run/agent.sock", None)])
@pytest.mark.parametrize(("host", "status"), [(b"localhost", 200), (b"agent.example", 403)])
async def test_a_unix_socket_counts_as_loopback(server, host, status):
    sent = asyncio.Queue()
    scope = {"type": "http", "path": "/run", "server": server, "headers": [(b"host", host)]}
    await LoopbackGuard(app, ServerSettings(), authenticated=False)(scope, None, sent.put)
    assert sent.get_nowait()["status"] == status


@pytest.mark.parametrize("backend", ["mcp", "agno", "smallest", "twilio", "retell", "elevenlabs"])
async def test_no_built_app_answers_on_a_public_address(backend, monkeypatch, tmp_path):
    if not installed_plugins().backend(backend).installed:
        pytest.skip(f"{backend} is not installed")
    for name in ("TWILIO_AUTH_TOKEN", "ELEVENLABS_API_KEY", "OS_SECURITY_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    built = App(Agent(), model=Model("m", base_url="http://127.0.0.1:9/v1")).build(backend)
    if backend == "mcp":
        built = built.streamable_http_app()
    elif backend == "smallest":
        built = built.app
    elif backend == "agno":
        from toolspan_agno.serving import agent_os

        built = agent_os(built)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(built)) as client:
        response = await client.get("http://192.0.2.1/agents")
    assert (response.status_code, "public address" in response.text) == (403, True)


async def test_a_mounted_app_wants_its_token_except_for_probes():
    transport = httpx.ASGITransport(BearerGuard(app, "right"), root_path="/tools")
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost/tools") as client:
        assert (await client.get("/health")).status_code == 200
        assert (await client.post("/health")).headers["www-authenticate"] == "Bearer"
        for token, status in {"right": 200, "wrong": 401}.items():
            response = await client.get("/run", headers={"Authorization": f"Bearer {token}"})
            assert response.status_code == status


@pytest.mark.parametrize("origin", ["ui.example", "*", "https://*.example", f"{UI}/chat"])
def test_an_origin_that_could_never_match_is_an_error(origin):
    with pytest.raises(ValidationError, match="no path or wildcard"):
        ServerSettings(allowed_origins=[origin])


async def test_a_public_name_in_place_of_the_address_needs_authentication():
    url = "https://agent.example/run"  # As a serverless host gives it, from the `Host` header.
    assert (await ask({}, url)).status_code == 403
    assert (await ask({}, url, hosting_authenticates=True)).status_code == 200
