"""Code that is half toolspan's and half a platform's fails at definition, and names the fix."""

import functools
import pkgutil
import runpy

import pytest

from toolspan import Agent, App, DefinitionError, Toolset, export_tools, function_tool
from toolspan.testing import call

DECORATORS = [
    "livekit.agents:function_tool",
    "signalwire.livewire:function_tool",
    "signalwire_agents.livewire:function_tool",
    "agno.tools:tool",
    "agno.approval:approval",
    "smallestai.atoms.crew:function_tool",
    "agents:function_tool",
    "pipecat.workers.llm.tool_decorator:tool",
    "langchain_core.tools:tool",
]


def named(name):
    if name.startswith("langchain"):
        pytest.importorskip("langgraph")
    pytest.importorskip(name.partition(":")[0])
    return pkgutil.resolve_name(name)


def prepare(agent):
    return App(agent, model="m").prepare("local")


@pytest.mark.parametrize("base", [Agent, Toolset])
@pytest.mark.parametrize("name", [*DECORATORS, "signalwire:AgentBase.tool"])
def test_a_platforms_decorator_on_a_method(name, base):
    decorate = named(name)("pay") if "AgentBase" in name else named(name)

    class Paying:
        @decorate
        async def pay(self, amount: int) -> str:
            """Take a payment."""

    class Till(Paying, base): ...

    with pytest.raises(DefinitionError, match=r"Till\.pay .* toolspan import function_tool"):
        prepare(Till if base is Agent else Agent(tools=[Till()]))
    if base is Toolset:
        with pytest.raises(DefinitionError, match=r"Till\.pay"):
            export_tools(Till(), "local")


@pytest.mark.parametrize("name", [DECORATORS[0], DECORATORS[1], DECORATORS[5]])
async def test_such_a_method_still_works_when_it_is_passed_as_a_tool(name, scripted_model):
    class Till(Agent):
        def __init__(self):
            super().__init__(tools=[self.pay])

        @named(name)
        async def pay(self, amount: int) -> str:
            """Take a payment."""
            return f"{self.name} took {amount}."

    scripted_model.add(call("pay", amount=5), "Done.")
    async with App(Till).chat("local", model=scripted_model.model) as chat:
        assert (await chat.send("Pay.")).calls[0].text == "till took 5."


def test_other_decorators_and_a_platforms_objects_in_a_class_body_are_left_alone():
    class Till(Agent):
        sums = named("agno.tools.calculator:CalculatorTools")()

        @functools.cached_property
        def client(self): ...

        @staticmethod
        @functools.cache
        def rate(): ...

        @function_tool
        def pay(self): ...

    assert [tool.name for tool in prepare(Till).plan.tools] == ["pay"]


@pytest.fixture
def define(tmp_path):
    """Prepares the `Shop` agent, or else the function `work`, that some source defines."""

    def define(source):
        if sdk := next((each for each in ("agno", "livekit", "signalwire") if each in source), ""):
            pytest.importorskip(sdk)
        (tmp_path / "shop.py").write_text(f"from toolspan import *\n{source}\n")
        names = runpy.run_path(str(tmp_path / "shop.py"))
        return prepare(names.get("Shop") or Agent(tools=[names["work"]]))

    return define


AGNO = "from agno.exceptions import *\nfrom agno.tools.function import ToolResult as Result\n"
LIVEKIT = "from livekit.agents import llm\n"
LIVEWIRE = "from signalwire import livewire\n"
LEFT_OVER = {
    AGNO + "def work(): raise StopAgentRun('No.')": "reply=False",
    AGNO + "@function_tool\ndef work(): raise RetryAgentRun('No.')": "toolspan's ToolError",
    AGNO + "def work(): return Result(content='A')": r"ToolResult\(text, media\)",
    AGNO + "class No(RetryAgentRun): ...\ndef no(): raise No('')\ndef work(): no()": "ToolError",
    AGNO + "def work():\n from agno.exceptions import StopAgentRun as No\n raise No('')": "reply",
    "def work(images=None): ...": "ctx.media",
    "from agno.media import File\ndef work(papers: list[File] | None): ...": "ctx.media",
    "def work(team): ...": "team: RunContext",
    "from agno.team import Team\ndef work(team: 'Team'): ...": "ctx.agent",
    "import agno.agent\ndef work(boss: agno.agent.Agent): ...": "ctx.agent",
    "def work(run_context: RunContext): run_context.session_state['a'] = 1": "ctx.userdata",
    "def work(ctx: RunContext[dict]): return ctx.session.current_agent.name": "Use ctx.agent",
    "class Shop(Agent):\n def on_enter(self): self.session.current_agent": "Use ctx.agent",
    LIVEKIT + "def work(): raise llm.ToolError('No.')": "from toolspan import ToolError",
    LIVEKIT + "def work(): raise llm.StopResponse": "Return None",
    LIVEKIT + "def work(): return llm.ToolResult('A')": "toolspan's ToolResult",
    LIVEKIT + "class Work:\n def __call__(self): raise llm.ToolError('')\nwork = Work()": "import",
    LIVEKIT + "class Shop(Agent):\n def no(self): raise llm.ToolError('')\n"
    " @function_tool\n def work(self): self.no()": "from toolspan import ToolError",
    LIVEKIT + "@function_tool(flags=llm.ToolFlag.IGNORE_ON_ENTER)\ndef work(): ...": "import ToolF",
    LIVEKIT + "@llm.function_tool(flags=llm.ToolFlag.CANCELLABLE)\nasync def work(): ...": "flag",
    LIVEKIT + "class Work(llm.Toolset):\n @function_tool\n def pay(self): ...\n"
    "work = Work(id='till')": "from toolspan import Toolset",
    "from agno.tools import Toolkit\nclass Work(Toolkit):\n @function_tool\n def pay(self): ...\n"
    "work = Work(tools=[len])": "toolspan Toolset",
    LIVEKIT + "@llm.function_tool\nasync def work(c: RunContext): c.session.current_agent": "agent",
    "from agno.tools import tool\n@tool\ndef work(c: RunContext): c.session_state": "ctx.userdata",
    LIVEWIRE + "def work(): raise livewire.ToolError('No.')": "from toolspan import ToolError",
}


@pytest.mark.parametrize("source", LEFT_OVER, ids=lambda source: source.splitlines()[-1])
def test_a_platforms_name_in_a_function_that_toolspan_runs(define, source):
    with pytest.raises(DefinitionError, match=LEFT_OVER[source]):
        define(source)


@pytest.mark.parametrize(
    "source",
    [
        AGNO + "def work():\n try: ...\n except StopAgentRun: raise ToolError('No.')",
        AGNO + "def theirs(): raise StopAgentRun('')\ndef work(): return str([theirs])",
        "def work(images: list[str], files: str, team: str): ...",
        "def work(ctx: RunContext): ctx.native.session.current_agent, ctx.native.session_state",
        "class Web(Toolset):\n @function_tool\n def end(self): self.session.aclose()\nwork = Web()",
        "def work(order: dict): order.update(a=1); work(order)",
        "import functools, agno.team\ndef ask(team: agno.team.Team, text: str): ...\n"
        "work = functools.partial(ask, team=None)",
    ],
    ids=lambda source: source.splitlines()[-1],
)
def test_what_only_looks_half_moved_is_accepted(define, source):
    assert len(define(source).plan.tools) == 1
