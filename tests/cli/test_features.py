"""Tasks, background tools and the rest, as the commands show them."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from toolspan import Agent, App, ConfigError, Idle, RunContext, Task, ToolResult, function_tool
from toolspan.backends import Capabilities
from toolspan.cli.check.features import absent_features
from toolspan.cli.recorder import Recorder
from toolspan.cli.scenario import read_scenario
from toolspan.testing import call

TAKEAWAY = Path(__file__).parents[2] / "examples" / "takeaway"


class GetCode(Task[int]):
    history_limit = 0


def ask() -> GetCode:
    return GetCode(then=put_through)


def put_through(ctx: RunContext, answer) -> ToolResult:
    ctx.session.transfer("+15550199", briefing="Hello.")
    return ToolResult(native=object())


@function_tool(background=True)
def slow() -> str:
    return "Ready."


def test_check_names_what_a_backend_lacks():
    app = App(Agent(tools=[ask, slow]), idle=Idle(), on_end=lambda ctx: ctx.session.summarize(str))
    found = dict(absent_features(app.prepare().plan, Capabilities(transfer="native")))
    for words, is_error in [
        ("Function 'put_through' uses warm_transfer", True),
        ("Function 'put_through' returns a native action", False),
        ("Background tool 'slow'", False),
        ("Agent 'get_code' uses history_limit", False),
        ("The app uses idle", False),
        ("on_end uses summarize, which needs [model]", True),
    ]:
        assert [error for message, error in found.items() if words in message] == [is_error]


def test_only_a_transfers_own_briefing_is_a_warm_transfer():
    def note(ctx: RunContext):
        ctx.session.transfer(str(SimpleNamespace(briefing="Hello.", media=1, native=2)))

    plan = App(Agent(tools=[note])).prepare().plan
    assert list(absent_features(plan, Capabilities(transfer="native"))) == []


def test_inspect_shows_tasks_and_what_follows_them(toolspan):
    shown = json.loads(toolspan("inspect", TAKEAWAY, "--json").stdout)
    agents = {each["name"]: each for each in shown["agents"]}
    assert agents["get_address"]["notes"] == ["a task", "sees 4 earlier messages"]
    assert ["runs in the background", "read-only"] in agents["counter"]["tool_notes"]
    assert [e["to"] for e in shown["handoffs"] if e["tool"] == "deliver"] == [
        "get_address",
        "checkout",
    ]
    assert shown["app"]["idle"]["after"] == 8


async def test_a_report_is_recorded_as_a_silence(scripted_model, tmp_path):
    recorder = Recorder(None)
    recorder.declared = {"slow"}
    scripted_model.add(call("slow"), "Wait.", "It is ready.")
    app = App(Agent(tools=[slow]), model=scripted_model.model)
    async with app.chat("local", on_event=recorder.observe) as chat:
        await chat.send("Go.")
        recorder.close_turn("Go.", chat.agent)
        await chat.wait()
        recorder.close_silence()
    recorder.save(tmp_path / "saved.yaml")
    silence = read_scenario(tmp_path / "saved.yaml").turns[1]
    assert (silence.caller, [(e.text, e.calls) for e in silence.steps]) == (
        None,
        [("It is ready.", ())],
    )


@pytest.mark.parametrize(
    ("turn", "fault"),
    [
        ("{caller: Hi., wait: true}", "not both"),
        ("{wait: false}", "`caller:` is missing"),
        ("{caller: Hi., expect: {events: {a: 1, b: 2}}}", "an event is `name: data`"),
    ],
)
def test_a_wrong_turn_is_explained(tmp_path, turn, fault):
    (tmp_path / "wrong.yaml").write_text(f"turns:\n  - {turn}")
    with pytest.raises(ConfigError, match=f"line 2: .*{fault}"):
        read_scenario(tmp_path / "wrong.yaml")
