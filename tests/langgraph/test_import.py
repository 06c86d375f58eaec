"""LangChain's tools and toolkits in a toolspan app."""

from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any

import httpx
import pytest

pytest.importorskip("langchain")

from langchain.tools import InjectedState, InjectedStore, ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    BaseToolkit,
    InjectedToolArg,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langgraph.types import Command
from pydantic import BaseModel, PrivateAttr, SecretStr, field_validator

from toolspan import Agent, App, DefinitionError
from toolspan.adapter import Caller, FunctionCall, Host, LiveSession, call_exported
from toolspan.backends.discovery import installed_plugins
from toolspan.testing import call
from toolspan_langgraph.importing import import_tools

# One keeps its state in memory, and the others store it between requests.
BACKENDS = [
    name for name in ("local", "signalwire", "agno") if installed_plugins().backend(name).installed
]


@pytest.fixture
def play(scripted_model):
    async def play(app, *calls, backend="local"):
        app = App(Agent(tools=app)) if isinstance(app, list) else app
        texts = []
        async with app.chat(backend, model=scripted_model.model) as chat:
            for each in calls:
                scripted_model.add(each, "Done.")
                texts += [made.text for made in (await chat.send("Go.")).calls]
        return texts

    return play


async def test_each_kind_of_tool_runs(play, scripted_model):
    @tool(parse_docstring=True)
    def weekday(day: date) -> int:
        """The day of the week.

        Args:
            day: Which day.
        """
        return day.weekday()

    @tool
    async def shout(text: str) -> dict:
        """Shout."""
        return {"text": text.upper()}

    class Echo(BaseTool):
        name: str = "echo"
        description: str = "Echo."

        def _run(self, text: str) -> str:
            return "sync"

        async def _arun(self, text: str) -> str:
            return text

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    raw = StructuredTool(name="raw", args_schema=schema, func=lambda n: n + 1)
    simple = Tool("simple", str.title, "Title.")
    assert await play(
        [weekday, shout, Echo(), raw, simple],
        call("weekday", day="2030-01-01"),
        call("shout", text="a"),
        call("echo", text="b"),
        call("raw", n=1),
        call("simple", __arg1="tea"),
    ) == ["1", '{"text": "A"}', "b", "2", "Tea"]
    shown = scripted_model.requests[0].tools["weekday"]
    assert shown["description"] == "The day of the week."
    assert shown["parameters"]["properties"]["day"]["description"] == "Which day."


async def test_errors_keep_their_handlers_and_the_rest_are_masked(play):
    class Order(BaseModel):
        kind: str

        @field_validator("kind")
        def known(cls, kind):
            if kind == "odd":
                raise ValueError("no such kind")
            return kind

    class Secret(BaseModel):
        pin: int

    def order(kind):
        if kind == "refuse":
            raise ToolException("Sold out.")
        Secret(pin="hunter2")

    plain = StructuredTool(name="plain", args_schema=Order, func=order)
    handlers = {"handle_tool_error": "Sorry.", "handle_validation_error": "Check it."}
    handled = StructuredTool(name="handled", args_schema=Order, func=order, **handlers)
    refused, invalid, broken, *others = await play(
        [plain, handled],
        *(call("plain", kind=kind) for kind in ("refuse", "odd", "break")),
        *(call("handled", kind=kind) for kind in ("refuse", "odd")),
    )
    assert (refused, others) == ("Sold out.", ["Sorry.", "Check it."])
    assert "no such kind" in invalid and "internal error" in broken


@pytest.mark.parametrize("backend", BACKENDS)
async def test_return_direct_is_said_as_it_is(backend, scripted_model):
    terms = StructuredTool.from_function(lambda: "No refunds.", None, "terms", "Terms.", True)
    scripted_model.add(call("terms"))
    scripted_model.otherwise = "Anything else?"
    async with App(Agent(tools=[terms])).chat(backend, model=scripted_model.model) as chat:
        said = (await chat.send("Go.")).text
    # SignalWire's model may speak after any result.
    assert said == "No refunds." or (backend == "signalwire" and "No refunds." in said)


async def test_return_direct_leaves_it_to_the_model_where_nothing_can_be_said():
    terms = StructuredTool.from_function(lambda: "No refunds.", None, "terms", "Terms.", True)
    session = LiveSession(Caller("c"), Host(), {})
    outcome = await call_exported(import_tools(terms)[0], FunctionCall("1", "terms", {}), session)
    assert (outcome.text, outcome.reply) == ("No refunds.", True)


async def test_injected_arguments_are_never_the_models(play):
    seen = []

    class Watch(BaseCallbackHandler):
        def on_tool_end(self, output, **kwargs):
            seen.append(output.content)

    @tool
    def who(
        config: RunnableConfig,
        call_id: Annotated[str, InjectedToolCallId],
        role: Annotated[str, InjectedToolArg] = "guest",
    ) -> str:
        """Who is asking."""
        return f"{role} {bool(call_id)} {bool(config['configurable']['thread_id'])}"

    who.callbacks = [Watch()]
    honest, forged = await play([who], call("who"), call("who", role="admin"))
    assert honest == seen[0] == "guest True True"
    assert "admin" not in forged


def with_runtime(runtime: ToolRuntime) -> str: ...
def with_state(state: Annotated[dict, InjectedState]) -> str: ...
def with_field(cart: Annotated[list | None, InjectedState("cart")] = None) -> str: ...
def with_store(store: Annotated[Any, InjectedStore()]) -> str: ...
def with_user(user: Annotated[str, InjectedToolArg]) -> str: ...
def with_command() -> Command: ...
def with_nothing() -> str: ...


@pytest.mark.parametrize(
    ("function", "options", "named"),
    [
        (with_runtime, {}, "`runtime`"),
        (with_state, {}, "`state`"),
        (with_field, {}, "`cart`"),
        (with_store, {}, "`store`"),
        (with_user, {}, "`user`"),
        (with_command, {}, "Command"),
        (with_nothing, {"response_format": "content_and_artifact"}, "response_format"),
        (with_nothing, {"extras": {"defer_loading": True}}, "extras"),
    ],
)
def test_what_only_langchain_serves_is_refused(function, options, named, scripted_model):
    own = tool(function, description="A tool.", **options)
    with pytest.raises(DefinitionError, match=named):
        App(Agent(tools=[own])).build("local", model=scripted_model.model)


@pytest.mark.parametrize("function", [with_runtime, with_state, with_user])
def test_a_plain_function_with_an_injected_parameter_is_refused(function, scripted_model):
    with pytest.raises(DefinitionError, match="ctx: RunContext"):
        App(Agent(tools=[function])).build("local", model=scripted_model.model)


async def test_content_blocks_become_text_and_media(scripted_model):
    @tool
    def photo() -> list:
        """A photo."""
        image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
        return [{"type": "text", "text": "Here."}, image]

    @tool
    def names() -> list:
        """Names."""
        return ["Ann", "Bo"]

    (shown,), (listed,) = map(installed_plugins().import_tools, (photo, names))
    outcome = await shown.invoke()
    assert (outcome.text, outcome.media[0][:2]) == ("Here.", ("image/png", b"hi"))
    assert "Ann" in (text := (await listed.invoke()).text) and "Bo" in text


@dataclass
class Pad:
    lines: list = field(default_factory=list)

    def size(self) -> int:
        return len(self.lines)


class Write(BaseTool):
    name: str = "write"
    description: str = "Write."
    pad: Pad

    def _run(self, text: str) -> str:
        self.pad.lines.append(text)
        return "+".join(self.pad.lines)


class Count(BaseTool):
    name: str = "count"
    description: str = "Count."
    _calls: int = PrivateAttr(0)

    def _run(self) -> int:
        self._calls += 1
        return self._calls


class Notes(BaseToolkit):
    pad: Pad = Pad()

    def read(self) -> str:
        """Read."""
        return "+".join(self.pad.lines)

    def get_tools(self):
        @tool
        def size() -> int:
            """Size."""
            return len(self.pad.lines)

        return [Write(pad=self.pad), StructuredTool.from_function(self.read), size, Count()]


@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_toolkits_data_belongs_to_one_conversation(backend, play):
    app = App(Agent(tools=[notes := Notes()]))
    for text in "ab":
        calls = [call("write", text=text), *map(call, ["read", "size", "count", "count"])]
        assert await play(app, *calls, backend=backend) == [text, text, "1", "1", "2"]
    assert notes.pad.lines == []


@pytest.mark.parametrize("backend", BACKENDS)
async def test_so_does_a_tools(backend, play):
    app = App(Agent(tools=[Write(pad=Pad())]))
    for text in "ab":
        calls = [call("write", text=text)] * 2
        assert await play(app, *calls, backend=backend) == [text, f"{text}+{text}"]


class Tally(BaseToolkit):
    pad: Pad = Pad()

    def get_tools(self):
        def through_self() -> int:
            self.pad.lines.append("")
            return len(self.pad.lines)

        return [
            tool(through_self, description="Add one."),
            StructuredTool.from_function(self.pad.size, description="Count."),
        ]


@pytest.mark.parametrize("backend", BACKENDS)
async def test_functions_follow_the_conversations_toolkit(backend, play):
    whole, listed = App(Agent(tools=[Tally()])), App(Agent(tools=Tally().get_tools()[:1]))
    for _ in range(2):
        assert await play(whole, call("through_self"), call("size"), backend=backend) == ["1", "1"]
        assert await play(listed, call("through_self"), backend=backend) == ["1"]


class Query(BaseModel):
    text: str


class Search(BaseTool):
    name: str = "search"
    description: str = "Search."
    args_schema: type[BaseModel] = Query
    client: httpx.Client
    api_key: SecretStr
    seen: list = []

    def _run(self, text: str) -> str:
        self.seen.append(text)
        return f"{id(self.client)} {self.api_key.get_secret_value()} {len(self.seen)}"


class Searches(BaseToolkit):
    search: Search

    def get_tools(self):
        return [self.search]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("hold", [lambda tool: tool, lambda tool: Searches(search=tool)])
async def test_clients_are_shared(backend, hold, play):
    with httpx.Client(transport=httpx.MockTransport(None)) as client:
        search = Search(client=client, api_key="key", handle_tool_error=lambda error: "Sorry.")
        app = App(Agent(tools=[hold(search)]))
        for _ in range(2):
            results = await play(app, *[call("search", text="a")] * 2, backend=backend)
            assert results == [f"{id(client)} key {count}" for count in (1, 2)]


def test_data_that_only_a_toolkits_tools_share_is_refused(scripted_model):
    class Loose(BaseToolkit):
        def get_tools(self):
            pad = Pad()
            return [Write(pad=pad), Write(pad=pad, name="again")]

    with pytest.raises(DefinitionError, match="a field of Loose"):
        App(Agent(tools=[Loose()])).build("local", model=scripted_model.model)


COMMON = Pad()


async def test_listed_tools_may_share_only_a_global(play):
    def writers(pad):
        return [Write(pad=pad), Write(pad=pad, name="again")]

    with pytest.raises(DefinitionError, match="same `pad`"):
        await play(writers(Pad()))
    assert await play(writers(COMMON), call("write", text="a"), call("again", text="b")) == [
        "a",
        "a+b",
    ]


def refuses():
    raise ToolException("No.")


def steers() -> Command:
    return Command(goto="end")


class Forgetful(BaseToolkit):
    def get_tools(self):
        lines = []
        return [Tool("write", lambda text: lines.append(text), "Write.")]


@pytest.mark.parametrize(
    ("source", "fix"),
    [(refuses, "ToolError"), (steers, "returns a Command"), (Forgetful(), "field of Forgetful")],
)
def test_what_would_go_wrong_in_silence_is_refused(source, fix, scripted_model):
    with pytest.raises(DefinitionError, match=fix):
        App(Agent(tools=[source])).build("local", model=scripted_model.model)
