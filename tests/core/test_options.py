"""A wrong value for an option fails where it is written, with the fix."""

import enum
import functools

import pytest

from toolspan import (
    Agent,
    App,
    Choices,
    ConfigError,
    DefinitionError,
    Idle,
    Model,
    Toolset,
    function_tool,
)
from toolspan.testing import call


class OtherFlag(enum.Flag):
    IGNORE_ON_ENTER = enum.auto()


async def later(ctx=None):
    return []


def tool(**options):
    return function_tool(lambda: None, **{"name": "tool"} | options)


def agent(**attributes):
    return App(type("Desk", (Agent,), attributes)).prepare()


def app(**options):
    return App(Agent(), **options)


WRONG = [
    (tool, "name", ["a"], "letters, digits"),
    (tool, "description", ["a"], "takes text, not a list"),
    (tool, "flags", OtherFlag.IGNORE_ON_ENTER, "from toolspan import ToolFlag"),
    (tool, "enabled", False, "sync function"),
    (tool, "enabled", lambda: True, r"function of \(ctx\)"),
    (agent, "instructions", lambda self: "", r"function of \(ctx\)"),
    (app, "instructions", lambda: "", r"function of \(ctx\)"),
    (app, "backends", ["livekit"], "pass that to build"),
    (Choices, "function", lambda: ["tea"], r"function of \(ctx\)"),
    (Choices, "function", later, "not an async function"),
    (tool, "timeout", "5", "seconds"),
    (tool, "timeout", float("nan"), "seconds"),
    (tool, "filler", {"en": ["Wait."]}, "a list of lines"),
    (tool, "filler", [1], "as text"),
    (tool, "filler", later, "a list of lines"),
    (tool, "background", "no", "True or False"),
    (tool, "requires_confirmation", later, "True or False"),
    (tool, "requires_user_input", "pin", "parameter names"),
    (agent, "instructions", ["Be kind."], "takes text"),
    (agent, "model", object(), "options="),
    (agent, "options", {"voice": "ada"}, "for each backend"),
    (agent, "options", {"LiveKit": {"tts": "ada"}}, "Did you mean 'livekit'"),
    (agent, "history_limit", -1, "at least 0"),
    (agent, "tools", "lookup", "a list or a function"),
    (agent, "tools", later, "sync function"),
    (agent, "tools", lambda self: [], r"tools\(self, ctx\)"),
    (agent, "on_enter", lambda self, ctx: None, "self.session"),
    (Agent, "tools", {"a": later}, "a list or a function"),
    (Toolset, "include", [later], "names as text"),
    (app, "userdata", later, "on_start"),
    (app, "agents", Agent, "a list of agents"),
    (app, "instructions", later, "sync function"),
    (app, "max_tool_steps", "3", "whole number"),
    (app, "start_timeout", None, "seconds"),
    (app, "on_start", lambda: None, r"function of \(ctx\)"),
    (app, "on_end", [later], r"function of \(ctx\)"),
    (app, "on_message", later, r"\(ctx, message\)"),
    (app, "resolver", True, r"\(ctx, call\)"),
    (app, "middleware", later, "a list of"),
    (app, "middleware", [later], r"\(ctx, call, next\)"),
    (app, "idle", 10, r"Idle\(after=10\)"),
    (app, "hints", "naan", "a list of words"),
    (app, "pronounce", [("a", "b")], "a dict"),
    (app, "pronounce", {"a": 1}, "as text"),
    (app, "model", {"name": "a"}, "a Model or a name"),
    (Idle, "after", 0, "above zero"),
    (Idle, "instructions", ["a"], "text"),
    (Choices, "function", ["tea"], "lambda ctx"),
    (Model, "name", None, "text"),
]


@pytest.mark.parametrize(("make", "option", "value", "fix"), WRONG, ids=[e[1] for e in WRONG])
def test_a_wrong_value(make, option, value, fix):
    with pytest.raises(DefinitionError, match=fix):
        make(**{option: value})


def test_a_background_tool_cannot_hand_off():
    @function_tool(background=True)
    def onward() -> Agent:
        return Agent()

    with pytest.raises(DefinitionError, match="cannot hand off"):
        App(Agent(tools=[onward])).prepare()


def test_config_sets_an_agents_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    desk = Agent(name="Front_desk", options={"local": {"voice": "code", "speed": 1}})
    file = tmp_path / "toolspan.toml"
    file.write_text(
        '[agents.Front_desk.local]\nvoice = "file"\ntone = "file"\n[agents.Front_desk.agno]\nx = 1'
    )
    monkeypatch.setenv("TOOLSPAN_AGENTS__FRONT_DESK__LOCAL__TONE", "environment")
    options = App(desk).prepare().plan.options_of(desk.name, desk)
    assert options == {"voice": "file", "speed": 1, "tone": "environment"}
    for table, fix in [("frontdesk.local", "'Front_desk'"), ("Front_desk.locl", "'local'")]:
        file.write_text(f"[agents.{table}]\nvoice = 1")
        with pytest.raises(ConfigError, match=f"Did you mean {fix}"):
            App(desk).prepare()


async def test_sync_middleware_may_answer_by_itself(scripted_model):
    scripted_model.add(call("tool"), "Sorry.")
    closed = App(Agent(tools=[tool()]), middleware=[lambda ctx, call, next: "We are closed."])
    async with closed.chat("local", model=scripted_model.model) as chat:
        assert (await chat.send("Go.")).calls[0].text == "We are closed."


def test_a_decorator_may_supply_a_hooks_other_arguments():
    def with_database(function):
        return functools.wraps(function)(lambda first: function(first, "database"))

    hook = with_database(lambda first, database: None)
    desk = type("Desk", (Agent,), {"on_enter": hook})
    assert [*App(desk, on_start=hook, on_end=hook).prepare().plan.agents] == ["desk"]
