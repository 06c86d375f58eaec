"""The rules for native claims, export, import and serving can fail, and honest adapters pass."""

import re

import pytest

pytest.importorskip("uvicorn")

# A small platform, and an adapter for it whose `faults` each break one rule.
ACME = """
import uvicorn

from toolspan import Tool
from toolspan.adapter import *
from toolspan.adapter.serving import refuse
from toolspan.backends import Backend, hookimpl
from toolspan_local import CAPABILITIES
from toolspan_local.adapter import LocalAdapter


class AcmeTool:
    def __init__(self, function):
        self.function = function


class AcmeSettings(ServerSettings, ModelSettings):
    fault: str = ""


async def site(scope, receive, send):
    if scope["type"] == "http":
        await refuse(scope, send, 404, "No page.")


class Acme(LocalAdapter):
    Settings = AcmeSettings

    def build(self, plan):
        if self.settings.fault != "open":
            self.settings.require_authentication(None, "token")
        return plan

    def export(self, tools):
        (tool,), fault, state = tools, self.settings.fault, {}
        if fault == "raises":
            raise NotImplementedError

        async def run(call):
            session = LiveSession(Caller("1"), Host(), {} if fault == "stateless" else state)
            outcome = await call_exported(tool, call, session)
            return "division by zero" if fault == "leaks" and outcome.error_id else outcome.text

        return openai_tool(tool, "canonical"), run

    def serve(self, built):
        if self.settings.fault == "raises":
            raise NotImplementedError
        if self.settings.fault == "unguarded":
            return uvicorn.run(site, port=self.settings.port)
        serve_asgi(site, self.settings, None)


class Unserved(LocalAdapter):
    Settings = AcmeSettings


class Worker(LocalAdapter):
    def serve(self, built):
        pass


@hookimpl
def toolspan_backends():
    return [Backend("acme", Acme, CAPABILITIES)]


@hookimpl
def toolspan_import_tools(source):
    if fault == "greedy" and callable(source):
        return [Tool(source)]
    if isinstance(source, AcmeTool) and fault != "blind":
        return [Tool(source.function, description="" if fault == "lossy" else None)]


fault = ""
"""

SUITES = """
import acme, pytest
from toolspan.adapter import FunctionCall
from toolspan.adapter.model import ModelClient, assistant_message, tool_message
from toolspan.backends import Backend, Capabilities
from toolspan.testing.conformance import ConformanceSuite
from toolspan_local import CAPABILITIES
from toolspan_local.adapter import LocalAdapter

NATIVE = Capabilities(*["native"] * len(CAPABILITIES))


class Bare(ConformanceSuite):
    backend = "acme"


class Suite(Bare):
    @pytest.fixture(autouse=True)
    def import_fault(self, monkeypatch):
        monkeypatch.setattr(acme, "fault", self.settings.get("fault"))

    def native_tool(self, function):
        return acme.AcmeTool(function)

    async def run_exported(self, exported, model):
        shown, run = exported
        messages, client = [{"role": "user", "content": "Go."}], ModelClient()
        while True:
            *_, made = [each async for each in client.stream(model, messages, [shown])]
            if not isinstance(made, FunctionCall):
                return
            messages += [assistant_message("", [made]), tool_message(made.id, await run(made))]


def suite(base=Suite, fault=None, **card):
    members = {"settings": {"fault": fault}} if fault else {}
    if card:
        card = {"adapter": LocalAdapter, "capabilities": CAPABILITIES} | card
        members = {"backend": Backend("other", **card), "serve_settings": lambda *_: {}}
        if card["adapter"] is acme.Unserved:
            del members["serve_settings"]
    return type("Suite", (base,), members)

"""

# How the suite is made, the rule, and what its failure says. None means that it passes.
CASES = [
    ("capabilities=NATIVE", "the_sdk_is_used", "can only be emulated"),
    ("sdk=['uvicorn']", "the_sdk_is_used", "No code of uvicorn ran"),
    ("sdk=['httpx']", "the_sdk_is_used", None),
    ("capabilities=NATIVE, sdk=['httpx']", "native_is_not_emulated", "agent_model, batches, end"),
    ("capabilities=CAPABILITIES._replace(say='native')", "native_is_not_emulated", ": say"),
    ("", "exported_tool_runs", None),
    ("", "exported_tool_fails_safely", None),
    ("Bare", "exported_tool_runs", "must define run_exported"),
    ("fault='raises'", "exported_tool_runs", "NotImplementedError"),
    ("fault='stateless'", "exported_tool_runs", '"runs":2'),
    ("fault='leaks'", "exported_tool_fails_safely", "division by zero"),
    ("", "imported_tool_runs", None),
    ("", "import_takes_only_its_own", None),
    ("", "native_decorator_on_a_method", None),
    ("Bare", "imported_tool_runs", "must define native_tool"),
    ("fault='lossy'", "imported_tool_runs", "Split the bill"),
    ("fault='blind'", "imported_tool_runs", "does not know"),
    ("fault='greedy'", "import_takes_only_its_own", "The plugin claims"),
    ("fault='blind'", "native_decorator_on_a_method", "DID NOT RAISE"),
    ("", "serve", None),
    ("", "a_public_server_needs_authentication", None),
    ("fault='raises'", "serve", "serve ended by itself"),
    ("fault='unguarded'", "serve", "LoopbackGuard"),
    ("adapter=acme.Unserved", "serve", "serve ended by itself"),
    ("adapter=acme.Worker", "serve", "with status 0"),
    ("fault='open'", "a_public_server_needs_authentication", "require_authentication"),
]


def test_each_rule_catches_its_fault(pytester, monkeypatch):
    """All the cases share one run of pytest, which takes longer to start than they do to run."""
    monkeypatch.setenv("COLUMNS", "400")
    suites = "\n".join(f"Test{n} = suite({case[0]})" for n, case in enumerate(CASES))
    pytester.makepyfile(acme=ACME, test_acme=SUITES + suites)
    info = pytester.mkdir("acme-1.dist-info")
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[toolspan]\nacme = acme\n")
    rules = [f"test_acme.py::Test{n}::test_{case[1]}" for n, case in enumerate(CASES)]
    report = pytester.runpytest_subprocess("-rA", "--tb=line", *rules).stdout.str()
    for rule, (*_, told) in zip(rules, CASES, strict=True):
        expected = f"FAILED {rule} - .*{told}" if told else f"PASSED {rule}$"
        assert re.search(f"^{expected}", report, re.MULTILINE), expected
