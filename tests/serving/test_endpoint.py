"""`serve` logs the URL to call, and no secret with it."""

import logging

import pytest

from toolspan import Agent, App, Model
from toolspan.adapter import ServerSettings
from toolspan.adapter.serving import Endpoint
from toolspan.backends.discovery import installed_plugins
from toolspan_relay import toolspan_backends

BACKENDS = {**installed_plugins().backends, **{each.name: each for each in toolspan_backends()}}
SECRET = "s3cret" * 6
URLS = {
    "signalwire": (
        {"basic_auth": f"desk:{SECRET}", "public_url": "https://a.example", "route": "/shop"},
        "https://desk:<password>@a.example/shop",
    ),
    "agno": ({"security_key": SECRET}, "http://127.0.0.1:{port}/agents/shop/runs"),
    "smallest": ({}, "ws://127.0.0.1:{port}/ws"),
    "mcp": ({"transport": "streamable-http"}, "http://127.0.0.1:{port}/mcp"),
    "twilio": (
        {"auth_token": SECRET, "public_url": "https://a.example/shop/"},
        "https://a.example/shop/voice",
    ),
    "elevenlabs": ({}, "ws://127.0.0.1:{port}/ws"),
    "retell": ({"token": SECRET}, "ws://127.0.0.1:{port}/llm/<token>"),
}


@pytest.mark.parametrize("name", URLS)
def test_each_server_logs_its_url_once(name, free_port, caplog, monkeypatch, tmp_path):
    backend = BACKENDS.get(name)
    if not (backend and backend.installed):
        pytest.skip(f"{name} is not installed")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uvicorn.Server.run", lambda server: None)
    caplog.set_level(logging.INFO, "toolspan")
    (settings, url), port = URLS[name], free_port()
    app = App(Agent("Serve.", name="shop"), model=Model("m", "http://127.0.0.1:1/v1"))
    _, adapter, plan = app.prepare(backend, settings | {"port": port})
    adapter.serve(adapter.build(plan))
    assert caplog.messages.count(f"The URL to call is {url.format(port=port)}") == 1
    assert SECRET not in caplog.text


@pytest.mark.parametrize(
    ("endpoint", "host", "url"),
    [
        (Endpoint("/ws", is_websocket=True), "::1", "ws://[::1]:8080/ws"),
        (Endpoint(), "0.0.0.0", "http://<host>:8080/"),
        (Endpoint(public_url="https://u:pass@a.example/x?key=1"), "::", "https://a.example/x/"),
    ],
)
def test_the_url_can_be_called_and_holds_no_credentials(endpoint, host, url):
    assert endpoint.url(ServerSettings(host=host)) == url
