"""`toolspan eval`, with a scripted server in the real model's place."""

import asyncio
import json
import uuid
from datetime import time
from html.parser import HTMLParser
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from toolspan import Agent, App, Choices, ConfigError, Model, RunContext, ToolError, function_tool
from toolspan.backends.discovery import installed_plugins
from toolspan.cli.evaluation.records import RunRecord, TurnRecord
from toolspan.cli.evaluation.run import model_under_test, play_once
from toolspan.cli.evaluation.scores import rate_of, score
from toolspan.cli.scenario import read_scenario
from toolspan.testing import Step, call


class Guest(BaseModel):
    name: str
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)


@function_tool
def add(ctx: RunContext, item: str, count: int = 1, note: str | None = None) -> str:
    """Add a dish."""
    if item == "eel":
        raise ToolError("There is no eel.")
    ctx.userdata.setdefault("items", []).append(item)
    return f"Added {item}."


@function_tool
def book(at: Annotated[time, Choices(lambda ctx: ["09:00"])], guest: Guest | None = None) -> str:
    """Book a table."""
    return "Booked."


@function_tool(read_only=True)
def total(ctx: RunContext) -> int:
    """Count the dishes."""
    return len(ctx.userdata.get("items", []))


@function_tool(read_only=True, timeout=0.01)
async def slow():
    """Look something up."""
    await asyncio.sleep(0.05)


LOCAL = installed_plugins().backend("local")
PIE, SOUP = call("add", item="pie"), call("add", item="soup")
ADD_PIE, ADD_SOUP = "{call: add, with: {item: pie}}", "{call: add, with: {item: soup}}"
DOWN = Step("Too busy.", status=503, retry_after=3600)


@pytest.fixture
def play(tmp_path, scripted_model):
    async def play(script, expect, *replies, ignored=(), more="", **hooks):
        file = tmp_path / "talk.yaml"
        file.write_text(
            f"turns:\n- caller: Hi\n  model: [{script}]\n  expect: {{{expect}}}\n{more}"
        )
        scripted_model.add(*replies)
        scripted_model.otherwise = "Anything ELSE?"
        app = App(Agent("Serve.", tools=[add, book, total, slow]), **hooks)
        return await play_once(read_scenario(file), app, LOCAL, scripted_model.model, ignored)

    return play


ALLOWED = {
    "other words": (f"{ADD_PIE}, One pie.", "says: anything else", PIE),
    "a batch": (f"{ADD_PIE}, {ADD_SOUP}", "results: [pie, soup]", [PIE, SOUP]),
    "a batch in another order": (
        f"{{calls: [{ADD_PIE}, {ADD_SOUP}]}}",
        "results: [pie, soup], userdata: {items: [pie, soup]}",
        SOUP,
        PIE,
    ),
    "a spare read": (ADD_PIE, "results: pie", call("total"), PIE),
    "a read before and after": (
        f"{ADD_PIE}, {{call: total}}",
        "results: [pie, 1]",
        *(call("total"), PIE, call("total")),
    ),
    "defaults spelt out": (ADD_PIE, "", call("add", item="pie", count="1", note=None)),
    "another spelling": ("{call: book, with: {at: '09:00'}}", "", call("book", at="09:00:00")),
    "a generated id": (
        "{call: book, with: {at: '09:00', guest: {name: Al}}}",
        "",
        call("book", at="09:00", guest={"name": "Al"}),
    ),
    "slips that it mends": (ADD_PIE, "", call("add", "{oops"), call("functions.ad"), PIE),
    "no scripted slip": (
        f"{{call: add, with: {{dish: pie}}}}, {ADD_PIE}",
        "errors: add, results: [did not run, pie]",
        PIE,
    ),
    "only the choices on offer": (
        "{call: book, with: {at: '10:00'}}",
        "results: must be one of",
        "Ten is taken.",
    ),
    "an expected error": ("{call: add, with: {item: eel}}", "errors: add", call("add", item="eel")),
}


@pytest.mark.parametrize("case", ALLOWED)
async def test_a_model_is_free_to_use(case, play):
    run = await play(*ALLOWED[case])
    assert [(turn.status, turn.reason) for turn in run.turns] == [("passed", "")] * 2


WRONG = {
    'did not call add(item="pie")': (ADD_PIE, "", "I have added it."),
    'called add(item="pie") again': (ADD_PIE, "", PIE, PIE),
    'called add(item="pie"), which this turn does not script': ("Hello.", "", PIE, DOWN),
    'called add(item="pie", count=2), but expected add(item="pie")': (
        *(ADD_PIE, ""),
        call("add", item="pie", count=2),
    ),
    'called add(dish="pie"), but expected add(item="pie")': (ADD_PIE, "", call("add", dish="pie")),
    'called add(item="soup") before add(item="pie")': (f"{ADD_PIE}, {ADD_SOUP}", "", [SOUP, PIE]),
    'expected results ["pie", "1"], but got ["Added pie.", "0"]': (
        *(f"{ADD_PIE}, {{call: total}}", "results: [pie, 1]"),
        *(call("total"), PIE),
    ),
    'expected says "6", but got "that is 16."': ("Six.", "says: 6", "That is 16."),
    'did not call add(itme="pie")': ("{call: add, with: {itme: pie}}", "results: Added", "No."),
    'expected results ["Added"], but got []': ("Done.", "results: Added", "Done."),
    "add gave an error": ("{call: add, with: {item: eel}}", "", call("add", item="eel")),
    "slow gave an error": ("Hello.", "", call("slow")),
    "add `errors: [slow]`": ("{call: slow}", "", call("slow")),
    "HTTP 422": ("Hello.", "", Step(status=422)),
    "its reply was empty": ("Hello.", "", *[""] * 5),
}


@pytest.mark.parametrize("reason", WRONG)
async def test_a_run_stops_at_the_first_thing_that_is_wrong(reason, play, scripted_model):
    run = await play(*WRONG[reason], more="- caller: Charge my card.")
    assert [turn.status for turn in run.turns] == ["passed", "failed"]
    assert reason in run.turns[1].reason
    assert "Charge my card." not in scripted_model.last.texts("user")


async def test_a_wrong_name_is_harmless_on_every_backend(
    toolspan_backend, scripted_model, tmp_path
):
    (tmp_path / "a.yaml").write_text(f"turns: {{caller: Hi., model: [{ADD_PIE}, Done.]}}")
    scripted_model.add(call("ad"), PIE, "Done.")
    scenario, app = read_scenario(tmp_path / "a.yaml"), App(Agent(tools=[add]))
    backend = installed_plugins().backend(toolspan_backend)
    assert (await play_once(scenario, app, backend, scripted_model.model)).turns[-1].reason == ""


async def test_an_ignored_argument_may_hold_anything(play):
    sent = call("add", item="pie", note="They want it hot")
    script = "{call: add, with: {item: pie, note: hot}}"
    assert (await play(script, "", sent, ignored=["add.note"])).status == "passed"
    assert (await play(script, "", sent)).status == "failed"


async def test_an_outage_is_not_a_wrong_answer(play):
    run = await play(f"{ADD_PIE}, {ADD_SOUP}", "", PIE, DOWN)
    assert run.status == "outage"
    assert "Too busy." in run.turns[-1].reason


async def test_an_unknown_model_is_a_mistake_in_the_command(play):
    with pytest.raises(ConfigError, match="HTTP 404"):
        await play("Hello.", "", Step(status=404))


@pytest.mark.toolspan_needs("end")
async def test_an_outage_during_the_goodbye_is_an_outage(
    scripted_model, tmp_path, toolspan_backend
):
    def bye(ctx: RunContext):
        ctx.session.end()
        return "Say goodbye."

    (tmp_path / "a.yaml").write_text("turns: {caller: Bye., model: [{call: bye}, Bye.]}")
    scripted_model.add(call("bye"), DOWN)
    scenario, app = read_scenario(tmp_path / "a.yaml"), App(Agent(tools=[bye]))
    backend = installed_plugins().backend(toolspan_backend)
    assert (await play_once(scenario, app, backend, scripted_model.model)).status == "outage"


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_hook_that_raises_fails_the_run(hook, play):
    run = await play("Hello.", "", **{hook: lambda ctx: 1 / 0})
    assert run.status == "failed"
    assert "ZeroDivisionError" in run.turns[-1].reason


def test_another_model_keeps_the_apps_endpoint_and_loses_its_fallback():
    app = App(Agent("Serve."), model=Model("a", "http://127.0.0.1:1/v1", fallback="spare"))
    assert model_under_test(app, LOCAL, "b") == Model("b", "http://127.0.0.1:1/v1")


def test_the_interval_is_wilsons():
    assert rate_of(["passed"] * 8 + ["failed"] * 2 + ["outage"]).interval == (0.4902, 0.9433)
    assert str(rate_of(["passed"] * 5)) == "5/5 100% (57%-100%)"


@pytest.mark.parametrize(
    ("passed", "failed", "outages", "verdict"),
    [
        (8, 2, 0, "passed"),
        (7, 3, 0, "failed"),
        (8, 0, 2, "passed"),
        (5, 0, 5, "inconclusive"),
        (4, 0, 6, "inconclusive"),
        (6, 2, 2, "inconclusive"),
        (0, 3, 7, "failed"),
    ],
)
def test_outages_alone_never_fail_a_file(passed, failed, outages, verdict, shop):
    statuses = ["passed"] * passed + ["failed"] * failed + ["outage"] * outages
    runs = [RunRecord([TurnRecord(each)]) for each in statuses]
    scenario = read_scenario(shop / "conversations" / "order.yaml")
    assert score(scenario, "order.yaml", "m", runs, 0.8).verdict == verdict


HOSTILE = "</div><script>alert(1)</script><img src=x> [red]\x1b[2J"
COUNTS_ITS_RUNS = """
import sys
assert not hasattr(sys, "shop_was_here"), "Two runs shared a process."
sys.shop_was_here = True
print("Loading.")
"""


def shop_model(request):
    if request.body["model"] == "down":
        return DOWN
    if request.body["model"] == "bad":
        return "Done." if request.results else call("add_item", item=HOSTILE)
    if request.texts("user")[-1] != "That is all. What do I owe?":
        return HOSTILE if request.results else call("add_item", item="soup")
    if "total" not in request.tools:
        return call("to_checkout")
    return "Six dollars." if "6" in request.results else call("total")


@pytest.fixture
def evaluate(toolspan, shop, scripted_model):
    scripted_model.otherwise = shop_model
    return lambda *flags: toolspan("eval", *flags, TOOLSPAN_MODEL__BASE_URL=scripted_model.url)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_two_models_are_scored_in_processes_of_their_own(evaluate, shop):
    (shop / "shop.py").write_text(COUNTS_ITS_RUNS + (shop / "shop.py").read_text())
    models = ("--model", "good", "--model", "bad")
    result = evaluate(*models, "--runs", 1, "--concurrency", 1, "--json", "--html", "out/r.html")
    assert result.returncode == 1
    assert "Tools really run" in result.stderr
    good, bad = json.loads(result.stdout)["results"]
    assert (good["verdict"], good["rate"]["passed"], good["input_tokens"]) == ("passed", 1, 5)
    assert [turn["rate"]["rate"] for turn in bad["turns"]] == [1, 0, None]
    steps = bad["runs"][0]["turns"][1]["steps"]
    assert [step["name"] for step in steps if step["went_wrong"]] == ["add_item"]
    page = Page((shop / "out" / "r.html").read_text(encoding="utf-8"))
    assert not page.tags & {"script", "img", "link"}
    assert HOSTILE.replace("\x1b", "\\x1b") in page.text


def test_an_outage_has_its_own_exit_code(evaluate):
    result = evaluate("--model", "down", "--runs", 1)
    assert result.returncode == 3
    assert "Turn 1 (line 3), 1 outage: The model 'down' failed: HTTP 503" in result.stdout
    assert "not reached" in result.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--ignore", "add_item.itme"), "Did you mean 'add_item.item'?"),
        (("--html", "shop.py/report.html"), "cannot be written"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(flags, message, evaluate, scripted_model):
    result = evaluate(*flags)
    assert (result.returncode, scripted_model.requests) == (2, [])
    assert message in result.stderr
