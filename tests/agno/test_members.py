"""The built agent as a member of a team, and as a step of a workflow."""

import httpx
import pytest

pytest.importorskip("agno")

from agno.db.sqlite import SqliteDb
from agno.os import AgentOS
from agno.run.base import RunStatus
from agno.team import Team
from agno.workflow import Step as WorkflowStep
from agno.workflow import Workflow

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing import Step, call


@pytest.fixture
def bought():
    return []


@pytest.fixture(params=["toolspan.db", "other.db"], ids=["one database", "two databases"])
def db(request):
    return lambda: SqliteDb(db_file=request.param)


@pytest.fixture
def shop(build, bought, scripted_model):
    """Each one that is built stands for another process."""

    def buy(ctx: RunContext, item: str) -> list[str]:
        bought.append(item)
        ctx.userdata.setdefault("items", []).append(item)
        return ctx.userdata["items"]

    def model(request):
        last = request.messages[-1]
        if last["role"] == "tool":
            return last["content"]
        if "delegate_task_to_member" in request.tools:
            return call("delegate_task_to_member", member_id="shop", task=last["content"])
        return call("buy", item=last["content"])

    def shop(name="shop", **options):
        return build(App(Agent("Sell.", name=name, tools=[function_tool(buy, **options)])))

    scripted_model.otherwise = model
    return shop


@pytest.fixture(params=["team", "workflow"])
def around(request, db, native_model):
    def around(agent):
        if request.param == "team":
            model = type(native_model)(base_url=native_model.base_url, api_key="key")
            return Team([agent], id="outer", model=model, db=db(), telemetry=False)
        steps = [WorkflowStep(name="sell", agent=agent)]
        return Workflow(id="outer", steps=steps, db=db(), telemetry=False)

    return around


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
async def test_state_and_history_last(around, shop, bought, scripted_model, stream, is_async):
    for item, session in [("tea", "s"), ("pie", "another"), ("jam", "s")]:
        outer = around(shop())
        running = (outer.arun if is_async else outer.run)(item, session_id=session, stream=stream)
        if is_async:
            [each async for each in running] if stream else await running
        elif stream:
            list(running)
    assert bought == ["tea", "pie", "jam"]
    last = [each for each in scripted_model.requests if "buy" in each.tools][-1]
    assert (last.texts("user"), last.results) == (["tea", "jam"], ['["tea"]', '["tea","jam"]'])
    stored = outer.get_session(session_id="s")
    assert stored.runs[-1].content == '["tea","jam"]'
    assert "toolspan" not in stored.session_data
    conversation = await shop().aget_conversation("s:shop")
    assert conversation.session.userdata == {"items": ["tea", "jam"]}


async def test_an_approval_runs_once(around, shop, bought):
    def outer():
        return around(shop(requires_confirmation=True))

    first = await outer().arun("tea", session_id="s")
    assert (first.is_paused, bought) == (True, [])
    copies = [outer().get_run_output(first.run_id, "s") for _ in range(2)]
    for run in copies:
        if isinstance(outer(), Team):
            run.requirements[0].confirm()
        else:
            run.step_requirements[-1].executor_requirements[0]["confirmation"] = True
            run.step_requirements[-1].executor_requirements[0]["tool_execution"]["confirmed"] = True
    done = await outer().acontinue_run(copies[0])
    assert (done.status, done.content.endswith('["tea"]')) == (RunStatus.completed, True)
    await outer().acontinue_run(copies[1])
    assert bought == ["tea"]


async def test_two_apps_in_one_workflow_keep_their_own_state(shop, db):
    steps = [WorkflowStep(name=name, agent=shop(name)) for name in ("first", "second")]
    await Workflow(steps=steps, db=db(), telemetry=False).arun("tea", session_id="s")
    kept = [
        (await shop(n).aget_conversation(f"s:{n}")).session.userdata for n in ("first", "second")
    ]
    assert kept == [{"items": ["tea"]}, {"items": ['["tea"]']}]


async def test_a_failed_step_does_not_forget_its_call(shop, db, bought, scripted_model):
    def model(request):
        if not request.results:
            return call("buy", item="tea")
        return Step(status=400) if len(scripted_model.requests) == 2 else "Bought already."

    steps = [WorkflowStep(name="sell", agent=shop())]
    scripted_model.otherwise = model
    for _ in range(2):
        run = await Workflow(id="w", steps=steps, db=db(), telemetry=False).arun(
            "tea", session_id="s"
        )
    assert (bought, run.content) == (["tea"], "Bought already.")


async def test_a_team_served_by_agent_os(shop, db, native_model, bought):
    team = Team([shop()], id="outer", model=native_model, db=db(), telemetry=False)
    transport = httpx.ASGITransport(AgentOS(teams=[team], telemetry=False).get_app())
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        for item in ("tea", "jam"):
            form = {"message": item, "session_id": "s", "stream": "false"}
            run = (await client.post("/teams/outer/runs", data=form)).json()
    assert (run["content"], bought) == ('["tea","jam"]', ["tea", "jam"])


async def test_a_teams_copy_of_the_history_is_not_sent_too(shop, db, native_model, scripted_model):
    member = shop()
    member.add_history_to_context = True
    team = Team([member], model=native_model, db=db(), telemetry=False)
    for item in ("tea", "jam"):
        await team.arun(item, session_id="s")
    assert scripted_model.requests[-2].texts("user") == ["tea", "jam"]
