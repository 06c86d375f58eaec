"""The ways to tell an agent its tools, in a module whose annotations are all text."""

from __future__ import annotations

import logging
import sys
import threading
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from types import ModuleType

import pytest

from toolspan import Agent, App, RunContext, Task, Tool, Toolset, function_tool
from toolspan.testing import call
from toolspan.tools.choosers import named_in

Ctx = RunContext[dict]
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@function_tool
def refund() -> str:
    return "Refunded."


@function_tool
def hours() -> str:
    return "Nine to five."


@pytest.fixture
def results(scripted_model):
    """Plays each tool call or batch in a turn of its own, and gives the results."""

    async def play(app, *steps, backend="local"):
        texts = []
        async with app.chat(backend, model=scripted_model.model) as chat:
            for step in steps:
                scripted_model.add(step, "Done.")
                texts += [each.text for each in (await chat.send("Go.")).calls]
        return texts

    return play


class Counting:
    total = 0

    def __init__(self):
        super().__init__(tools=[Tool.from_schema(self.add, SCHEMA, name="add")])

    def add(self, ctx, arguments):
        self.total += arguments["n"]
        return self.total


class CountingAgent(Counting, Agent):
    pass


class CountingKit(Counting, Toolset):
    pass


@pytest.mark.parametrize("backend", ["local", "signalwire"])
@pytest.mark.parametrize("agent", [CountingAgent, Agent(tools=[CountingKit()])])
async def test_a_method_keeps_the_schema_that_it_was_given(results, agent, backend):
    if backend != "local":
        pytest.importorskip(backend)
    steps = call("add", n=1), call("add", n=2)
    assert await results(App(agent), *steps, backend=backend) == ["1", "3"]


async def test_so_does_a_method_of_a_template(results, scripted_model):
    tool = Tool.from_schema(CountingKit().add, SCHEMA)
    assert await results(App(Agent(tools=[tool])), call("add", n=4)) == ["4"]
    assert scripted_model.last.tools["add"]["parameters"] == SCHEMA


def test_a_wrapper_keeps_what_an_importer_set():
    imported = Tool(hours.function)
    imported.toolkit, imported.instructions, imported.approval_timeout = "kit", ["Be brief."], 9
    tool = Tool(imported, name="times")
    assert (tool.toolkit, tool.instructions, tool.approval_timeout) == ("kit", ["Be brief."], 9)


FORMS = {
    "list": lambda tools: tools,
    "method": lambda tools: lambda self, ctx: tools,
    "property": lambda tools: property(lambda self: tools),
    "cached": lambda tools: cached_property(lambda self: tools),
}


@pytest.mark.parametrize("base", [Agent, Toolset])
@pytest.mark.parametrize("child_form", FORMS)
@pytest.mark.parametrize("parent_form", ["list", "method", "property"])
async def test_a_subclass_narrows_its_tools(results, scripted_model, base, parent_form, child_form):
    class Staff(base):
        tools = FORMS[parent_form]([refund, hours])

    class Guest(Staff):
        tools = FORMS[child_form]([hours])

    class Visitor(Guest):
        pass

    app = App(Visitor if base is Agent else Agent(tools=[Visitor()]))
    assert "Refunded." not in await results(app, call("refund"))
    assert list(scripted_model.last.tools) == ["hours"]


@pytest.mark.parametrize("form", ["list", "method", "property"])
async def test_a_mixin_may_give_the_tools(results, form):
    class Open:
        tools = FORMS[form]([hours])

    class Desk(Open, Agent):
        pass

    assert await results(App(Desk), call("hours")) == ["Nine to five."]


class Bank(Agent):
    is_verified = False

    @function_tool
    def verify(self) -> str:
        self.is_verified = True
        return "Verified."

    @function_tool
    def pay(self) -> str:
        return "Paid."

    @property
    def tools(self):
        return [*super().tools, refund] if self.is_verified else [self.verify]


@pytest.mark.parametrize("backend", ["local", "signalwire"])
async def test_an_agents_property_chooses_its_tools(results, backend):
    if backend != "local":
        pytest.importorskip(backend)
    steps = map(call, ["pay", "verify", "pay", "refund"])
    refused, *rest = await results(App(Bank), *steps, backend=backend)
    assert refused != "Paid."
    assert rest == ["Verified.", "Paid.", "Refunded."]


async def test_two_threads_get_the_same_agent(results):
    both, is_armed = threading.Barrier(2), threading.Event()

    class Billing(Agent):
        def __init__(self):
            self.items = []
            if is_armed.is_set():
                with suppress(threading.BrokenBarrierError):
                    both.wait(0.2)  # Gives the other thread time to construct one too.

    def add(ctx: Ctx, item: str) -> str:
        is_armed.set()
        ctx.session.agents["billing"].items.append(item)
        return "Added."

    def read(ctx: Ctx) -> list:
        return sorted(ctx.session.agents["billing"].items)

    app = App(Agent(tools=[add, read]), agents=[Billing])
    batch = [call("add", item="a"), call("add", item="b")]
    assert (await results(app, batch, call("read")))[-1] == '["a","b"]'


class GetCode(Task[int]):
    pass


def check(context: Ctx, code: int | None) -> str:
    return f"Code {code} on {context.session.backend}."


@function_tool
def ask() -> GetCode:
    return GetCode(then=check)


async def test_an_alias_of_the_context_works_everywhere(results, scripted_model):
    def choose(ctx: Ctx) -> list:
        return [ask]

    await results(App(Agent(tools=choose)), call("ask"), call("submit_get_code", answer=7))
    assert "Code 7 on local." in str(scripted_model.last.body)


@pytest.mark.parametrize("base", [Agent, Task[str]])
def test_a_constructor_may_have_a_parameter_named_cls(base):
    class Flight(base):
        def __init__(self, cls):
            self.cabin = cls

    assert Flight(cls="first").cabin == "first"


async def test_dependencies_that_fail_to_close_are_logged(results, caplog):
    @asynccontextmanager
    async def connect():
        yield "client"
        raise OSError("Not flushed.")

    app = App(Agent(tools=[hours]), dependencies=connect)
    await results(app, call("hours"))
    await app.aclose()
    [record] = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert (record.name, str(record.exc_info[1])) == ("toolspan", "Not flushed.")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return billing.Bank()", [Bank]),
        ("return [billing.refund for _ in 'ab']", [refund]),
        ("return DESKS['bank']()", [Bank]),
        ("from shop.billing import Bank as B; return B()", [Bank]),
        ("from .billing import Bank; return Bank()", [Bank]),
        ("from .not_loaded import Bank; from ...above import Bank", []),
        ("return billing.Bank.instructions", [""]),
        ("return billing.missing, ctx.refund", []),
    ],
)
def test_what_a_function_names(monkeypatch, body, expected):
    billing = ModuleType("shop.billing")
    billing.Bank, billing.refund = Bank, refund
    monkeypatch.setitem(sys.modules, "shop.billing", billing)
    scope = {"__package__": "shop", "billing": billing, "DESKS": {"bank": Bank}}
    exec(f"def go(ctx): {body}", scope)
    assert list(named_in(scope["go"])) == expected
