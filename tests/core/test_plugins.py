import importlib.metadata
import subprocess
import sys

import pytest

from toolspan import Agent, App, ConfigError
from toolspan.backends import Backend
from toolspan.backends.discovery import Plugins
from toolspan_local import CAPABILITIES
from toolspan_local.adapter import LocalAdapter

HEAD = "from toolspan.backends import Backend, Capabilities, hookimpl\n"
OFFERS = HEAD + "@hookimpl\ndef toolspan_backends():\n    return [Backend({!r}, 'x:y')]"
TARGETS = OFFERS.replace("toolspan_backends", "toolspan_export_targets")


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("import no_such_sdk", "no_such_sdk"),
        ("raise SystemExit(3)", "SystemExit"),
        (HEAD + "@hookimpl\ndef toolspan_backend(): ...", "Did you mean 'toolspan_backends'"),
        ("def toolspan_backends(): ...", "@hookimpl"),
        (HEAD + "@hookimpl\ndef toolspan_backends(): return 1 / 0", "ZeroDivisionError"),
        (HEAD + "@hookimpl\ndef toolspan_import_tools(sauce): ...", "sauce"),
        (OFFERS.format("a").replace("'x:y'", "'x:y', sdk='one'"), "sdk=['one']"),
        (OFFERS.format("a").replace("'x:y'", "'x:y', Capabilities('emulate')"), "'emulated'"),
        (TARGETS.format("livewire"), "'livewire' belongs to toolspan"),
        (OFFERS.format("Local"), "'local' belongs to toolspan"),
    ],
)
def test_a_broken_plugin_is_reported_and_spoils_no_other(pytester, source, told):
    for name, text in [("a_broken", source), ("working", OFFERS.format("working"))]:
        pytester.makepyfile(**{name: text})
        info = pytester.mkdir(f"{name}-1.dist-info")
        (info / "METADATA").write_text(f"Name: {name}-dist\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[toolspan]\n{name} = {name}\n")
    pytester.syspathinsert()
    plugins = Plugins(importlib.metadata.entry_points(group="toolspan"))
    (problem,) = plugins.problems
    assert "a_broken-dist" in problem
    assert told in problem
    assert "working" in plugins.backends
    assert plugins.backend("local").load() is LocalAdapter
    assert plugins.import_tools(object()) is None


def test_an_export_target_is_no_backend(pytester):
    pytester.makepyfile(target=TARGETS.format("mine"))
    pytester.syspathinsert()
    plugins = Plugins([importlib.metadata.EntryPoint("mine", "target", "toolspan")])
    assert plugins.export_target("Mine").name == "mine"
    assert not plugins.backends and not plugins.ready()
    with pytest.raises(ConfigError, match="export_tools"):
        plugins.backend("mine")


def test_an_sdk_alone_does_not_install_a_backend_that_needs_more():
    backend = Backend("mine", LocalAdapter, sdk=["pytest"], requires=["pluggy"])
    assert backend.installed
    backend = backend._replace(requires=["pluggy", "no-such-server"])
    assert not backend.installed
    assert backend.install_command == "pip install pytest pluggy no-such-server"


async def test_an_adapter_registered_in_code(scripted_model, monkeypatch):
    monkeypatch.setenv("TOOLSPAN_BACKEND", "mine")
    app = App(Agent(), backends=[Backend("mine", LocalAdapter, CAPABILITIES)])
    scripted_model.add("Hello.")
    async with app.chat(model=scripted_model.model) as chat:
        assert (await chat.send("Hi.")).text == "Hello."
    assert app.prepare().backend.name == "mine"


PLATFORMS = "livekit signalwire signalwire_agents agno smallestai pipecat agents mcp openai redis"
PLATFORMS += " langchain langchain_core langgraph pydantic_ai"


@pytest.mark.parametrize(
    ("code", "also_absent"),
    [
        ("import toolspan.testing.plugin", "pydantic toolspan.context"),
        ("from toolspan.cli.backends import run; run(False)", "pydantic"),
        ("import toolspan; toolspan.function_tool(id).name", "httpx pluggy pydantic_settings"),
        ("from toolspan import *; App(Agent(tools=[len])).build('local', model='a')", "typer"),
    ],
)
def test_imports_are_lazy(code, also_absent):
    listing = f"{code}\nimport sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).splitlines()[-1]
    assert not set(loaded.split()) & {*f"{PLATFORMS} {also_absent}".split()}
