"""A green `simulate` or `check` must mean that the phone call will work."""

import asyncio
import json
import os
import pty
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from typing import TypedDict

import pytest

from toolspan import Agent, App, RunContext, ToolError, function_tool
from toolspan.backends.discovery import installed_plugins
from toolspan.cli.expectations import contains
from toolspan.cli.mistakes import mistakes
from toolspan.cli.playback import play
from toolspan.cli.portability import unstorable_state
from toolspan.cli.scenario import read_scenario
from toolspan.testing import call


@pytest.mark.parametrize(
    ("text", "wanted", "is_found"),
    [
        *[(text, "6", False) for text in ("16", "60", "1.6", "6.50", "-6", "6,000")],
        *[(text, "6", True) for text in ("6", "It is 6.", "$6.00", "[5,6,7]", "5-6")],
        ("It is unpaid.", "paid", False),
        ("Booked.", "Book", True),
        ("已付款", "付款", True),
    ],
)
def test_what_a_text_contains(text, wanted, is_found):
    assert contains(text, wanted) == is_found


@pytest.fixture
def failures(tmp_path):
    def run(app, **turn):
        (tmp_path / "a.yaml").write_text(
            json.dumps({"turns": [{"caller": "Hi.", "model": "Hi."} | turn]})
        )
        local = installed_plugins().backend("local")
        return asyncio.run(play(read_scenario(tmp_path / "a.yaml"), app, local)).failures

    return run


@pytest.mark.parametrize(
    ("hook", "place"), [("on_start", "the greeting"), ("on_end", "after the last turn")]
)
def test_a_hook_that_raises_fails_the_run(failures, hook, place):
    (failure,) = failures(App(Agent(), **{hook: lambda ctx: 1 / 0}))
    assert failure.startswith(place) and "ZeroDivisionError" in failure


def test_a_summary_must_be_scripted(failures):
    (failure,) = failures(App(Agent(), on_end=lambda ctx: ctx.session.summarize(str)))
    assert "Add `summary:`" in failure


def test_an_error_fails_the_run_unless_it_is_expected(failures):
    def pay():
        raise ToolError("Declined.")

    app, model = App(Agent(tools=[pay])), [{"call": "pay"}, "Sorry."]
    assert "`errors: pay`" in failures(app, model=model)[0]
    assert failures(app, model=model, expect={"errors": "pay"}) == []
    assert failures(app, model=model, expect={"results": "Declined"}) == []
    assert "expected errors" in failures(app, expect={"errors": "pay"})[0]


PROMPTS = """
import time
from typing import Annotated
from toolspan import Agent, App, Choices
from toolspan.backends import Backend
from toolspan_local import CAPABILITIES
from toolspan_local.adapter import LocalAdapter

def pick(one: Annotated[str, Choices(lambda ctx: [{choice}])]): ...

other = Backend("other", LocalAdapter, CAPABILITIES)
app = App(Agent(lambda ctx: {prompt}, tools=[pick]), backends=[other])
"""


@pytest.mark.parametrize(
    ("prompt", "choice", "differs"),
    [
        ("ctx.session.backend", "'a'", True),
        ("'a'", "ctx.session.backend", True),
        ("str(time.time())", "'a'", False),
    ],
)
def test_prompts_and_schemas_are_compared(toolspan, shop, prompt, choice, differs):
    (shop / "shop.py").write_text(PROMPTS.format(prompt=prompt, choice=choice))
    (shop / "conversations" / "order.yaml").unlink()
    (shop / "conversations" / "deeper").mkdir()
    (shop / "conversations" / "deeper" / "a.yaml").write_text("turns: {caller: Hi., model: Hi.}")
    result = toolspan("simulate", "-b", "local,other", COLUMNS="80")
    assert (result.returncode, '"other"' in result.stdout) == (differs, differs), result.stdout


@dataclass
class Order:
    size: int = 0


class Typed(TypedDict):
    size: int


class Billing(Agent):
    pass


EXPERT = Agent(name="expert")


@function_tool
def spare(): ...


def to_billing():
    return Billing()


def to_expert() -> Agent:
    return EXPERT


def swap(ctx: RunContext):
    ctx.agent.update_tools([spare])


def size(ctx: RunContext[Order]): ...


def typed(ctx: RunContext[Typed]): ...


def load(ctx):
    ctx.userdata = Order()


class Misspelt(Agent):
    instruction = "Help."


class Reads(Agent):
    instruction = "Data."

    @function_tool
    def read(self):
        return self.instruction


@pytest.mark.parametrize(
    ("app", "told"),
    [
        (App(Agent(tools=[to_billing])), "the agent Billing, which is not declared"),
        (App(Agent(tools=[to_expert])), "the agent expert, which is not declared"),
        (App(Agent(tools=[to_billing, to_expert]), agents=[Billing, EXPERT]), None),
        (App(Agent(tools=[swap])), "gives 'spare' to update_tools"),
        (App(Agent(tools=[swap]), tools=[spare]), None),
        (App(Agent(tools=[size])), "Pass App(userdata=Order)"),
        (App(Agent(tools=[size]), userdata=lambda: Order(2)), None),
        (App(Agent(tools=[size]), on_start=load), None),
        (App(Agent(tools=[typed])), None),
        (App(Misspelt), "has instruction, which does nothing. Did you mean instructions?"),
        (App(Reads), None),
    ],
)
def test_check_finds_mistakes_and_only_those(app, told):
    found = [each.message for each in mistakes(app.prepare().plan, stores_state=True)]
    assert [told in each for each in found] == [True] if told else found == []


def test_check_finds_a_variable_that_means_nothing(monkeypatch):
    monkeypatch.setenv("TOOLSPAN_MODLE__NAME", "a")
    (found,) = mistakes(App(Agent()).prepare().plan, stores_state=False)
    assert "Did you mean TOOLSPAN_MODEL__NAME?" in found.message


def test_check_covers_agents_that_take_arguments():
    class Locking(Agent):
        def __init__(self, account: str):
            super().__init__(f"Help {account}.")
            self.lock = threading.Lock()

    (found,) = unstorable_state(App(Agent(), agents=[Locking]).prepare().plan)
    assert "Locking makes something live" in found.message


def test_dotenv_a_subfolder_and_a_saved_chat(toolspan, shop, scripted_model):
    lines = f'\ufeffexport OPENAI_BASE_URL="{scripted_model.url}"\r\n'
    lines += "TOOLSPAN_MODEL__NAME=mine # a comment\r\n"
    (shop / ".env").write_bytes(lines.encode())
    scripted_model.add(call("add_item", item="pie"), "One pie.")
    command = [sys.executable, "-m", "toolspan", "chat", "--save", "saved.yaml"]
    subprocess.run(command, cwd=shop / "conversations", input=b"Pie.\n/exit\nMore.\n", check=True)
    assert [each.body["model"] for each in scripted_model.requests] == ["mine"] * 2
    (turn,) = read_scenario(shop / "conversations" / "saved.yaml").turns
    assert turn.expect == {
        "agent": "counter",
        "results": ["Added."],
        "userdata": {"items": ["pie"]},
    }
    assert ".env" in (shop / ".gitignore").read_text().split()
    assert toolspan("--version").stdout.startswith("toolspan 0.")


def test_a_line_can_be_edited_in_a_terminal(shop, scripted_model):
    scripted_model.add("Hello there.")
    ours, theirs = pty.openpty()
    variables = os.environ | {"OPENAI_BASE_URL": scripted_model.url, "TERM": "xterm"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(
        [sys.executable, "-m", "toolspan", "chat"], cwd=shop, env=variables, **streams
    ) as chat:
        os.close(theirs)
        for after, keys in [(b"", b"ello\x01H\r"), (b"there.", b"/exit\r")]:
            shown, deadline = b"", time.monotonic() + 60
            while (
                b"you>" not in shown.partition(after or b"hangs")[2] and time.monotonic() < deadline
            ):
                shown += os.read(ours, 4096)
            os.write(ours, keys)
        assert chat.wait(60) == 0
    os.close(ours)
    assert scripted_model.last.texts("user") == ["Hello"]
