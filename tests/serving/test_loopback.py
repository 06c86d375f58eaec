"""Which requests reach a server on loopback. The clients here open no socket."""

import httpx
import pytest
from pydantic import ValidationError

from toolspan.adapter import ServerSettings
from toolspan.adapter.serving import LoopbackGuard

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


@pytest.mark.parametrize("url", ["http://127.0.0.1/ready", "http://testserver/run"])
async def test_probes_and_other_addresses_are_left_alone(url):
    assert (await ask({"Host": "pod.example", "Origin": UI}, url)).status_code == 200


@pytest.mark.parametrize("origin", ["ui.example", "*", "https://*.example", f"{UI}/chat"])
def test_an_origin_that_could_never_match_is_an_error(origin):
    with pytest.raises(ValidationError, match="no path or wildcard"):
        ServerSettings(allowed_origins=[origin])
