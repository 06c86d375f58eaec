import json
import os
import subprocess
import sys

import pytest

from toolspan.testing import Step, call

ON_LOCAL = ("-b", "local")


def test_init_writes_a_project_whose_tests_pass(toolspan, tmp_path):
    assert toolspan("init", "my shop").returncode == 0
    assert toolspan("simulate", "my shop", *ON_LOCAL).returncode == 0
    command = [sys.executable, "-m", "pytest", "-q", "--toolspan-backend", "local"]
    assert "2 passed" in subprocess.check_output(command, cwd=tmp_path / "my shop", text=True)


def test_init_overwrites_nothing(toolspan, tmp_path):
    (tmp_path / "toolspan.toml").write_text("mine")
    assert toolspan("init").returncode == 2
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


def test_a_new_adapter_passes_its_tests_unchanged(toolspan, shop):
    assert toolspan("new-adapter", "Acme-Voice").returncode == 0
    package, site = shop / "toolspan-acme-voice", shop / "site"
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel"]
    subprocess.run(build, cwd=package, check=True, capture_output=True)
    subprocess.run(
        [sys.executable, "-m", "zipfile", "-e", *package.glob("dist/*"), site], check=True
    )
    assert "acme-voice" in toolspan("backends", PYTHONPATH=str(site)).stdout
    assert toolspan("simulate", "-b", "acme-voice", PYTHONPATH=str(site)).returncode == 0
    tests = [sys.executable, "-m", "pytest", "-q", package]
    report = subprocess.check_output(tests, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert int(report.splitlines()[-1].split()[0]) > 90


def test_backends(toolspan):
    listed = {
        each["name"]: each for each in json.loads(toolspan("backends", "--json").stdout)["backends"]
    }
    assert {"livekit", "signalwire", "agno", "smallest", "local"} <= listed.keys()
    assert listed["local"]["capabilities"]["transfer"] == "absent"
    for name, each in listed.items():
        assert each["installed"] or f"[{name}]" in each["install"]


def test_inspect(toolspan, shop):
    report = json.loads(toolspan("inspect", "--json").stdout)
    assert [tool["name"] for tool in report["agents"][0]["tools"]] == ["add_item", "to_checkout"]
    assert 'agent0 -->|"to_checkout"| agent1' in toolspan("inspect", "--mermaid").stdout
    assert "to_checkout → checkout" in toolspan("inspect", shop / "toolspan.toml").stdout


UNPORTABLE = """
import socket
from dataclasses import dataclass
from toolspan import Agent, App, RunContext
from toolspan.backends import Backend, Capabilities

@dataclass
class State:
    line: socket.socket | None = None
    names: list[str] | None = None

def blind(ctx: RunContext):
    ctx.session.transfer("+15550100")

def careful(ctx: RunContext):
    ctx.wait_for_playout()
    ctx.dependencies.bank.say(ctx.session.id)
    if ctx.session.can("transfer"):
        ctx.session.transfer("+15550100")

bare = Backend("bare", "toolspan_local.adapter:LocalAdapter")
app = App(Agent(tools=[blind, careful]), userdata=State, backends=[bare])
"""


def test_check(toolspan, shop):
    assert toolspan("check", *ON_LOCAL).returncode == 0
    production = toolspan("check", "--production")
    assert (production.returncode, "OPENAI_API_KEY" in production.stdout) == (1, True)
    (shop / "shop.py").write_text(UNPORTABLE)
    result = toolspan("check", "-b", "bare", "--json")
    found = json.loads(result.stdout)["bare"]["findings"]
    assert result.returncode == 1
    assert [(" ".join(each["message"].split()[:4]), each["is_error"]) for each in found] == [
        ("Tool 'blind' uses transfer,", True),
        ("Tool 'careful' uses playout,", False),
        ("userdata.line may hold a", True),
    ]


@pytest.mark.parametrize(
    ("app", "told"),
    [
        ("shopp:app", "Did you mean 'shop'"),
        ("shop:ap", "Did you mean 'app'"),
        ("shop.py:app", "module:name"),
        ("shop", "module:name"),
        ("broken:app", "ZeroDivisionError: division by zero (broken.py, line 1)"),
    ],
)
def test_a_bad_import_string(toolspan, shop, app, told):
    (shop / "broken.py").write_text("1 / 0")
    result = toolspan("inspect", TOOLSPAN_APP=app)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert told in result.stderr


def test_reports_survive_a_noisy_app_and_a_narrow_encoding(toolspan, shop):
    (shop / "shop.py").write_text("print('noise')\n" + (shop / "shop.py").read_text())
    for command in ("check", "inspect"):
        assert json.loads(toolspan(command, "--json", *ON_LOCAL).stdout)
    narrow = toolspan("simulate", "conversations", *ON_LOCAL, PYTHONIOENCODING="ascii")
    assert "1 of 1" in narrow.stdout
    assert toolspan("check", *ON_LOCAL, TOOLSPAN_BACKENDS__LOCAL__TYPO="1").returncode == 2


def test_no_project(toolspan):
    assert "toolspan init" in toolspan("simulate").stderr


def test_chat_shows_events_and_saves_a_file_that_simulate_passes(toolspan, shop, scripted_model):
    source = (shop / "shop.py").read_text()
    (shop / "shop.py").write_text(source.replace("tool\ndef add", "tool(filler='Wait.')\ndef add"))
    scripted_model.add(
        [call("add_item", item="pie"), call("add_item", item="1e3")],
        "[red]One pie.[/red] \x1b[2J",
        call("to_checkout"),
        "no",
    )
    result = toolspan(
        *("chat", "--save", "conversations/saved.yaml"),
        stdin="Crème: #1\n12:30\n",
        TOOLSPAN_MODEL__BASE_URL=scripted_model.url,
    )
    assert result.returncode == 0
    for shown in ('add_item(item="pie") → Added.', "counter → checkout", '{"items": ["pie"]}'):
        assert shown in result.stdout
    assert "[red]One pie.[/red] \\x1b[2J" in result.stdout
    assert (shop / "conversations" / "saved.yaml").stat().st_mode & 0o077 == 0
    replay = toolspan("simulate", "conversations/saved.yaml", "--json", *ON_LOCAL)
    turns = json.loads(replay.stdout)["conversations"][0]["backends"]["local"]["turns"]
    assert replay.returncode == 0
    assert [each["says"] for each in turns] == ["Wait. [red]One pie.[/red] \x1b[2J", "no"]
    assert turns[0]["calls"][1]["arguments"] == {"item": "1e3"}


def test_a_chat_that_went_badly_still_replays(toolspan, shop, scripted_model):
    nothing = ["", ""]
    scripted_model.add(Step(status=401), *nothing, call("invented"), *nothing)
    scripted_model.add(call("add_item", item="pie"), "A")
    variables = {"TOOLSPAN_MODEL__BASE_URL": scripted_model.url}
    assert toolspan("chat", "--save", "a.yaml", stdin="1\n2\n3\n4\n", **variables).returncode == 1
    assert toolspan("simulate", "a.yaml", *ON_LOCAL).returncode == 0


def test_chat_survives_a_model_outage(toolspan, shop, free_port):
    result = toolspan(
        "chat", stdin="a\nb\n", TOOLSPAN_MODEL__BASE_URL=f"http://127.0.0.1:{free_port()}"
    )
    assert (result.returncode, result.stderr.count("ConnectError")) == (1, 2)
