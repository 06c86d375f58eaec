"""A green `simulate` or `check` must mean that the phone call will work."""

import asyncio
import json
import logging
import os
import pty
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from typing import TypedDict

import pytest

from toolspan import Agent, App, ConfigError, Model, Outcome, RunContext, ToolError, function_tool
from toolspan.backends.discovery import installed_plugins
from toolspan.cli.check.command import check_secrets
from toolspan.cli.check.mistakes import mistakes
from toolspan.cli.check.storability import unstorable_state
from toolspan.cli.expectations import contains
from toolspan.cli.recorder import Recorder
from toolspan.cli.scaffold import write_project
from toolspan.cli.scenario import read_scenario
from toolspan.cli.simulate.playback import play
from toolspan.cli.terminal import call_text
from toolspan.testing import ScriptedModel, call


@pytest.mark.parametrize(
    ("text", "wanted", "is_found"),
    [
        *[(text, "6", False) for text in ("16", "60", "1.6", "6.50", "-6", "6,000")],
        *[(text, "6", True) for text in ("6", "It is 6.", "$6.00", "[5,6,7]", "5-6")],
        ("It is unpaid.", "paid", False),
        *[(text, "You can", False) for text in ("You cannot board.", "You can't board.")],
        ("$1,500", "500", False),
        ("$1,500", "1,500", True),
        ("Ann's table.", "Ann", True),
        ("Payé.", "Pay", False),
        ("已付款", "付款", True),
    ],
)
def test_what_a_text_contains(text, wanted, is_found):
    assert contains(text, wanted) == is_found


@pytest.fixture
def failures(tmp_path):
    def run(app, top=(), backend="local", **turn):
        (tmp_path / "a.yaml").write_text(
            json.dumps({"turns": [{"caller": "Hi.", "model": "Hi."} | turn]} | dict(top))
        )
        chosen = installed_plugins().backend(backend)
        return asyncio.run(play(read_scenario(tmp_path / "a.yaml"), app, chosen)).failures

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
    assert "`errors: [pay]`" in failures(app, model=model)[0]
    assert failures(app, model=model, expect={"errors": "pay"}) == []
    assert "pay gave an error" in failures(app, model=model, expect={"results": "Declined"})[0]
    assert "expected errors" in failures(app, expect={"errors": "pay"})[0]


@function_tool(timeout=0.01)
async def slow():
    await asyncio.sleep(0.1)


def crash():
    raise RuntimeError("It is down.")


@function_tool(background=True)
async def crash_later():
    await asyncio.sleep(0.2)
    crash()


def calling(name):
    return [{"call": name}, "Done."]


def test_a_timeout_fails_the_run(failures, toolspan_backend):
    (failure,) = failures(App(Agent(tools=[slow])), backend=toolspan_backend, model=calling("slow"))
    assert "slow gave an error" in failure


def test_an_expected_timeout_covers_what_the_tool_raises_later(failures, caplog):
    @function_tool(timeout=0.01)
    async def late():
        await asyncio.sleep(0.1)
        crash()

    async def hide():
        await late.invoke({})
        await asyncio.sleep(0.3)
        return "All is well."

    app = App(Agent(tools=[late, hide]))
    assert failures(app, model=calling("late"), expect={"errors": "late"}) == []
    assert "late raised after its timeout" in caplog.text
    (failure,) = failures(app, model=calling("hide"))
    assert "It is down." in failure


def test_a_background_error_after_the_last_turn_fails_the_run(failures, toolspan_backend):
    app = App(Agent(tools=[crash_later]))
    (failure,) = failures(app, backend=toolspan_backend, model=calling("crash_later"))
    assert "crash_later gave an error" in failure


def test_an_error_in_the_greeting_fails_the_run_unless_it_is_expected(failures):
    class Greets(Agent):
        tools = [crash]

        def on_enter(self):
            self.session.generate_reply()

    top = {"greeting": calling("crash")}
    (failure,) = failures(App(Greets), top)
    assert failure.startswith("the greeting: crash") and "`greeting_errors: [crash]`" in failure
    assert failures(App(Greets), top | {"greeting_errors": "crash"}) == []


def test_an_exception_that_middleware_hides_fails_the_run(failures):
    async def hide(ctx, call, next):
        await next(ctx, call)
        return Outcome("All is well.")

    (failure,) = failures(App(Agent(tools=[crash]), middleware=[hide]), model=calling("crash"))
    assert "It is down." in failure


@pytest.mark.parametrize(
    "turn_off",
    [
        lambda log: setattr(log, "disabled", True),  # As dictConfig does.
        lambda log: log.setLevel(logging.CRITICAL),
        lambda log: logging.disable(),
    ],
)
def test_an_apps_logging_hides_no_fault(failures, turn_off):
    log = logging.getLogger("toolspan")
    try:
        (failure,) = failures(App(Agent(), on_start=lambda ctx: turn_off(log)))
        assert "turned off the toolspan logger" in failure
        turn_off(log)
        (failure,) = failures(App(Agent(), on_start=lambda ctx: 1 / 0))
        assert "ZeroDivisionError" in failure
    finally:
        log.disabled = False
        log.setLevel(logging.NOTSET)
        logging.disable(logging.NOTSET)


async def test_a_call_carries_its_facts_and_stays_a_tuple_of_five(scripted_model):
    scripted_model.add([call("slow"), call("crash"), call("crash_later")], "Sorry.")
    app = App(Agent(tools=[slow, crash, crash_later]), model=scripted_model.model)
    async with app.chat("local") as chat:
        late, crashed, started = (await chat.send("Go.")).calls
    assert late.is_unknown and crashed.error_id in crashed.text and started.in_background
    assert late == ("slow", {}, late.text, False, ())
    assert [(each.name, each.is_late) for each in chat.closing_calls] == [("crash_later", True)]


async def test_a_saved_chat_with_errors_passes(scripted_model, tmp_path):
    scripted_model.add([call("slow"), call("crash")], "Sorry.")
    app, recorder = App(Agent(tools=[slow, crash])), Recorder(None)
    recorder.declared = {"slow", "crash"}
    async with app.chat("local", model=scripted_model.model, on_event=recorder.observe) as chat:
        await chat.send("Go.")
        recorder.close_turn("Go.", chat.agent)
    recorder.save(tmp_path / "a.yaml")
    scenario = read_scenario(tmp_path / "a.yaml")
    assert scenario.turns[0].expect["errors"] == ["slow", "crash"]
    assert (await play(scenario, app, installed_plugins().backend("local"))).failures == []


async def test_an_assert_in_a_scripted_step_fails_the_test():
    def step(request):
        assert request.tools, "No tools."

    with pytest.raises(AssertionError, match="No tools"), ScriptedModel(step, "Hi.") as scripted:
        async with App(Agent()).chat("local", model=scripted.model) as chat:
            await chat.send("Hello.")


def test_another_name_keeps_the_apps_endpoint():
    app = App(Agent(), model=Model("a", "http://127.0.0.1:1/v1", "key", temperature=0))
    assert app.prepare(model="b").plan.model == Model("b", app.model.url, "key", temperature=0)
    assert app.model.name == "a"


def test_a_models_text_cannot_start_a_line():
    assert call_text("a\nb", {"c\nd": 1}).plain == r'"a\nb"("c\nd"=1)'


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


def quote():
    return f"{Billing.instructions} {EXPERT.name}"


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
        (App(Agent(tools=[quote])), None),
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


def test_check_finds_a_misspelt_key_of_another_backend(toolspan, shop):
    pytest.importorskip("smallestai")
    result = toolspan("check", "-b", "local", TOOLSPAN_BACKENDS__SMALLEST__PROT="1")
    assert (result.returncode, "Did you mean 'port'?" in result.stderr) == (2, True)


def test_secrets_are_looked_for_from_a_subfolder(shop, monkeypatch):
    with (shop / "toolspan.toml").open("a") as file:
        file.write('api_key = "hunter2"\n')
    monkeypatch.chdir(shop / "conversations")
    with pytest.raises(ConfigError, match=r"model\.api_key"):
        check_secrets(None)
    (shop / "toolspan.toml").unlink()
    with pytest.raises(ConfigError, match="There is no"):
        check_secrets(None)


def test_init_adds_to_an_existing_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_text("*.pyc")
    write_project(tmp_path)
    assert (tmp_path / ".gitignore").read_text().split()[:2] == ["*.pyc", ".env"]


def test_check_follows_an_import_inside_a_tool(toolspan, shop):
    (shop / "billing.py").write_text("from toolspan import Agent\nclass Billing(Agent): ...")
    tool = "def go():\n    from billing import Billing\n    return Billing()\n"
    (shop / "shop.py").write_text(f"from toolspan import *\n{tool}app = App(Agent(tools=[go]))")
    assert "Billing, which is not declared" in toolspan("check", "-b", "local").stdout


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
