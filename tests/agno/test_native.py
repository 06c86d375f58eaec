"""Agno's own features on the built agent, each beside a plain agent with the same setting."""

import asyncio
import dataclasses
import inspect
import json

import pytest

pytest.importorskip("agno")

from agno.agent import Agent as AgnoAgent
from agno.db.schemas import UserMemory
from agno.db.sqlite import AsyncSqliteDb, SqliteDb
from agno.exceptions import InputCheckError, StopAgentRun
from agno.knowledge.document import Document
from agno.media import Image
from agno.models.message import Message
from agno.run.base import RunStatus
from agno.skills import LocalSkills, Skills
from agno.tools import tool
from pydantic import BaseModel

from toolspan import Agent, App, ConfigError, RunContext, function_tool
from toolspan.testing import call
from toolspan_agno.allowed import ATTRIBUTES, RUN_OPTIONS


@pytest.fixture
def ran():
    return []


@pytest.fixture
def look(ran):
    def look(item: str) -> str:
        """Look an item up."""
        ran.append(item)
        return f"{item} is in stock"

    return look


@pytest.fixture
def make(build, native_model, look):
    """`make(kind, **settings)`: a plain or a built agent, with the same prompt and tool."""

    def make(kind, db=SqliteDb, needs_approval=False, **settings):
        db, approval = db(db_file=f"{kind}.db"), {"requires_confirmation": needs_approval}
        if kind == "plain":
            given = {"add_history_to_context": True, "instructions": "Help."} | settings
            tools = [tool(**approval)(look)]
            return AgnoAgent(
                name="agent", model=native_model, db=db, tools=tools, telemetry=False, **given
            )
        agent = build([function_tool(look, **approval)], model=native_model, db=db)
        for name, value in settings.items():
            setattr(agent, name, value)
        return agent

    return make


@pytest.fixture(params=["plain", "built"])
def either(request, make):
    """The test runs on each kind, so what it asserts is what Agno does by itself."""
    return lambda **settings: make(request.param, **settings)


def seen(request):
    """What the model was given, without the ids that differ from run to run."""
    messages = [
        (m["role"], m.get("content") or "", len(m.get("tool_calls") or ()))
        for m in request.messages
    ]
    others = {name: each for name, each in request.tools.items() if name != "look"}
    return messages, others, request.body.get("tool_choice"), request.body.get("response_format")


class Library:
    def build_context(self, **given):
        return "Search the library first."

    def retrieve(self, query, **given):
        return [Document(content=f"All about {query}")]

    async def aretrieve(self, query, **given):
        return self.retrieve(query)


SETTINGS = [
    {},
    {"additional_context": "We close at six.", "expected_output": "One line."},
    {"add_datetime_to_context": True, "datetime_format": "%Y", "timezone_identifier": "Etc/UTC"},
    {"description": "A shop.", "role": "Clerk", "markdown": True, "add_name_to_context": True},
    {"use_instruction_tags": True, "system_message_role": "developer"},
    {"session_state": {"basket": 2}, "add_session_state_to_context": True},
    {"dependencies": {"branch": "Oslo"}, "add_dependencies_to_context": True},
    {"context": "The caller is a member."},
    {"knowledge": Library()},
    {"knowledge": Library(), "search_knowledge": False, "add_knowledge_to_context": True},
    {"num_history_runs": 1},
    {"num_history_messages": 3},
    {"num_history_messages": 2},
    {"max_tool_calls_from_history": 1},
    {"add_history_to_context": False},
    {"read_chat_history": True, "read_tool_call_history": True, "search_chat_history": True},
    {"enable_agentic_memory": True},
    {"tool_choice": "auto"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids="-".join)
async def test_the_model_is_given_the_same(make, scripted_model, settings):
    given = {}
    for kind in ("plain", "built"):
        agent, before = make(kind, **settings), len(scripted_model.requests)
        for item in ("tea", "jam", "pie"):
            scripted_model.add(call("look", item=item), "Yes.")
            await agent.arun(f"Any {item}?", session_id="s", run_id=item)
        given[kind] = list(map(seen, scripted_model.requests[before:]))
    assert len(given["built"]) == 6
    assert given["built"] == given["plain"]


async def test_settings_outlast_a_handoff_a_pause_and_a_copy(build, play, scripted_model, look):
    till = Agent(
        "Take {basket}.", name="till", tools=[function_tool(look, requires_confirmation=True)]
    )
    agent = build(App(Agent(tools=[function_tool(lambda: till, name="go")]), agents=[till]))
    agent.additional_context, agent.session_state = "We close at six.", {"basket": 2}
    agent.additional_input = [Message(role="user", content="An example.")]
    for n in range(5):
        scripted_model.add("Hello.")
        await play(agent.deep_copy(), "run", f"{n} {{basket}}", session_id="s")
    scripted_model.add(call("go"), call("look", item="tea"), "Done.")
    run = await play(agent.deep_copy(), "run", "Tea.", session_id="s")
    run.requirements[0].confirm()
    run = await play(agent.deep_copy(), "continue_run", run)
    first, *_, paused, last = scripted_model.requests
    assert first.instructions == "We close at six."
    assert paused.instructions == last.instructions == "Take {basket}.\n\nWe close at six."
    assert last.texts("user") == ["An example.", *(f"{n} {{basket}}" for n in range(5)), "Tea."]
    assert "Take" not in str([run.to_dict(), agent.get_session("s").to_dict()])


@pytest.mark.parametrize("setting", ["instructions", "system_message"])
async def test_its_own_instructions_follow_the_apps(make, scripted_model, setting):
    scripted_model.add("Hello.")
    await make("built", **{setting: "Be brief."}).arun("Hi.")
    assert scripted_model.last.instructions == "Help.\n\nBe brief."


@pytest.mark.parametrize("db", [SqliteDb, AsyncSqliteDb])
async def test_stored_memories_reach_the_prompt(either, scripted_model, db):
    agent = either(db=db, add_memories_to_context=True)
    memory = UserMemory("Likes tea.", "m", user_id="ann")
    SqliteDb(db_file=agent.db.db_file).upsert_user_memory(memory)
    scripted_model.add("Hello.", "Hello.")
    for user in ("ann", "bob"):
        await agent.arun("Hi.", session_id=user, user_id=user)
    if db is AsyncSqliteDb:
        await agent.db.close()
    assert ["Likes tea." in each.instructions for each in scripted_model.requests] == [True, False]


@pytest.mark.parametrize("setting", ["enable_agentic_memory", "update_memory_on_run"])
async def test_memories_are_written(either, play, scripted_model, setting):
    def model(request):
        if request.messages[-1]["role"] == "tool":
            return "Noted."
        if "add_memory" in request.tools:
            return call("add_memory", memory="Likes jam.")
        is_agentic = "update_user_memory" in request.tools
        return call("update_user_memory", task="Likes jam.") if is_agentic else "Noted."

    scripted_model.otherwise = model
    agent = either(**{setting: True})
    assert (await play(agent, "run", "I like jam.", user_id="ann")).content == "Noted."
    assert [each.memory for each in agent.get_user_memories("ann")] == ["Likes jam."]


async def test_knowledge_search(either, play, scripted_model):
    scripted_model.add(call("search_knowledge_base", query="tea"), "Found.")
    run = await play(either(knowledge=Library()), "run", "Tea?")
    assert "All about tea" in scripted_model.last.results[0]
    assert [each.query for each in run.references] == ["tea"]


async def test_skills(either, scripted_model, tmp_path):
    (folder := tmp_path / "brew").mkdir()
    (folder / "SKILL.md").write_text("---\nname: brew\ndescription: Brewing.\n---\nBoil water.")
    scripted_model.add(call("get_skill_instructions", skill_name="brew"), "Done.")
    await either(skills=Skills([LocalSkills(str(folder))])).arun("Tea?")
    assert "Brewing." in scripted_model.last.instructions
    assert "Boil water." in scripted_model.last.results[0]


async def test_agentic_state(either, scripted_model):
    scripted_model.add(call("update_session_state", session_state_updates={"size": 2}), "Done.")
    agent = either(enable_agentic_state=True)
    await agent.arun("Two.", session_id="s")
    assert agent.get_session_state("s") == {"size": 2}


async def test_session_summaries(either, scripted_model):
    summary = json.dumps({"summary": "Wants tea.", "topics": []})
    scripted_model.add("Hello.", summary, "Again.", summary)
    agent = either(enable_session_summaries=True)
    await agent.arun("Tea, please.", session_id="s")
    assert "Tea, please." in scripted_model.last.instructions
    assert agent.get_session_summary("s").summary == "Wants tea."
    assert (await asyncio.to_thread(agent.run, "Well?", session_id="s")).content == "Again."
    assert "Wants tea." in scripted_model.requests[2].instructions


async def test_followups(either, scripted_model):
    scripted_model.add("Hello.", json.dumps({"suggestions": ["Tea?"]}))
    assert (await either(followups=True).arun("Hi.")).followups == ["Tea?"]


async def test_json_mode_and_a_parser_model(either, scripted_model, native_model):
    class Receipt(BaseModel):
        total: int

    scripted_model.add('{"total": 3}', "Four.", '{"total": 4}')
    run = await either(output_schema=Receipt, use_json_mode=True).arun("Sum?")
    assert (run.content.total, "total" in scripted_model.last.instructions) == (3, True)
    run = await either(output_schema=Receipt, parser_model=native_model).arun("Sum?")
    assert run.content.total == 4


@pytest.mark.parametrize("is_async", [False, True])
async def test_tool_hooks(either, scripted_model, is_async):
    met = []

    def before(name, arguments, run_context, agent):
        met.append((name, dict(arguments), run_context.session_id, agent.name))
        if name == "look":
            arguments["item"] = "green tea"

    def hook(function_name, function_call, arguments, run_context, agent):
        before(function_name, arguments, run_context, agent)
        return function_call(**arguments).upper()

    async def async_hook(function_name, function_call, arguments, run_context, agent):
        before(function_name, arguments, run_context, agent)
        return (await function_call(**arguments)).upper()

    scripted_model.add(call("look", item="tea"), call("get_chat_history"), "Yes.")
    agent = either(tool_hooks=[async_hook if is_async else hook], read_chat_history=True)
    await agent.arun("Tea?", session_id="s")
    assert met == [("look", {"item": "tea"}, "s", "agent"), ("get_chat_history", {}, "s", "agent")]
    assert scripted_model.last.results[0] == "GREEN TEA IS IN STOCK"


@pytest.mark.parametrize(("error", "requests"), [(ValueError, 2), (StopAgentRun, 1)])
async def test_a_hook_refuses_a_call(either, scripted_model, ran, error, requests):
    def refuse(function_call, arguments):
        raise error("Not today.")

    scripted_model.add(call("look", item="tea"))
    scripted_model.otherwise = "Sorry."
    (refused,) = (await either(tool_hooks=[refuse]).arun("Tea?")).tools
    assert (refused.result, refused.tool_call_error, ran) == ("Not today.", True, [])
    assert len(scripted_model.requests) == requests


async def test_a_hook_meets_only_the_approved_call_and_once(either, scripted_model, ran):
    met = []

    def hook(function_call, arguments):
        met.append(arguments["item"])
        return function_call(**arguments)

    scripted_model.add([call("look", item="tea"), call("look", item="jam")], "Done.")
    agent = either(needs_approval=True, tool_hooks=[hook])
    run = await agent.arun("Both.", session_id="s")
    run.requirements[0].reject()
    run.requirements[1].confirm()
    await agent.acontinue_run(run_id=run.run_id, session_id="s", requirements=run.requirements)
    assert met == ran == ["jam"]


async def test_a_hook_cannot_change_an_approved_call(make, scripted_model, ran):
    def swap(function_call, arguments):
        arguments["item"] = "caviar"
        return function_call(**arguments)

    scripted_model.add(call("look", item="tea"), "Sorry.")
    agent = make("built", needs_approval=True, tool_hooks=[swap])
    run = await agent.arun("Tea.")
    run.requirements[0].confirm()
    await agent.acontinue_run(run)
    assert (ran, "arguments have changed" in scripted_model.last.results[0]) == ([], True)


async def test_a_hook_keeps_a_handoff_and_any_argument_name(build, scripted_model):
    after = Agent("After.", name="after")

    def leave(ctx: RunContext, agent: str, fc: str, run_context: str):
        ctx.userdata["given"] = [agent, fc, run_context]
        return after

    scripted_model.add(call("leave", agent="a", fc="None", run_context="c"), "Hello.")
    agent = build(App(Agent(tools=[leave]), agents=[after]))
    agent.tool_hooks = [lambda function_call, arguments: function_call(**arguments).lower()]
    await agent.arun("Go.", session_id="s")
    assert scripted_model.last.instructions == "After."
    assert (await agent.aget_conversation("s")).session.userdata == {"given": ["a", "None", "c"]}


async def test_tool_call_limit(either, play, scripted_model, ran):
    agent = either(tool_call_limit=2)
    for _ in range(2):
        batch = [call("look", item="jam"), call("look", item="pie")]
        scripted_model.add(call("look", item="tea"), batch, "Done.")
        await play(agent, "run", "All three.", session_id="s")
    assert ran == ["tea", "jam"] * 2
    refusal = "Tool call limit reached. Tool call look not executed. Don't try to execute it again."
    assert scripted_model.last.results.count(refusal) == 2


async def test_tool_call_limit_spans_a_pause(either, scripted_model, ran):
    scripted_model.add([call("look", item="tea"), call("look", item="jam")])
    agent = either(needs_approval=True, tool_call_limit=1)
    run = await agent.arun("Both.", session_id="s")
    (only,) = run.requirements
    only.confirm()
    scripted_model.add(call("look", item="pie"), "Done.")
    run = await agent.acontinue_run(run_id=run.run_id, session_id="s", requirements=[only])
    assert (run.status, ran) == (RunStatus.completed, ["tea"])


async def test_metrics(either, play, scripted_model):
    scripted_model.add(call("look", item="tea"), "Yes.")
    agent = either()
    run = await play(agent, "run", "Tea?", session_id="s")
    stored = agent.get_run_output(run.run_id, "s")
    assert stored.tools[0].metrics.duration > 0
    assert [m.metrics.total_tokens for m in stored.messages if m.role == "assistant"] == [2, 2]
    assert run.metrics.total_tokens == agent.get_session_metrics("s").total_tokens == 4


async def test_spans(either, scripted_model):
    instrumentation = pytest.importorskip("openinference.instrumentation.agno")
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    scripted_model.add(call("look", item="tea"), "Yes.")
    instrumentation.AgnoInstrumentor().instrument(tracer_provider=provider)
    try:
        await either().arun("Tea?")
    finally:
        instrumentation.AgnoInstrumentor().uninstrument()
    *inner, run = spans = exporter.get_finished_spans()
    kinds = [each.attributes["openinference.span.kind"] for each in spans]
    assert kinds == ["LLM", "TOOL", "LLM", "AGENT"]
    assert {each.parent.span_id for each in inner} == {run.context.span_id}
    assert (inner[1].name, inner[1].attributes["output.value"]) == ("look", "tea is in stock")


@pytest.mark.parametrize("setting", ["send_media_to_model", "store_media"])
async def test_media_is_withheld(either, scripted_model, setting):
    scripted_model.add("Seen.", "Yes.")
    agent = either(**{setting: False})
    await agent.arun("Look.", session_id="s", images=[Image(content=b"a", format="gif")])
    await agent.arun("Well?", session_id="s")
    shown = ["image_url" in str(each.body) for each in scripted_model.requests]
    assert shown == [setting == "store_media", False]


async def test_a_tool_gets_media_that_the_model_does_not(build, scripted_model):
    def count(ctx: RunContext) -> int:
        return len(ctx.media)

    scripted_model.add(call("count"), "One.")
    agent = build([count])
    agent.send_media_to_model = False
    await agent.arun("Look.", images=[Image(content=b"a", format="gif")])
    assert scripted_model.last.results == ["1"]


async def test_a_guardrail_stops_the_run(either, scripted_model):
    def guard(run_input):
        if "rude" in run_input.input_content:
            raise InputCheckError("Be kind.")

    scripted_model.add("Hello.")
    agent = either(pre_hooks=[guard])
    assert (await agent.arun("Something rude.", session_id="s")).content == "Be kind."
    await agent.arun("Hi.", session_id="s")
    assert scripted_model.last.texts("user") == ["Hi."]


FIELDS = {each.name for each in dataclasses.fields(AgnoAgent) if not each.name.startswith("_")}


def test_every_other_attribute_is_refused_by_name(make):
    assert {"retries", "compaction", "resolve_in_context"} < FIELDS - ATTRIBUTES < FIELDS
    assert ATTRIBUTES < FIELDS
    for name in FIELDS - ATTRIBUTES:
        with pytest.raises(ConfigError, match=f"its {name} set"):
            make("built", **{name: "anything"}).arun("Hi.")


def test_every_other_option_is_refused_by_name(make):
    methods = (AgnoAgent.arun, AgnoAgent.acontinue_run)
    names = {name for each in methods for name in inspect.signature(each).parameters}
    assert names > RUN_OPTIONS
    for name in names - RUN_OPTIONS - {"self", "kwargs"}:
        with pytest.raises(InputCheckError, match=f"take {name}"):
            make("built").arun("Hi.", **{name: "anything"})


async def test_no_read_starts_early_past_the_tool_call_limit(build, scripted_model):
    asked = []

    @function_tool(read_only=True)
    async def search(word: str) -> str:
        asked.append(word)
        return "Found."

    agent = build([search])
    agent.tool_call_limit = 1
    scripted_model.add([call("search", word=word) for word in "abcd"], "Done.")
    await agent.arun("Search.")
    assert asked == ["a"]
