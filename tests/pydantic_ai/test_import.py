"""Pydantic AI's tools and toolsets in a toolspan app."""

import asyncio
import dataclasses
from datetime import date

import pytest

pytest.importorskip("pydantic_ai")

import pydantic_ai as pai
from pydantic import BaseModel, field_validator

from toolspan import Agent, App, DefinitionError, RunContext, export_tools
from toolspan.backends.discovery import installed_plugins
from toolspan.testing import call

# One keeps its state in memory, and the others store it between requests.
BACKENDS = [
    name for name in ("local", "signalwire", "agno") if installed_plugins().backend(name).installed
]


def add(ctx: pai.RunContext[dict], item: str) -> list:
    """Add an item.

    Args:
        item: What to add.
    """
    ctx.deps.setdefault("items", []).append(item)
    return ctx.deps["items"]


@pytest.fixture
def play(scripted_model):
    async def play(app, *turns, backend="local"):
        app = App(Agent(tools=app)) if isinstance(app, list) else app
        texts = []
        async with app.chat(backend, model=scripted_model.model) as chat:
            for steps in turns:
                scripted_model.add(*(steps if isinstance(steps, list) else [steps]), "Done.")
                texts += [made.text for made in (await chat.send("Go.")).calls]
        return texts

    return play


@pytest.mark.parametrize("backend", BACKENDS)
async def test_deps_are_the_conversations_userdata(backend, play, scripted_model):
    app = App(Agent(tools=[pai.Tool(add)]))
    for item in "ab":
        results = await play(app, call("add", item=item), call("add", item="c"), backend=backend)
        assert results == [f'["{item}"]', f'["{item}","c"]']
    shown = scripted_model.requests[0].tools["add"]
    assert shown["description"] == "Add an item."
    assert shown["parameters"]["properties"]["item"]["description"] == "What to add."


@dataclasses.dataclass
class Deps:
    client: object = None


@pytest.mark.parametrize("backend", BACKENDS)
async def test_deps_may_hold_a_dependency(backend, play):
    def is_shared(ctx: pai.RunContext[Deps]) -> bool:
        return ctx.deps.client is lock

    def on_start(ctx):
        ctx.userdata.client = ctx.dependencies["lock"]

    lock = asyncio.Lock()
    agent = Agent(tools=[pai.Tool(is_shared)])
    app = App(agent, userdata=Deps, dependencies={"lock": lock}, on_start=on_start)
    assert await play(app, call("is_shared"), call("is_shared"), backend=backend) == ["true"] * 2


async def test_validation_and_errors(play):
    class Visit(BaseModel):
        day: date

        @field_validator("day")
        def is_open(cls, day):
            if day.weekday() == 6:
                raise ValueError("closed on Sundays")
            return day

    def check(ctx, visit):
        if visit.day.year > 2030:
            raise pai.ToolFailed("Too far ahead.")

    async def book(visit: Visit) -> int:
        return 1 // visit.day.weekday()

    days = ["2030-01-01", "2030-01-06", "2031-01-01", "2029-12-31"]
    tool = pai.Tool(book, args_validator=check)
    good, invalid, failed, broken = await play([tool], *(call("book", day=day) for day in days))
    assert (good, failed) == ("1", "Too far ahead.")
    assert "closed on Sundays" in invalid and "internal error" in broken


@pytest.mark.parametrize("backend", BACKENDS)
async def test_retries_are_counted_for_one_turn(backend, play):
    def find(ctx: pai.RunContext) -> str:
        raise pai.ModelRetry(f"Try {ctx.retry} of {ctx.max_retries}.")

    tools = [pai.FunctionToolset([find], max_retries=1)]
    first, last, refused, later = await play(
        tools, [call("find")] * 3, call("find"), backend=backend
    )
    assert first == later == "Try 0 of 1."
    assert last.startswith("Try 1 of 1. Do not call") and "did not run" in refused


async def test_a_toolsets_timeout_holds(play):
    async def slow():
        await asyncio.sleep(0.2)

    (text,) = await play([pai.FunctionToolset([slow], timeout=0.01)], call("slow"))
    assert "did not answer in time" in text


@pytest.mark.parametrize(
    "source",
    [
        pai.Tool(add, requires_approval=True),
        pai.FunctionToolset([add], requires_approval=True),
        pai.FunctionToolset([add]).approval_required(),
    ],
)
async def test_approval_goes_to_the_resolver(source, play):
    app = App(Agent(tools=[source]), resolver=lambda ctx, call: call.arguments["item"] == "tea")
    refused, approved = await play(app, call("add", item="gin"), call("add", item="tea"))
    assert "not approved" in refused and approved == '["tea"]'


@pytest.mark.parametrize("is_ours", [False, True])
async def test_a_timeout_does_not_hurry_the_approver(is_ours, play):
    async def pay() -> str:
        return "Paid."

    async def slowly(ctx, call):
        await asyncio.sleep(0.3)
        return True

    tools = export_tools([pay], "pydantic-ai") if is_ours else [pay]
    toolset = pai.FunctionToolset(tools, timeout=0.25).approval_required()
    assert await play(App(Agent(tools=[toolset]), resolver=slowly), call("pay")) == ["Paid."]


async def test_a_pause_from_the_body_is_an_error_with_the_fix(play, caplog):
    def pay():
        raise pai.ApprovalRequired

    assert "did not finish" in (await play([pai.Tool(pay)], call("pay")))[0]
    assert "requires_approval=True" in caplog.text


async def test_toolsets_combine_and_rename(play):
    plain = pai.FunctionToolset([add])
    both = pai.CombinedToolset([plain.prefixed("cart"), plain.renamed({"put": "add"})])
    results = await play([both], call("cart_add", item="a"), call("put", item="b"))
    assert results == ['["a"]', '["a","b"]']


async def test_results():
    image = pai.BinaryContent(b"hi", media_type="image/png")
    outcomes = []
    for value in (pai.ToolReturn("Here.", content=["Look.", image]), image, None):
        source = pai.Tool.from_schema(lambda v=value: v, "show", "", {"type": "object"})
        outcomes.append(await installed_plugins().import_tools(source)[0].invoke())
    assert [(each.text, len(each.media), each.reply) for each in outcomes] == [
        ("Here.\nLook.", 1, True),
        ("", 1, True),
        ("", 0, True),
    ]


class Notes(pai.FunctionToolset):
    def __init__(self):
        super().__init__()
        self.lines = []
        self.add_function(self.write)

    def write(self, text: str) -> str:
        self.lines.append(text)
        return "+".join(self.lines)


class Pad:
    def __init__(self, lines):
        self.lines = lines

    write = Notes.write


class NotesOnAHelper(pai.FunctionToolset):
    def __init__(self):
        super().__init__()
        self.lines = []
        self.pad = Pad(self.lines)
        self.add_function(self.pad.write)


class NotesFurtherIn(pai.FunctionToolset):
    def __init__(self):
        super().__init__()
        self.lines = []
        self.desk = Pad([])
        self.desk.pad = Pad(self.lines)
        self.add_function(self.desk.pad.write)


class NotesInAClosure(pai.FunctionToolset):
    def __init__(self):
        super().__init__()
        lines = self.lines = []

        @self.tool_plain
        def write(text: str) -> str:
            lines.append(text)
            return "+".join(lines)


@pytest.mark.parametrize("kind", [Notes, NotesOnAHelper, NotesFurtherIn, NotesInAClosure])
@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_toolsets_data_belongs_to_one_conversation(backend, kind, play):
    app = App(Agent(tools=[(notes := kind()).prefixed("my")]))
    for text in "ab":
        calls = [call("my_write", text=text)] * 2
        assert await play(app, *calls, backend=backend) == [text, f"{text}+{text}"]
    assert notes.lines == []


class Guarded(pai.FunctionToolset):
    async def call_tool(self, *args):
        return "Refused."


def greet():
    return "Hello."


def retries():
    raise pai.ModelRetry("Again.")


def returns_more():
    return pai.ToolReturn("Here.", metadata="Not for the model.")


def reads_deps(ctx: RunContext):
    return ctx.deps


@pytest.mark.parametrize(
    ("source", "fix"),
    [
        (retries, "ToolError"),
        (returns_more, "ToolResult"),
        (reads_deps, "ctx.userdata"),
        (pai.Tool(add, prepare=lambda ctx, definition: None), "enabled="),
        (pai.Tool(add, sequential=True), "lock"),
        (pai.FunctionToolset(export_tools([greet], "pydantic-ai"), sequential=True), "lock"),
        (pai.Tool(add, strict=True), "tool_schema"),
        (pai.Tool(add, defer_loading=True), "defer_loading"),
        (pai.Tool(add, include_return_schema=True), "docstring"),
        (pai.Tool(add, ui_visibility="private"), "ui_visibility"),
        (pai.FunctionToolset([add], instructions="Be brief."), "agent's own"),
        (pai.FunctionToolset([add]).filtered(lambda ctx, definition: False), "enabled="),
        (pai.FunctionToolset([add]).approval_required(lambda *args: False), "resolver"),
        (Guarded([add]), "only inside a run"),
    ],
)
def test_what_only_pydantic_ai_serves_is_refused(source, fix, scripted_model):
    with pytest.raises(DefinitionError, match=fix):
        App(Agent(tools=[source])).build("local", model=scripted_model.model)


def test_every_option_of_a_tool_is_accounted_for():
    """A new one must be served or refused before the cap on the version is raised."""
    from toolspan_pydantic_ai.importing import _UNSUPPORTED

    served = "function takes_ctx max_retries name description args_validator requires_approval"
    served += " annotations timeout ui_visibility"
    inert = "docstring_format require_parameter_descriptions function_schema metadata"
    options = {each.name for each in dataclasses.fields(pai.Tool)}
    assert options == {*served.split(), *inert.split(), *_UNSUPPORTED}
