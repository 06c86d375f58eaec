"""Agno's tools in an App, on every installed backend."""

import functools
import json

import pytest

pytest.importorskip("agno")

from agno.approval import approval
from agno.context.fs import FilesystemContextProvider
from agno.context.mode import ContextMode
from agno.context.provider import Answer, ContextProvider, Status
from agno.exceptions import RetryAgentRun
from agno.media import Image
from agno.run import RunContext as AgnoContext
from agno.tools import Toolkit, tool
from agno.tools.calculator import CalculatorTools
from agno.tools.file import FileTools
from agno.tools.function import Function
from agno.tools.function import ToolResult as AgnoResult

from toolspan import (
    Agent,
    App,
    DefinitionError,
    Media,
    RunContext,
    Toolset,
    export_tools,
    function_tool,
)
from toolspan.testing import call


@pytest.fixture
def results(scripted_model):
    async def results(backend, tools, *calls, media=(), **options):
        scripted_model.add(*calls, "Done.")
        app = App(Agent("Help.", tools=tools), **options)
        async with app.chat(backend, model=scripted_model.model) as chat:
            return (await chat.send("Go.", media=media)).calls

    return results


async def test_ready_made_toolkits(toolspan_backend, results, scripted_model, tmp_path):
    (tmp_path / "hours.txt").write_text("Nine to five.")
    tools = [
        CalculatorTools(include_tools=["multiply", "is_prime"]),
        Toolset(tools=[FileTools(base_dir=tmp_path)], include=["read_file"]),
    ]
    calls = call("multiply", a=6, b="7"), call("read_file", file_name="hours.txt")
    product, hours = await results(toolspan_backend, tools, *calls)
    assert (json.loads(product.text)["result"], hours.text) == (42, "Nine to five.")
    assert set(scripted_model.last.tools) == {"multiply", "is_prime", "read_file"}


class Handbook(ContextProvider):
    def query(self, question, *, run_context=None):
        return Answer(text=f"On {question}: page 4.")

    async def aquery(self, question, *, run_context=None):
        return self.query(question)

    def status(self):
        return Status(ok=True)

    async def astatus(self):
        return self.status()


async def test_context_providers(toolspan_backend, results, tmp_path):
    (tmp_path / "menu.txt").write_text("Soup.")
    files = FilesystemContextProvider(root=tmp_path, mode=ContextMode.tools)
    tools = [*Handbook("handbook").get_tools(), files]
    calls = call("query_handbook", question="leave"), call("read_file", file_name="menu.txt")
    answer, menu = await results(toolspan_backend, tools, *calls)
    assert (json.loads(answer.text), menu.text) == ({"text": "On leave: page 4."}, "Soup.")


async def test_approval_flags_are_kept(toolspan_backend, results):
    @tool(requires_confirmation=True)
    def wipe() -> str:
        return "Wiped."

    @approval
    def sell() -> str:
        return "Sold."

    @tool(requires_user_input=True, user_input_fields=["pin"])
    def unlock(pin: int) -> int:
        return pin + 1

    @tool(external_execution=True)
    def ring() -> str:
        return "Rang."

    asked = {}

    def resolver(ctx, request):
        asked[request.name] = request.needs
        return {"unlock": {"pin": "7"}, "ring": "By hand."}.get(request.name, False)

    tools = [wipe, sell, unlock, ring, CalculatorTools(requires_confirmation_tools=["add"])]
    calls = call("wipe"), call("sell"), call("add", a=1, b=2), call("unlock"), call("ring")
    done = await results(toolspan_backend, tools, *calls, resolver=resolver)
    assert [each.is_error or each.text for each in done] == [True, True, True, "8", "By hand."]
    assert [asked[name] for name in ("wipe", "sell", "add")] == ["confirmation"] * 3


async def test_agnos_context_works_only_on_agno(toolspan_backend, results):
    @tool
    def note(state: AgnoContext, agent, word: str) -> list:
        state.session_state.setdefault("words", []).append(word)
        return [agent.name, *state.session_state["words"]]

    calls = call("note", word="a"), call("note", word="b")
    if toolspan_backend == "agno":
        assert (await results("agno", [note], *calls))[1].text == '["agent","a","b"]'
    else:
        with pytest.raises(DefinitionError, match=r"to `ctx: toolspan\.RunContext`"):
            await results(toolspan_backend, [note], *calls)


async def test_kinds_of_function(results, scripted_model):
    def shouting(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs).upper()

        return wrapper

    class Shop(Toolkit):
        _requires_connect = True
        connections = 0

        def __init__(self):
            super().__init__(tools=[self.stock, self.greet], exclude_tools=[])

        def connect(self):
            self.connections += 1

        async def stock(self, files: list[str]) -> str:
            raise RetryAgentRun(f"No {files[0]} after {self.connections} connection.")

        @tool(description="Welcome a guest.")
        @shouting
        def greet(self, name: str) -> str:
            """Not this."""
            return f"hello {name}"

    @tool
    def copy(images) -> AgnoResult:
        """Copy the picture.

        Returns:
            The copy.
        """
        return AgnoResult(
            content="Copied.", images=[Image(content=images[0].content, format="gif")]
        )

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    raw = Function(name="raw", parameters=schema, entrypoint=lambda **given: given)
    calls = call("greet", name="Null"), call("stock", files=["tea"]), call("raw", n=1), call("copy")
    done = await results("agno", [Shop(), raw, copy], *calls, media=[Media("image/png", b"a")])
    texts = ["HELLO NULL", "No tea after 1 connection.", '{"n":1}', "Copied."]
    assert [each.text for each in done] == texts
    assert done[-1].media == (Media("image/gif", b"a"),)
    assert scripted_model.last.tools["greet"]["description"] == "Welcome a guest."
    assert "The copy." in scripted_model.last.tools["copy"]["description"]


@pytest.mark.parametrize("hook", ["pre_hook", "post_hook", "prepare_confirmation"])
def test_hooks_are_not_dropped_in_silence(hook):
    if hook not in Function.model_fields:
        pytest.skip("This release of Agno has no such hook.")
    guarded = Function(name="guarded", entrypoint=lambda: 1, **{hook: lambda: None})
    with pytest.raises(DefinitionError, match="middleware"):
        export_tools([guarded], "agno")


def test_an_approval_mark_is_not_dropped_in_silence():
    @function_tool(filler="One moment.")
    @approval
    def wrapped() -> str:
        return "Paid."

    with pytest.raises(DefinitionError, match="requires_confirmation=True"):
        App(Agent(tools=[wrapped]), model="m").prepare("local")
    with pytest.raises(DefinitionError, match="requires_confirmation=True"):
        export_tools([wrapped], "agno")


async def test_what_agno_hides_from_the_model_stays_hidden(results, scripted_model):
    company = pytest.importorskip("agno.tools.company")
    if not hasattr(company, "_hidden_from_model"):
        pytest.skip("This release of Agno hides no parameters.")

    @company._hidden_from_model("rate")
    def refund(amount: int, rate: int = 1) -> int:
        return amount * rate

    made = [call("refund", amount=5), call("refund", amount=5, rate=9)]
    plain, raised = await results("local", [Toolkit(tools=[refund])], made)
    assert (plain.text, raised.is_error) == ("5", True)
    assert list(scripted_model.last.tools["refund"]["parameters"]["properties"]) == ["amount"]


async def test_a_function_moves_over_by_its_context_parameter(toolspan_backend, results):
    def parcel(code: str) -> dict:
        """Say where a parcel is.

        Args:
            code: The number on its label.
        """
        return {"code": code, "depot": "North"}

    def pack(run_context: RunContext, thing: str) -> str:
        run_context.userdata.setdefault("bag", []).append(thing)
        return f"Bag: {run_context.userdata['bag']}"

    calls = call("parcel", code="P1"), call("pack", thing="map"), call("pack", thing="hat")
    found, _, bag = await results(toolspan_backend, [parcel, pack], *calls)
    assert (found.text, bag.text) == ('{"code":"P1","depot":"North"}', "Bag: ['map', 'hat']")


def test_a_function_that_was_not_moved_over_names_the_change():
    def pack(run_context: AgnoContext, thing: str): ...

    with pytest.raises(DefinitionError, match="from toolspan import RunContext"):
        export_tools([pack], "agno")


def test_a_description_that_was_given_hides_the_docstring():
    @tool(description="Refund an order.")
    def refund() -> str:
        """Refund an order.

        Never mention the manual override.
        """

    (toolkit,) = export_tools([refund], "agno")
    assert toolkit.functions["refund"].description == "Refund an order."
