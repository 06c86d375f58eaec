"""The SDK's own features on a built agent, each beside a plain `AgentBase`."""

import asyncio
import importlib
import json
import re
import threading

import httpx
import pytest

from toolspan import Agent, App, ConfigError, function_tool
from toolspan.adapter import Caller
from toolspan.testing import call as model_call
from toolspan.testing.conformance.rig import eventually

AUTH = ("line", "pass-word")
URL = "http://127.0.0.1:9/elsewhere"
PLAY = ("play", {"url": "say:Hello.", "auto_answer": False})
RAW_FUNCTION = {"function": "raw", "description": "Raw.", "web_hook_url": URL}


def per_call(query, body, headers, agent):
    agent.add_hint("calzone")


# The arguments of each setter that shows in the SWML. A list holds the calls that prepare for it.
SETTINGS = {
    "add_answer_verb": ({"max_duration": 60},),
    "add_function_include": (URL, ["remote"]),
    "add_hint": ("calzone",),
    "add_hints": (["calzone"],),
    "add_internal_filler": ("check_time", "en-US", ["One moment."]),
    "add_language": ("French", "fr-FR", "rime.alois"),
    "add_mcp_server": (URL,),
    "add_pattern_hint": ("calzone", "cal zone", "calzone"),
    "add_per_call_config": (per_call,),
    "add_post_ai_verb": PLAY,
    "add_post_answer_verb": PLAY,
    "add_pre_answer_verb": PLAY,
    "add_pronunciation": ("SQL", "sequel"),
    "add_skill": ("math",),
    "add_swaig_query_params": ({"tier": "gold"},),
    "clear_post_ai_verbs": (["add_post_ai_verb"],),
    "clear_post_answer_verbs": (["add_post_answer_verb"],),
    "clear_pre_answer_verbs": (["add_pre_answer_verb"],),
    "clear_swaig_query_params": (["add_swaig_query_params"],),
    "define_tool": ("own", "Own.", {}, print),
    "enable_debug_events": (),
    "prompt_add_section": ("Tone", "Be warm."),
    "prompt_add_subsection": (["prompt_add_section"], "Tone", "Prices", "Round them."),
    "prompt_add_to_section": (["prompt_add_section"], "Tone", "Be brief."),
    "register_swaig_function": (RAW_FUNCTION,),
    "set_dynamic_config_callback": (per_call,),
    "set_function_includes": ([{"url": URL, "functions": ["remote"]}],),
    "set_global_data": ({"tier": "gold"},),
    "set_internal_fillers": ({"check_time": {"en-US": ["One moment."]}},),
    "set_language_params": (["add_language"], "fr-FR", {"stability": 0.5}),
    "set_languages": ([{"name": "French", "code": "fr-FR", "voice": "rime.alois"}],),
    "set_multilingual": ({"languages": ["en", "fr"]},),
    "set_native_functions": (["check_time"],),
    "set_param": ("end_of_speech_timeout", 900),
    "set_params": ({"end_of_speech_timeout": 900},),
    "set_post_prompt": ("Sum up.",),
    "set_post_prompt_llm_params": (["set_post_prompt"], {"temperature": 0.2}),
    "set_post_prompt_url": (["set_post_prompt"], URL),
    "set_prompt_llm_params": ({"temperature": 0.2},),
    "set_prompt_pom": ([{"title": "Tone", "body": "Be warm."}],),
    "set_prompt_text": ("Be warm.",),
    "set_pronunciations": ([{"replace": "SQL", "with": "sequel"}],),
    "set_semantic_gates": (True,),
    "set_web_hook_url": (URL,),
    "update_global_data": ({"tier": "gold"},),
}
REFUSED = """add_section add_verb add_verb_to_section define_contexts enable_mcp_server
    reset_contexts reset_document""".split()  # noqa: SIM905
# Tested further down, or left wholly to the SDK, where they do not show in the SWML.
OTHERS = """PROMPT_SECTIONS SUPPORTED_INTERNAL_FILLER_NAMES as_router auto_map_sip_usernames
    contexts define_tools enable_debug_routes enable_sip_routing extract_sip_username
    full_validation_enabled handle_request handle_serverless_request has_skill list_skills
    manual_set_proxy_url mount on_call_end on_call_start on_debug_event on_function_call on_request
    on_summary on_swml_request prompt_has_section register_routing_callback register_sip_username
    register_verb_handler remove_skill render_document run serve stop tool
    setup_graceful_shutdown validate_basic_auth validate_tool_token""".split()  # noqa: SIM905


def look() -> str:
    return "Found."


@pytest.fixture
def pair(sdk, build):
    """A plain agent and a built one, each with a function named `look`."""
    plain = sdk.AgentBase("plain", host="127.0.0.1", port=8080, basic_auth=AUTH)
    plain.define_tool("look", "", {}, lambda args, body: {"response": "Found."})
    return plain, build([look])


@pytest.fixture
def result(sdk):
    return importlib.import_module(f"{sdk.__name__}.core.function_result").SwaigFunctionResult


@pytest.fixture
def talk(scripted_model):
    """Play one call of one turn through the stand-in, and give the model's last request."""
    from toolspan_signalwire.standin import StandIn

    async def talk(agent, *steps):
        agent.set_param("wait_for_user", True)
        scripted_model.add(*steps, "Done.")
        async with httpx.AsyncClient(transport=httpx.ASGITransport(agent.get_app())) as http:
            call = StandIn(http, scripted_model.model, Caller("call-1"), lambda event: None)
            await call.dial("http://{}:{}@127.0.0.1/".format(*AUTH))
            await call.send("Hello.")
            await call.hang_up()
        return scripted_model.last

    return talk


def leaves(value, key=""):
    """Each value in a document with its key, without the tokens and state, which always differ."""
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else ((key, each) for each in value)
        return {leaf for name, each in items for leaf in leaves(each, name)}
    return set() if key == "toolspan_state" else {(key, re.sub(r"__token=[^&]*", "", str(value)))}


def split(name):
    """The setters to call first, and the arguments."""
    first, *rest = SETTINGS[name] or [None]
    is_preparation = isinstance(first, list) and str(first[0]) in SETTINGS
    return (first, rest) if is_preparation else ([], SETTINGS[name])


def apply(agent, name):
    args, setter = split(name)[1], getattr(agent, name)
    return setter(**args[0]) if name.endswith("llm_params") else setter(*args)


@pytest.mark.parametrize("name", SETTINGS)
async def test_a_setting_changes_the_swml_as_on_a_plain_agent(pair, client, name):
    if not hasattr(pair[0], name):
        pytest.skip("this SDK has no such setter")

    async def change(agent):
        async def swml():
            return leaves((await client(agent).post("/", json={"call_id": "call-1"})).json())

        for each in split(name)[0]:
            apply(agent, each)
        before = await swml()
        apply(agent, name)
        after = await swml()
        return before - after if name.startswith("clear") else after - before

    plain, built = [await change(agent) for agent in pair]
    assert plain and built == plain


@pytest.mark.parametrize("name", REFUSED)
async def test_a_setting_that_would_do_nothing_or_harm_is_refused_by_name(pair, dial, name):
    plain, built = pair
    if not hasattr(plain, name):
        pytest.skip("this SDK has no such setter")
    call = await dial(built)
    with pytest.raises(ConfigError, match=f"^{name} does not work"):
        getattr(built, name)()
    assert await call.use("look") == "Found."


@pytest.mark.parametrize("setter", ["set_dynamic_config_callback", "add_per_call_config"])
async def test_the_refusals_hold_in_a_callback_that_runs_while_rendering(pair, dial, setter):
    if not hasattr(pair[0], setter):
        pytest.skip("this SDK has no such setter")
    refused = []

    def configure(query, body, headers, agent):
        for name in ("reset_document", "add_verb"):
            with pytest.raises(ConfigError, match=name):
                getattr(agent, name)()
            refused.append(name)

    await dial(getattr(pair[1], setter)(configure))
    assert refused == ["reset_document", "add_verb"]


def test_the_refusals_hold_after_a_render_that_failed(pair, monkeypatch):
    built = pair[1]
    monkeypatch.setattr(built, "get_prompt", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        built._render_swml()
    with pytest.raises(ConfigError, match="add_verb"):
        built.add_verb("hangup", {})


def test_every_public_name_of_the_sdk_has_been_judged(sdk):
    public = {name for name in dir(sdk.AgentBase) if not name.startswith(("_", "get_"))}
    assert public <= {*SETTINGS, *REFUSED, *OTHERS}


@pytest.mark.parametrize("key", ["swaig_post_conversation", "swaig_set_global_data"])
def test_a_param_that_toolspan_needs_stays_on(pair, key):
    with pytest.raises(ConfigError, match=key):
        pair[1].set_param(key, False)


async def test_sections_and_a_skill_reach_the_model(pair, talk):
    seen = []
    for agent in pair:
        agent.prompt_add_section("Tone", "Be warm.", bullets=["No jargon."])
        agent.add_skill("math")
        seen.append(await talk(agent, model_call("calculate", expression="6 * 7")))
    plain, built = seen
    assert "No jargon." in plain.instructions and "calculate" in plain.instructions
    assert built.instructions == f"{plain.instructions}\n\nHelp."
    assert built.results == plain.results == ["6 * 7 = 42"]


async def test_a_skill_outlasts_a_handoff(build, talk):
    billing = Agent("Bill.", name="billing")
    onward = function_tool(lambda: billing, name="onward")
    agent = build(App(Agent(tools=[onward]), agents=[billing])).add_skill("math")
    seen = await talk(agent, model_call("onward"), model_call("calculate", expression="1 + 1"))
    assert (list(seen.tools), seen.results[1]) == (["calculate"], "1 + 1 = 2")
    assert "calculate" in seen.instructions and seen.instructions.endswith("Bill.")


async def test_prompt_text_does_not_hide_a_skills_prompt(pair, dial):
    agent = pair[1].set_prompt_text("Be warm.").add_skill("math").add_skill("datetime")
    ai = (await dial(agent)).ai
    assert (ai["prompt"]["pom"][0], len(ai["prompt"]["pom"])) == ({"body": "Be warm."}, 3)
    assert not agent.schema_utils.validate_verb("ai", ai)[1]


def test_a_skill_whose_function_has_a_tools_name_is_refused(build):
    agent = build([function_tool(look, name="calculate")])
    with pytest.raises(ValueError, match="has a function named 'calculate'"):
        agent.add_skill("math")
    with pytest.raises(ConfigError, match="has a function named 'calculate'"):
        agent.register_swaig_function({"function": "calculate"})


async def test_start_and_end_callbacks_run_beside_the_apps_hooks(
    new_sdk, pair, build, talk, result
):
    events = []

    class Desk(Agent):
        def on_enter(self):
            self.session.say("Welcome.")

    app = App(Desk, on_start=lambda ctx: events.append("on_start"), on_end=lambda ctx: end([], {}))

    def start(body):
        events.append(body["function"])
        return result("A regular is calling.").update_global_data({"tier": "gold"})

    def end(log, body):
        events.append((log[-1]["content"], body["global_data"]["tier"]) if log else "on_end")

    for agent in (pair[0], build(app)):
        agent.on_call_start(start)
        agent.on_call_start(lambda body: 1 / 0)
        agent.on_call_end(end)
        seen = await talk(agent)
        assert "A regular is calling." in seen.texts("system")
    ended = ("Done.", "gold")
    assert events == ["startup_hook", ended, "on_start", "startup_hook", "on_end", ended]
    assert seen.texts("assistant") == ["Welcome."]


async def test_a_hook_can_be_defined_as_a_function(pair, talk, result):
    ended = []
    for agent in pair:
        agent.define_tool("startup_hook", "", {}, lambda args, body: result("A regular."))
        agent.define_tool("hangup_hook", "", {}, lambda args, body: ended.append(body["call_id"]))
        assert "A regular." in (await talk(agent)).texts("system")
    assert ended == ["call-1", "call-1"]
    with pytest.raises(ConfigError, match="hangup_hook once"):
        pair[1].define_tool("hangup_hook", "", {}, print)


async def test_callbacks_run_once_for_redeliveries(build, dial, client, store, result):
    events = []

    def hook(args, body):
        events.append(body["function"])
        return result("A regular.")

    agents = [build([look], store=store) for _ in range(2)]
    for agent in agents:
        for name in ("startup_hook", "hangup_hook"):
            agent.define_tool(name, "", {}, hook)
    call = await dial(agents[0])
    start = call.request("startup_hook")
    replies = await asyncio.gather(*(call.deliver(start, client(each)) for each in agents))
    assert [call.apply(each) for each in replies] == ["A regular."] * 2
    end = call.request("hangup_hook")
    for request in (end, end, start):
        await call.deliver(request, client(agents[1]))
        store.age(3600)
    assert events == ["startup_hook", "hangup_hook"]

    other = await dial(agents[0], "call-2")
    store.is_down = True
    await other.use("hangup_hook")
    assert events[2:] == ["hangup_hook"]


async def test_a_callback_that_outlasts_a_redeliverys_wait_is_not_run_again(build, dial):
    runs, may_finish = [], threading.Event()
    agent = build([look], deadline=0.1)
    agent.define_tool(
        "hangup_hook", "", {}, lambda *_: runs.append(1) or (may_finish.wait(30) and {})
    )
    call = await dial(agent)
    first = asyncio.create_task(call.use("hangup_hook"))
    await eventually(lambda: runs)
    await call.use("hangup_hook")
    may_finish.set()
    await first
    assert runs == [1]


async def test_a_hook_that_fails_does_not_lose_the_opening(pair, dial, caplog):
    pair[1].define_tool("startup_hook", "", {}, lambda args, body: 1 / 0)
    call = await dial(pair[1])
    assert "toolspan_state" in json.dumps(await call.deliver(call.request("startup_hook")))
    assert "ZeroDivisionError" in caplog.text


async def test_a_static_greeting_comes_before_the_agents_own(build, dial):
    agent = build(App(Agent(), on_start=lambda ctx: ctx.session.say("Hello.")))
    agent.set_param("static_greeting", "This call is recorded.")
    for id in ("call-1", "call-2"):
        greeting = (await dial(agent, id)).ai["params"]["static_greeting"]
        assert greeting == "This call is recorded. Hello."


async def test_an_added_language_gives_the_voice_to_go_back_to(build, dial):
    plain = Agent(name="plain")
    onward = function_tool(lambda: plain, name="onward")
    first = Agent(tools=[onward], options={"signalwire": {"voice": "rime.marsh"}})
    agent = build(App(first, agents=[plain])).add_language("English", "en-US", "rime.spore:mist")
    call = await dial(agent)
    reply = await call.deliver(call.request("onward"))
    assert {"change_voice": "rime.spore:mist"} in reply["action"]


async def test_a_proxy_url_names_the_webhooks(pair, dial):
    call = await dial(pair[1].manual_set_proxy_url("http://127.0.0.1:9/voice/"))
    assert "@127.0.0.1:9/voice/swaig/" in call.functions["look"]["web_hook_url"]


async def test_sip_routing_and_a_routing_callback(pair, client):
    for agent in pair:
        agent.enable_sip_routing()
        agent.register_routing_callback(lambda *request: URL, "/away")
        http = client(agent)
        assert "look" in (await http.post("/sip", json={"call_id": "call-1"})).text
        assert (await http.post("/away", json={"call_id": "call-2"})).headers["location"] == URL


async def test_the_summary_arrives(pair, dial):
    summaries = []
    for agent in pair:
        agent.on_summary = lambda summary, body: summaries.append(summary)
        call = await dial(agent.set_post_prompt("Sum up."))
        path = httpx.URL(call.ai["post_prompt_url"]).raw_path.decode()
        await call.http.post(path, json={"call_id": call.id, "summary": "A look."})
    assert summaries == ["A look.", "A look."]


async def test_a_redelivered_summary_arrives_once(build, dial, client, store):
    summaries = []
    agents = [build([look], store=store).set_post_prompt("Sum up.") for _ in range(2)]
    for agent in agents:
        agent.on_summary = lambda summary, body: summaries.append(summary)
    call = await dial(agents[0])
    path = httpx.URL(call.ai["post_prompt_url"]).raw_path.decode()
    for agent in agents * 2:
        response = await client(agent).post(path, json={"call_id": call.id, "summary": "A look."})
        assert response.json() == {"success": True}
    assert summaries == ["A look."]


async def test_the_app_refuses_a_foreign_page_wherever_it_is_served(build, client):
    http = client(build([look], allowed_origins=["https://ours.example"]))
    origins = ["https://other.example", "https://ours.example"]
    responses = [await http.post("/", json={}, headers={"Origin": each}) for each in origins]
    assert [each.status_code for each in responses] == [403, 200]
