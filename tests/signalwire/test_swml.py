"""The document, judged by the SDK's own validator, and the actions that follow it."""

import asyncio
import enum
import inspect
import time
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from toolspan import (
    Agent,
    App,
    DefinitionError,
    RunContext,
    Tool,
    ToolspanError,
    export_tools,
    function_tool,
)
from toolspan.testing import call as model_call


class Level(enum.Enum):
    LOW = 1
    HIGH = "high"


class Folder(BaseModel):
    """A folder."""

    name: str = Field(min_length=1)
    inside: list["Folder"] = []


LEAVES = [
    *(str, int, float, bool, None, Any, list, dict, date, datetime, Decimal, Level, Folder),
    *(Literal["a"], Literal[True], Literal[1, 2], Literal["a", 1, None]),
    Annotated[int, Field(ge=1, description="A count.")],
]
KINDS = st.recursive(
    st.sampled_from(LEAVES),
    lambda kinds: st.one_of(
        kinds.map(lambda kind: list[kind]),
        kinds.map(lambda kind: dict[str, kind]),
        st.tuples(kinds, kinds).map(lambda pair: tuple[pair]),
        st.tuples(kinds, kinds).map(lambda pair: list[pair[0]] | pair[1]),
    ),
    max_leaves=3,
)


def faults(agent, ai):
    assert agent.schema_utils.full_validation_available
    return agent.schema_utils.validate_verb("ai", ai)[1]


def shown(kind, *default):
    def take(value): ...

    take.__annotations__["value"] = Annotated[kind, Field(description="The value.")]
    take.__defaults__ = default or None
    return export_tools([take], "signalwire")[0]["parameters"]


def document(parameters):
    function = {"function": "take", "description": "Take.", "parameters": parameters}
    return {"prompt": {"text": "Help."}, "SWAIG": {"functions": [function]}}


def named(name, result="ok"):
    return function_tool(lambda: result, name=name)


def test_any_type_gives_a_schema_that_the_sdk_accepts(sdk):
    agent = sdk.AgentBase("judge")
    assert faults(agent, document({"type": "object", "properties": {"n": {"minimum": 1}}}))

    @settings(max_examples=150)
    @given(KINDS, st.sampled_from([(), (None,), (3,), ("a",), ([],)]))
    def check(kind, default):
        parameters = shown(kind, *default)
        assert not faults(agent, document(parameters))
        assert "The value." in str(parameters)

    check()


@pytest.mark.parametrize(
    "value",
    [
        True,
        {"type": ["string", "null"], "maxLength": 3},
        {"allOf": [{"type": "integer"}, {"minimum": 1}]},
        {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"type": "array", "items": True},
        {"type": "null"},
        {"anyOf": [{"type": "null"}, {"const": None}]},
        {"properties": {"a": {}}},
    ],
    ids=str,
)
def test_hand_written_schemas_are_accepted(sdk, value):
    schema = {"type": "object", "description": "At the top.", "properties": {"value": value}}
    tool = Tool.from_schema(lambda ctx, arguments: "ok", schema, name="take")
    (definition,) = export_tools([tool], "signalwire")
    assert not faults(sdk.AgentBase("judge"), document(definition["parameters"]))
    assert "At the top." in definition["description"]


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Any, [1, "a"]), (tuple[int, str], [1, "a"]), (Level, "high"), (Level, 1), (int | str, "a")],
)
def test_the_subset_still_admits_valid_values(kind, value):
    assert Draft202012Validator(shown(kind)).is_valid({"value": value})


def test_a_lost_constraint_is_described():
    value = shown(Annotated[int, Field(ge=1, le=8)])["properties"]["value"]
    assert value == {"type": "integer", "description": "The value. (maximum: 8; minimum: 1)"}


async def test_the_whole_document_is_valid(build, dial):
    class Desk(Agent):
        def on_enter(self):
            self.session.say("Hello.")

        @function_tool(filler=["One moment.", "Let me see."])
        def file(self, folder: Folder) -> str: ...

    others = [Agent(name=f"desk {n}", tools=[named("status")]) for n in range(60)]
    language = {"name": "English", "code": "en-US", "voice": "rime.spore"}
    agent = build(
        App(Desk, agents=others), params={"ai_model": "gpt-4.1-mini"}, languages=[language]
    )
    call = await dial(agent)
    assert not faults(agent, call.ai)
    assert len(call.ai["prompt"]["contexts"]) == 50
    assert call.ai["params"]["static_greeting"] == "Hello."
    assert call.functions["file"]["fillers"] == {"default": ["One moment.", "Let me see."]}
    assert [name for name, each in call.functions.items() if each.get("active")] == ["file"]


async def test_names_that_signalwire_refuses_get_aliases(build, dial):
    names = ["get-time", "get_time", "hangup_hook", "next_step", "2fa", "hangup"]
    call = await dial(build([named(name, name) for name in names]))
    aliases = ["get_time_2", "get_time", "hangup_hook_2", "next_step_2", "_2fa", "hangup_2"]
    assert [await call.use(alias) for alias in aliases] == names


async def test_a_handoff_changes_context_tools_and_voice(build, dial):
    voice = {"signalwire": {"voice": "rime.marsh"}}
    billing = Agent("Bill.", name="billing", tools=[named("pay", "billed")], options=voice)
    front = Agent(tools=[named("book", "booked"), named("onward", billing)])
    call = await dial(build(App(front, agents=[billing])))
    assert "not available" in await call.use("pay")
    reply = await call.deliver(call.request("onward"))
    active = {"book": False, "onward": False, "pay": True}
    assert reply["action"][1:] == [
        {"change_context": "agent_1"},
        {"toggle_functions": [{"function": name, "active": on} for name, on in active.items()]},
        {"change_voice": "rime.marsh"},
    ]
    call.apply(reply)
    assert "not available" in await call.use("book")
    assert (await call.use("pay"), call.data["toolspan_prompt"]) == ("billed", "Bill.")


async def test_a_slower_call_does_not_cut_a_farewell_short(scripted_model):
    looking, entered = asyncio.Event(), asyncio.Event()

    class Billing(Agent):
        instructions = "Bill."

        async def on_enter(self):
            entered.set()

    async def onward() -> tuple[Billing, str]:
        await looking.wait()
        return Billing(), "Say who is next."

    async def look() -> str:
        looking.set()
        await entered.wait()
        return "Found."

    scripted_model.add([model_call("onward"), model_call("look")], "Billing is next.", "Hello.")
    app = App(Agent("Route.", tools=[onward, look]))
    async with app.chat("signalwire", model=scripted_model.model) as chat:
        assert (await chat.send("Go.")).text == "Billing is next. Hello."
    prompts = [each.instructions.split()[-1] for each in scripted_model.requests]
    assert prompts == ["Route.", "Route.", "Bill."]


async def test_a_one_off_instruction_is_withdrawn_with_the_next_reply(build, dial):
    class Host(Agent):
        def on_enter(self):
            self.session.generate_reply(instructions="Greet.")

    call = await dial(build(App(lambda: Host("Help.", tools=[named("look")]))))
    assert call.ai["params"]["wait_for_user"] is False
    assert call.data["toolspan_prompt"] == "Help.\n\nFor your first reply only: Greet."
    await call.use("look")
    assert call.data["toolspan_prompt"] == "Help."


async def test_the_step_is_entered_again_only_when_its_prompt_changes(build, dial, till):
    agent = Agent(lambda ctx: f"Paid: {ctx.userdata.get('total')}", tools=till.tools)
    call = await dial(build(App(agent)))
    assert call.ai["params"]["swaig_set_global_data"] is True
    entered = []
    for function, arguments in [("total", {}), ("charge", {"amount": 5}), ("total", {})]:
        call.apply(reply := await call.deliver(call.request(function, **arguments)))
        entered.append({"change_step": "talk"} in reply["action"])
    assert entered == [False, True, False]


@pytest.mark.parametrize("greets", [True, False])
async def test_a_slow_opening_does_not_hold_back_the_swml(scripted_model, monkeypatch, greets):
    monkeypatch.setattr("toolspan_signalwire.serving.SWML_SECONDS", 0.01)
    from toolspan_signalwire.standin import StandIn

    hook, has_swml, entered = StandIn._hook, asyncio.Event(), []

    def after_the_swml(self, name):
        has_swml.set()
        return hook(self, name)

    class Desk(Agent):
        async def on_enter(self):
            await has_swml.wait()
            entered.append(self.session.user_id)
            self.instructions = "Serve Ada."
            self.session.say("Welcome.")
            if greets:
                self.session.generate_reply()

    monkeypatch.setattr(StandIn, "_hook", after_the_swml)
    scripted_model.add(*["Hello."] * greets, "Yes.")
    async with App(Desk).chat("signalwire", model=scripted_model.model, user_id="u1") as chat:
        assert chat.greeting == "Welcome." + " Hello." * greets
        await chat.send("Are you there?")
    assert (entered, "Serve Ada." in scripted_model.last.instructions) == (["u1"], True)


async def test_the_stand_in_gives_up_on_late_swml(scripted_model, monkeypatch):
    monkeypatch.setattr("toolspan_signalwire.standin.call.SWML_WAIT_SECONDS", 0.01)
    app = App(Agent(), on_start=lambda ctx: time.sleep(0.2))
    with pytest.raises(ToolspanError, match="The SWML took over"):
        await app.chat("signalwire", model=scripted_model.model).__aenter__()


async def test_on_start_can_turn_a_caller_away(scripted_model):
    ended = []

    def screen(ctx: RunContext):
        ctx.session.say("We are closed.")
        ctx.session.end()

    app = App(Agent(), on_start=screen, on_end=ended.append)
    async with app.chat("signalwire", model=scripted_model.model) as chat:
        assert (chat.greeting, chat.ended) == ("We are closed.", True)
    assert len(ended) == 1


async def test_a_request_with_no_call_starts_nothing(build, client):
    started = []
    response = await client(build(App(Agent("Help."), on_start=started.append))).get("/")
    assert ("Help." in response.text, started) == (True, [])


def test_an_unknown_option_is_refused(build):
    with pytest.raises(DefinitionError, match="'voice'"):
        build(App(Agent(options={"signalwire": {"vocie": "x"}})))


def test_check_reports_aliases_constraints_and_production_settings():
    def book(size: Annotated[int, Field(le=8)]): ...

    _, adapter, plan = App(Agent(tools=[book, named("a-b")])).prepare("signalwire")
    constraint, alias = adapter.check(plan, production=False)
    assert ("maximum" in constraint.message, "'a_b'" in alias.message) == (True, True)
    errors = [each.message for each in adapter.check(plan, production=True) if each.is_error]
    assert [each.split()[1] for each in errors] == ["basic_auth", "secret", "public_url"]


@pytest.mark.parametrize(
    ("name", "takes"),
    [
        ("_check_basic_auth", ["request"]),
        ("_check_content_type", ["request"]),
        ("_get_base_url", ["include_auth"]),
        ("_handle_root_request", ["request"]),
        ("_handle_swaig_request", ["request", "response"]),
        ("_read_body_with_limit", ["request"]),
    ],
)
def test_the_private_methods_that_we_use_are_still_there(sdk, name, takes):
    assert list(inspect.signature(getattr(sdk.AgentBase("plain"), name)).parameters) == takes


def test_the_private_attributes_that_we_use_are_still_there(sdk):
    agent = sdk.AgentBase("plain").add_language("English", "en-US", "rime.spore:mist")
    assert agent._languages[0].items() >= {"engine": "rime", "model": "mist"}.items()
    assert agent.set_param("wait_for_user", True)._params["wait_for_user"]
    assert agent._proxy_url_base_from_env is False
    tokens = agent._session_manager
    token = tokens.create_tool_token("undeclared", "call-1")
    assert tokens.validate_tool_token("undeclared", token, "call-1")
    tokens.secret_key = "another"
    assert not tokens.validate_tool_token("undeclared", token, "call-1")


async def test_a_tool_that_was_never_declared_fails_the_first_chat(scripted_model):
    def refund(): ...

    class Desk(Agent):
        def __init__(self, is_manager: bool):
            super().__init__(tools=[refund] if is_manager else [])

    def escalate() -> Desk:
        return Desk(is_manager=True)

    scripted_model.add(model_call("escalate"), "Hello.")
    async with App(Agent(tools=[escalate])).chat("signalwire", model=scripted_model.model) as chat:
        with pytest.raises(DefinitionError, match=r"'refund'.*App\(tools="):
            await chat.send("A manager, please.")
