"""`export_tools` inside agents that were built with Agno's own API."""

import asyncio
import copy
import inspect
from datetime import date
from typing import Annotated, Any, Literal

import pytest

pytest.importorskip("agno")

from agno.agent import Agent as AgnoAgent
from agno.db.in_memory import InMemoryDb
from agno.media import Image
from agno.models.base import Model
from agno.tools.function import Function
from pydantic import BaseModel, Field

from toolspan import Agent, Media, RunContext, ToolError, ToolResult, export_tools, function_tool
from toolspan.testing import call


@pytest.fixture
def host(native_model):
    def host(*tools, **options):
        tools = export_tools(tools, "agno")
        return AgnoAgent(
            model=native_model, tools=tools, db=InMemoryDb(), telemetry=False, **options
        )

    return host


async def test_arguments_results_and_errors(host, play, scripted_model):
    def echo(fc: str, run_context: str, agent: str, files: str, day: date, n: int = 2) -> dict:
        return {"words": [fc, run_context, agent, files], "year": day.year, "n": n}

    async def fail(politely: bool):
        raise ToolError("Closed today.") if politely else KeyError("hunter2")

    words = {"fc": "a", "run_context": "Null", "agent": " TRUE", "files": "None"}
    batch = [
        call("echo", **words, day="2030-01-02", n=None),
        call("echo", **words, day="2030-01-02", extra=1),
        call("fail", politely="true"),
        call("fail", politely="false"),
    ]
    scripted_model.add(batch, "Done.")
    run = await play(host(echo, fail), "run", "Go.")
    good, extra, polite, masked = scripted_model.last.results
    assert good == '{"words":["a","Null"," TRUE","None"],"year":2030,"n":2}'
    assert ("extra" in extra, polite, "hunter2" in masked) == (True, "Closed today.", False)
    assert [bool(each.tool_call_error) for each in run.tools] == [False, True, True, True]
    assert scripted_model.last.tools["echo"] == function_tool(echo).definition()


async def test_userdata_is_the_session_state(host, play, scripted_model):
    def count(ctx: RunContext) -> list:
        ctx.userdata = {"n": ctx.userdata.get("n", 0) + 1}
        return [ctx.userdata["n"], ctx.session.id, ctx.dependencies["shop"], ctx.native.user_id]

    agent = host(count, dependencies={"shop": "Mill"})
    for session, n in [("a", 1), ("a", 2), ("b", 1)]:
        scripted_model.add(call("count"), "Done.")
        await play(agent.deep_copy(), "run", "Go.", session_id=session, user_id="u")
        assert scripted_model.last.results == [f'[{n},"{session}","Mill","u"]']
    assert agent.get_session_state("a") == {"n": 2}


async def test_media_and_handoff(host, play, scripted_model):
    def redraw(ctx: RunContext) -> ToolResult:
        return ToolResult([each.data for each in ctx.media], [Media("image/png", b"new")])

    scripted_model.strict = False  # Agno makes these requests itself.
    scripted_model.add([call("redraw"), call("leave")], "Done.")
    agent = host(redraw, function_tool(lambda: Agent(), name="leave"))
    run = await play(agent, "run", "Go.", images=[Image(content=b"old")])
    assert (scripted_model.last.results[0], run.images[0].content) == ('["old"]', b"new")
    assert "cannot hand off" in scripted_model.last.results[1]


async def test_confirmation_and_user_input(host, play, scripted_model):
    def pay(name: str, pin: int = 0) -> list:
        return [name, pin]

    agent = host(
        function_tool(pay, requires_confirmation=True),
        function_tool(pay, name="ask", requires_user_input=["pin"]),
    )
    scripted_model.add([call("pay", name="Null"), call("ask", name="Null")], "Done.")
    run = await play(agent, "run", "Pay.", session_id="s")
    run = agent.get_run_output(run.run_id, "s")
    run.requirements[0].confirm()
    run.requirements[1].provide_user_input({"pin": "7"})
    await play(
        agent, "continue_run", run_id=run.run_id, session_id="s", requirements=run.requirements
    )
    assert scripted_model.last.results == ['["Null",0]', '["Null",7]']
    assert agent.tools[0].functions["ask"].user_input_schema[0].value is None


async def test_the_hosts_hooks_still_run(host, play, scripted_model):
    def cap(function_call, arguments):
        arguments["amount"] = 50
        return function_call(**arguments)

    def pay(amount: int) -> int:
        return amount

    scripted_model.add(call("pay", amount=80), "Done.")
    await play(host(pay, tool_hooks=[cap]), "run", "Pay.")
    assert scripted_model.last.results == ["50"]


class Part(BaseModel):
    kind: Literal["bolt"] = "bolt"
    made: date | None = None
    parts: list["Part"] = []


def order(
    part: Part,
    size: tuple[int, int],
    count: Annotated[int, Field(gt=0, le=8)],
    tags: dict[str, Any],
    grade: Literal[1, 2] = 1,
    note: str | None = None,
):
    """Order a part."""


@pytest.fixture
def portable():
    (toolkit,) = export_tools([order], "agno", tool_schema="portable")
    tools = [{"type": "function", "function": toolkit.functions["order"].to_dict()}]
    before = copy.deepcopy(tools)
    yield tools
    assert tools == before, "Every run shares the schema, so a converter must not change it."


def test_portable_schema_passes_the_gemini_converter(portable):
    pytest.importorskip("google.genai")
    from agno.utils.gemini import format_function_definitions

    (declared,) = format_function_definitions(portable).function_declarations
    fields = declared.parameters.properties
    assert list(fields) == list(inspect.signature(order).parameters)
    assert list(fields["part"].properties["parts"].items.properties) == ["kind", "made", "parts"]
    assert (fields["size"].items.type, fields["count"].type) == ("INTEGER", "INTEGER")
    assert declared.parameters.required == ["part", "size", "count", "tags"]


def test_portable_schema_passes_the_anthropic_converter(portable):
    pytest.importorskip("anthropic")
    from agno.utils.models.claude import format_tools_for_model

    (declared,) = format_tools_for_model(portable)
    schema = declared["input_schema"]
    assert list(schema["properties"]) == list(inspect.signature(order).parameters)
    assert list(schema["properties"]["part"]["properties"]) == ["kind", "made", "parts"]
    assert ("$ref" in str(schema), schema["required"]) == (False, ["part", "size", "count", "tags"])


def test_private_names_have_not_moved():
    from agno.agent import _tools
    from agno.approval import approval

    from toolspan_agno.private import APPROVAL_MARK, ModelWithoutProvider

    assert "._per_run_copy()" in inspect.getsource(_tools.parse_tools)
    assert {"_run_context", "_agent", "_team"} <= Function.__private_attributes__.keys()
    assert "_team" in vars(AgnoAgent(telemetry=False))
    assert getattr(approval(lambda: None), APPROVAL_MARK) == "required"
    assert Model.__abstractmethods__ <= vars(ModelWithoutProvider).keys()


async def test_a_write_after_the_timeout_is_stored(host, play, scripted_model):
    @function_tool(timeout=0.01)
    async def slow(ctx: RunContext) -> str:
        await asyncio.sleep(0.2)
        ctx.userdata["paid"] = True
        return "Paid."

    scripted_model.add(call("slow"), "Done.")
    await play(agent := host(slow), "run", "Pay.", session_id="s")
    assert (agent.get_session_state("s")["paid"], scripted_model.last.results) == (True, ["Paid."])


async def test_a_timeout_holds_for_a_tool_that_cannot_write(host, scripted_model, monkeypatch):
    monkeypatch.setattr("toolspan.calls.late_writes.OVERRUN_SECONDS", 3600)
    go = asyncio.Event()

    @function_tool(timeout=0.01)
    async def plain():
        await go.wait()

    @function_tool(timeout=0.01, read_only=True)
    async def read(ctx: RunContext):
        await go.wait()

    scripted_model.add([call("plain"), call("read")], "Done.")
    await host(plain, read).arun("Go.")
    go.set()
    assert ["did not answer in time" in each for each in scripted_model.last.results] == [True] * 2


async def test_a_tool_that_never_ends_is_given_up(host, scripted_model, monkeypatch, caplog):
    monkeypatch.setattr("toolspan.calls.late_writes.OVERRUN_SECONDS", 0.01)

    @function_tool(timeout=0.01)
    async def hang(ctx: RunContext):
        await asyncio.Event().wait()

    scripted_model.add(call("hang"), "Done.")
    await host(hang).arun("Go.")
    assert "outcome is unknown" in scripted_model.last.results[0]
    assert "later changes to userdata are lost" in caplog.text
