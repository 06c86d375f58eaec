import json
from pathlib import Path

import pytest

from toolspan import ConfigError
from toolspan.cli.scenario import read_scenario

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_clinic_is_the_same_on_every_installed_backend(toolspan):
    result = toolspan("simulate", EXAMPLES / "clinic")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "The model is scripted" in result.stdout


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("[soup]}", "[pie]}", 'line 3: expected userdata {"items": ["pie"]}'),
        ("      - That comes to six dollars.\n", "", "no step left"),
        ("turns:", "needs: transfer\nturns:", "1 could not be played"),
        ("six dollars.\n", "six dollars.\n      - More.\n", "1 of the model's steps unused"),
    ],
)
def test_a_failed_expectation(toolspan, shop, old, new, told):
    file = shop / "conversations" / "order.yaml"
    file.write_text(file.read_text().replace(old, new))
    result = toolspan("simulate", "-b", "local")
    assert result.returncode == 1
    assert told in result.stdout


DIFFERING = """
from toolspan import Agent, App, RunContext
from toolspan.backends import Backend
from toolspan_local import CAPABILITIES
from toolspan_local.adapter import LocalAdapter

runs = []

class Other(LocalAdapter):
    def build(self, plan):
        self.settings.apology = "other"
        return plan

def where(ctx: RunContext, really: bool):
    runs.append(1)
    print("noise")
    return [len(runs), really and ctx.native.settings.apology == "other"]

app = App(Agent(tools=[where]), backends=[Backend("other", Other, CAPABILITIES)])
"""


@pytest.mark.parametrize("really", [False, True])
def test_a_difference_fails_and_globals_make_none(toolspan, shop, really):
    (shop / "shop.py").write_text(DIFFERING)
    turns = [
        {"caller": "Where?", "model": [{"call": "where", "with": {"really": really}}, "Here."]}
    ]
    (shop / "conversations" / "order.yaml").write_text(json.dumps({"turns": turns}))
    result = toolspan("simulate", "-b", "local,other", "--json")
    (report,) = json.loads(result.stdout)["conversations"]
    assert result.returncode == really
    assert ['+      "result": "[1,true]"' in each for each in report["differences"]] == [
        True
    ] * really


def test_a_tool_that_raises_fails_the_run(toolspan, shop):
    source = (shop / "shop.py").read_text()
    (shop / "shop.py").write_text(source.replace('return "Added."', "return 1 / 0"))
    result = toolspan("simulate", "-b", "local", traceback=True)
    assert (
        result.returncode,
        "add_item gave an error: The tool met an internal" in result.stdout,
    ) == (1, True)


def test_an_unknown_tool(toolspan, shop):
    file = shop / "conversations" / "order.yaml"
    file.write_text(file.read_text().replace("call: total", "call: totl"))
    assert "line 14: unknown tool 'totl'. Did you mean 'total'" in toolspan("simulate").stderr


@pytest.fixture
def read(tmp_path):
    def write_and_read(text):
        (tmp_path / "talk.yaml").write_bytes(text.encode())
        return read_scenario(tmp_path / "talk.yaml")

    return write_and_read


@pytest.mark.parametrize("said", ["yes", "No", "12:30", "007", "1.50", "null", "2030-01-02", "Zoë"])
def test_what_a_caller_says_stays_text(read, said):
    scenario = read(f"\ufeffturns:\r\n  - Caller: {said}  # a comment\r\n    model: {said}\r\n")
    assert (scenario.turns[0].caller, scenario.turns[0].steps[0].text) == (said, said)


def test_arguments_are_typed_as_in_json(read):
    given = "{a: no, b: 12:30, c: 007, d: 7, e: True, f: '7', g: null}"
    (turn,) = read(f"turns:\n- caller: a\n  model:\n  - call: b\n    with: {given}").turns
    sent = {"a": "no", "b": "12:30", "c": "007", "d": 7, "e": True, "f": "7", "g": None}
    assert json.loads(turn.steps[0].calls[0].arguments) == sent


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("", "is empty"),
        ("turns:\n- caler: a", "line 2: unknown key 'caler'. Did you mean 'caller'"),
        ("turns:\n- caller: a\n  caller: b", "line 3: 'caller' is given twice"),
        ("turns:\n- caller: Note: this", "line 2: .*quotes"),
        ("turns:\n- caller: Flat #4", "line 2: .*comment"),
        ("turns:\n- caller: Room   # 4", "line 2: .*comment"),
        ("turns:\n- caller: !wow hi", "line 2: .*tag"),
        ("turns:\n- caller: [inaudible]", "line 2: .*quotes"),
        ("turns:\n\t- caller: a", "line 2: .*spaces"),
        ("needs: transfr\nturns:\n- caller: a", "line 1: .*Did you mean 'transfer'"),
        ("metadata: &a {b: *a}\nturns:\n- caller: a", "cannot be read"),
    ],
)
def test_a_mistake_names_its_place(read, text, told):
    with pytest.raises(ConfigError, match=f"talk.yaml.*{told}"):
        read(text)


NAMESAKES = """
from toolspan import Agent, App, function_tool

class Second(Agent):
    @function_tool(name="look-up")
    def look(self): return "two"

class First(Agent):
    @function_tool(name="look-up")
    def look(self) -> Second: return Second()

app = App(First)
"""


def test_a_file_names_tools_as_the_app_does(toolspan, shop):
    pytest.importorskip("signalwire")
    (shop / "shop.py").write_text(NAMESAKES)
    turn = {"caller": "Go.", "model": [*[{"call": "look-up"}] * 2, "Done."]}
    turn["expect"] = {"results": ["Transferred", "two"]}
    (shop / "conversations" / "order.yaml").write_text(json.dumps({"turns": [turn]}))
    assert toolspan("simulate", "-b", "local,signalwire").returncode == 0


CHECKOUT = """
import asyncio
from toolspan import Agent, App

class Checkout(Agent): ...

async def to_checkout() -> Checkout:
    await asyncio.sleep(0.2)
    return Checkout()

def add_item() -> str: return "Added."

app = App(Agent(tools=[to_checkout, add_item]))
"""


@pytest.mark.parametrize("batch", [["to_checkout", "add_item"], ["add_item", "to_checkout"]])
def test_a_result_that_depends_on_how_a_batch_is_sent_is_reported(toolspan, shop, batch):
    pytest.importorskip("signalwire")
    (shop / "shop.py").write_text(CHECKOUT)
    turn = {"caller": "Go.", "model": [{"calls": [{"call": name} for name in batch]}, "Done."]}
    (shop / "conversations" / "order.yaml").write_text(json.dumps({"turns": [turn]}))
    result, depends = toolspan("simulate", "-b", "signalwire"), batch[0] == "to_checkout"
    assert result.returncode == depends, result.stdout + result.stderr
    assert ("signalwire (a batch one by one), turn 1" in result.stdout) == depends
