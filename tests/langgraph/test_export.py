"""toolspan's tools inside real LangChain agents and graphs."""

import asyncio
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated

import pytest

pytest.importorskip("langchain")

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command

from toolspan import (
    Agent,
    App,
    Choices,
    ConfigError,
    DefinitionError,
    RunContext,
    ToolError,
    export_tools,
    function_tool,
)
from toolspan.backends.discovery import installed_plugins
from toolspan.testing import call
from toolspan_langgraph.middleware import ToolspanMiddleware, Userdata

THREAD = {"configurable": {"thread_id": "one"}}
GO = {"messages": [("user", "Go.")]}
APPROVE = {"decisions": [{"type": "approve"}]}


@dataclass
class Cart:
    items: list = field(default_factory=list)
    total: int = 0


async def add(ctx: RunContext, item: str, wait: float = 0) -> str:
    await asyncio.sleep(wait)
    ctx.userdata.setdefault("items", []).append(item)
    ctx.userdata["total"] = ctx.userdata.get("total", 0) + 5
    return "Added."


@function_tool(requires_confirmation=True)
def pay(ctx: RunContext, amount: int) -> str:
    ctx.userdata["total"] = ctx.userdata.get("total", 0) - amount
    return "Paid."


@pytest.fixture
def model(scripted_model):
    scripted_model.otherwise = "Done."
    return ChatOpenAI(model="scripted", base_url=scripted_model.url, api_key="scripted")


@pytest.fixture
def agent_with(model):
    """Agents from one test share a checkpointer, as replicas do."""
    saver = InMemorySaver()

    def agent_with(*tools, middleware=(ToolspanMiddleware(),)):
        exported = export_tools(tools, "langchain")
        return create_agent(model, exported, middleware=middleware, checkpointer=saver)

    return agent_with


@pytest.fixture
def graph_with(model):
    class State(MessagesState):
        userdata: Annotated[dict, Userdata]

    def graph_with(*tools):
        exported = export_tools(tools, "langchain")
        graph = StateGraph(State)
        bound = model.bind_tools(exported)
        graph.add_node("model", lambda state: {"messages": bound.invoke(state["messages"])})
        graph.add_node("tools", ToolNode(exported))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
        return graph.compile(checkpointer=InMemorySaver())

    return graph_with


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    async def invoke(agent, given=GO, config=THREAD, **options):
        if request.param == "sync":
            return agent.invoke(given, config, **options)
        return await agent.ainvoke(given, config, **options)

    return invoke


def results(state):
    return [each.text for each in state["messages"] if each.type == "tool"]


async def test_tools_validate_run_and_mask(agent_with, scripted_model, invoke):
    def weekday(day: date, config: str = "", runtime: str = "") -> dict:
        """The day of the week."""
        return {"weekday": 1 // day.weekday(), "rest": config + runtime}

    scripted_model.add(
        [
            call("weekday", day="2030-01-01", config="a", runtime="b"),
            call("weekday", day="soon"),
            call("weekday", day="2029-12-31"),
        ]
    )
    state = await invoke(agent_with(weekday, middleware=()))
    good, invalid, broken = results(state)
    assert good == '{"weekday":1,"rest":"ab"}'
    assert "because of its arguments: day" in invalid
    assert "internal error" in broken
    assert [each.status for each in state["messages"][2:5]] == ["success", "error", "error"]
    assert scripted_model.requests[0].tools["weekday"] == function_tool(weekday).definition()


@pytest.mark.parametrize("kind", ["agent_with", "graph_with"])
async def test_parallel_writes_all_persist(kind, request, scripted_model, invoke):
    agent = request.getfixturevalue(kind)(add)
    scripted_model.add([call("add", item="tea", wait=0.05), call("add", item="jam")], "Done.")
    await invoke(agent)
    scripted_model.add(call("add", item="egg"), "Done.", call("add", item="ham"))
    await invoke(agent)
    stored = agent.get_state(THREAD).values["userdata"]
    assert (sorted(stored["items"]), stored["total"]) == (["egg", "jam", "tea"], 15)
    other = await invoke(agent, config={"configurable": {"thread_id": "two"}})
    assert other["userdata"] == {"items": ["ham"], "total": 5}
    totals = [each.values["userdata"].get("total", 0) for each in agent.get_state_history(THREAD)]
    assert totals == sorted(totals, reverse=True) and totals[-1] == 0


async def test_the_context_is_the_graphs(agent_with, scripted_model, invoke):
    def look(ctx: RunContext) -> list:
        ctx.userdata = Cart(["tea"], ctx.userdata.total + 1)
        return [ctx.session.id, ctx.dependencies, ctx.session.history, ctx.session.backend]

    scripted_model.add(call("look"))
    state = await invoke(agent_with(look), GO | {"userdata": Cart(total=2)}, context="db")
    assert results(state) == ['["one","db",[["user","Go."]],"langchain"]']
    assert state["userdata"] == Cart(["tea"], 3)


async def test_userdata_that_would_be_lost_stops_the_run(agent_with, scripted_model, invoke):
    scripted_model.add(call("add", item="tea"))
    with pytest.raises(DefinitionError, match="ToolspanMiddleware"):
        await invoke(agent_with(add, middleware=()))


async def test_a_resumed_call_sees_what_its_batch_wrote(agent_with, scripted_model, invoke):
    scripted_model.add([call("pay", amount="2"), call("add", item="tea")])
    (pause,) = (await invoke(agent_with(add, pay)))["__interrupt__"]
    assert pause.value["action_requests"] == [{"name": "pay", "args": {"amount": 2}}]
    state = await invoke(agent_with(add, pay), Command(resume=APPROVE))
    assert state["userdata"] == {"items": ["tea"], "total": 3}


async def test_each_approval_covers_one_call(agent_with, scripted_model, invoke):
    agent = agent_with(pay)
    scripted_model.add([call("pay", amount=1), call("pay", amount=2), call("pay", amount="x")])
    pauses = (await invoke(agent))["__interrupt__"]  # In the order that the threads got there.
    first, second = sorted(pauses, key=lambda e: e.value["action_requests"][0]["args"]["amount"])
    with pytest.raises(ValueError, match="decisions"):
        await invoke(agent, Command(resume={first.id: {"yes": True}}))
    no = {"decisions": [{"type": "reject", "message": "Too little."}]}
    state = await invoke(agent, Command(resume={first.id: no, second.id: APPROVE}))
    assert state["userdata"] == {"total": -2}
    assert results(state)[0].endswith("not approved. Too little.")


async def test_a_pause_never_repeats_a_tool_nodes_other_calls(graph_with, scripted_model, invoke):
    graph = graph_with(add, pay)
    scripted_model.add([call("add", item="tea"), call("pay", amount=2)], call("pay", amount=2))
    assert "by itself" in results(await invoke(graph))[1]
    state = await invoke(graph, Command(resume=APPROVE))
    assert state["userdata"] == {"items": ["tea"], "total": 3}


async def test_a_replay_has_the_same_key_and_the_old_state(agent_with, scripted_model, invoke):
    keys = []

    def charge(ctx: RunContext) -> str:
        keys.append(ctx.idempotency_key)
        ctx.userdata["count"] = ctx.userdata.get("count", 0) + 1
        raise ToolError("Declined.")

    agent = agent_with(charge)
    scripted_model.add(call("charge"), call("charge"))
    await invoke(agent)
    before = [each for each in agent.get_state_history(THREAD) if each.next == ("tools",)][-1]
    state = await invoke(agent, None, before.config)
    assert keys[0] == keys[2] != keys[1]
    assert state["userdata"] == {"count": 1}


async def test_an_agent_inside_a_graph_resumes_too(model, scripted_model, invoke):
    class State(MessagesState):
        userdata: Annotated[dict, Userdata]

    tools = export_tools([add, pay], "langchain")
    inner = create_agent(model, tools, middleware=[ToolspanMiddleware()])
    outer = StateGraph(State).add_node("shop", inner).add_edge(START, "shop")
    graph = outer.compile(checkpointer=InMemorySaver())
    scripted_model.add([call("add", item="tea"), call("pay", amount=2)])
    await invoke(graph)
    assert (await invoke(graph, Command(resume=APPROVE)))["userdata"]["total"] == 3


async def test_enabled_and_choices_follow_the_state(agent_with, scripted_model, invoke):
    @function_tool(enabled=lambda ctx: ctx.userdata.get("items"))
    def remove(item: Annotated[str, Choices(lambda ctx: ctx.userdata["items"])]) -> str:
        return "Removed."

    scripted_model.add(call("remove", item="tea"), call("add", item="tea"))
    scripted_model.add([call("remove", item="jam"), call("remove", item="tea")])
    early, _, wrong, right = results(await invoke(agent_with(add, remove)))
    assert "not available" in early and 'one of "tea"' in wrong and right == "Removed."
    first, _, later, _ = scripted_model.requests
    assert list(first.tools) == ["add"]
    assert later.tools["remove"]["parameters"]["properties"]["item"]["enum"] == ["tea"]


async def test_a_tool_can_be_invoked_outside_a_graph():
    (double,) = export_tools([function_tool(lambda n=1: n * 2, name="double")], "langchain")
    assert double.invoke({"n": 2}) == "4"
    asked = {"type": "tool_call", "id": "1", "name": "double", "args": {"n": "x"}}
    assert (await double.ainvoke(asked)).status == "error"


def test_tools_go_there_and_back_unchanged():
    @tool
    def own(runtime: ToolRuntime) -> str:
        """Its own."""

    exported, same = export_tools([pay, own], "langchain")
    assert same is own
    with pytest.raises(DefinitionError, match="needs confirmation"):
        App(Agent(tools=[exported])).build("local")


@pytest.mark.parametrize("need", [{"external_execution": True}, {"requires_user_input": ["item"]}])
def test_other_needs_are_refused(need):
    with pytest.raises(DefinitionError, match="more than a yes"):
        export_tools([function_tool(add, **need)], "langchain")


def test_it_is_no_backend():
    assert "langchain" not in installed_plugins().backends
    with pytest.raises(ConfigError, match="export_tools"):
        App(Agent()).build("langchain")


async def test_a_write_after_the_timeout_is_stored(agent_with, scripted_model):
    @function_tool(timeout=0.01)
    async def slow(ctx: RunContext) -> str:
        await asyncio.sleep(0.2)
        ctx.userdata["paid"] = True
        return "Paid."

    scripted_model.add(call("slow"))
    state = await agent_with(slow).ainvoke(GO, THREAD)
    assert (state["userdata"], scripted_model.last.results) == ({"paid": True}, ["Paid."])
