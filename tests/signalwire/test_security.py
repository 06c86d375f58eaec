"""Who may call, and what a request cannot do."""

import base64
import hmac
import json
import time
from pathlib import Path

import httpx
import pytest

from toolspan import Agent, App, ConfigError, RunContext, function_tool, spoken_confirmation
from toolspan.testing import call as model_call

STATE = "toolspan_state"


def keep(ctx: RunContext, word: str) -> list[str]:
    ctx.userdata.setdefault("words", []).append(word)
    return ctx.userdata["words"]


@pytest.mark.parametrize("path", ["/", "/swaig", "/swaig/", "/debug"])
@pytest.mark.parametrize("auth", [None, ("line", "wrong")])
async def test_credentials_are_required(build, client, path, auth):
    assert (await client(build([keep])).post(path, json={}, auth=auth)).status_code == 401


async def test_a_hosting_that_authenticates_replaces_credentials(build, client):
    agent = build([keep], basic_auth=None, host="0.0.0.0", hosting_authenticates=True)
    assert (await client(agent).post("/", json={}, auth=None)).status_code == 200


async def test_credentials_survive_the_webhook_url(build, dial):
    agent = build([keep], basic_auth="line:p@ss/w#rd:", public_url="https://example.test/voice/")
    url = httpx.URL((await dial(agent)).functions["keep"]["web_hook_url"])
    assert (url.password, url.host, url.path) == ("p@ss/w#rd:", "example.test", "/voice/swaig/")


@pytest.mark.parametrize("headers", [{}, {"Origin": "http://localhost"}])
async def test_a_tool_needs_its_own_token_for_its_own_call(build, dial, headers):
    agent = build([keep])
    agent.define_tool("native", "Added with the SDK.", {}, lambda args, body: {"response": "ran"})
    call, other = await dial(agent), await dial(agent, "call-2")
    for function in ("keep", "native"):
        for path in ("/swaig", call.path("hangup_hook"), other.path(function)):
            body = call.request(function, word="x")
            response = await call.http.post(path, json=body, headers=headers)
            assert "token" in response.json()["response"]
    assert (await call.use("keep", word="a"), await call.use("native")) == ('["a"]', "ran")


async def test_tokens_outlast_a_long_call(build, dial, monkeypatch):
    call, began = await dial(build([keep])), time.time()
    monkeypatch.setattr(time, "time", lambda: began + 12 * 3600)
    assert await call.use("keep", word="a") == '["a"]'
    monkeypatch.setattr(time, "time", lambda: began + 25 * 3600)
    assert "expired" in await call.use("keep", word="b")


async def test_a_chat_is_known_by_its_conversation_id(build, dial):
    def can(ctx: RunContext) -> bool:
        return ctx.session.can("transfer")

    call = await dial(build([can]))
    chat = {"call_id": "other", "conversation_id": call.id, "conversation_type": "chat"}
    assert call.apply(await call.deliver(call.request("can") | chat)) == "false"


async def test_the_state_cannot_be_read(build, dial):
    call = await dial(build([keep]))
    await call.use("keep", word="hunter2")
    assert b"hunter2" not in base64.b64decode(call.data[STATE][3:]) + json.dumps(call.data).encode()


async def test_foreign_or_altered_state_is_refused_and_not_overwritten(build, dial, caplog):
    agent = build([keep])
    call, other = await dial(agent), await dial(agent, "call-2")
    await call.use("keep", word="a")
    good, rekeyed = call.data[STATE], (await dial(build([keep], secret="other"))).data[STATE]
    flipped = good[:40] + "AB"[good[40] == "A"] + good[41:]
    for bad in (other.data[STATE], rekeyed, flipped, good + "\n", good[:9], "", {"words": []}):
        reply = await call.deliver(call.request("keep", word="x") | {"global_data": {STATE: bad}})
        assert "cannot be opened" in reply["response"]
        assert "action" not in reply
    assert "another secret" in caplog.text
    assert await call.use("keep", word="b") == '["a","b"]'


async def test_state_that_a_deploy_cannot_open_is_left_alone(build, dial, client, caplog):
    call = await dial(build(App(Agent(name="old", tools=[keep]))))
    deployed = client(build(App(Agent(name="new", tools=[keep]))))
    reply = await call.deliver(call.request("keep", word="x"), deployed)
    assert "action" not in reply
    assert "'old' is no longer declared" in caplog.text


@pytest.mark.parametrize("sample", ["sealed_v1.txt", "sealed_v2.txt"])
async def test_state_that_a_release_sealed_opens(build, dial, client, store, sample):
    call = await dial(build([keep]))
    call.data[STATE] = Path(__file__).with_name(sample).read_text().strip()
    reply = await call.deliver(call.request("keep", word="b"), client(build([keep], store=store)))
    assert reply["response"] == '["a","b"]'


async def test_large_state_is_compressed(build, dial):
    call = await dial(build([keep]))
    await call.use("keep", word="a" * 100_000)
    assert len(call.data[STATE]) < 2000
    assert json.loads(await call.use("keep", word="b")) == ["a" * 100_000, "b"]


async def test_swml_needs_a_signature_and_a_webhooks_is_checked(build, client, new_sdk, caplog):
    http = client(build([keep], signing_key="key", public_url="https://example.test"))

    async def post(path, body, key):
        content = json.dumps(body)
        signed = f"https://example.test{path}{content}".encode()
        headers = {"X-SignalWire-Signature": hmac.new(key, signed, "sha1").hexdigest()}
        return await http.post(path, content=content, headers=headers)

    assert (await http.post("/", json={"call_id": "c"})).status_code == 403
    swml = (await post("/", {"call_id": "c"}, b"key")).json()
    url = swml["sections"]["main"][-1]["ai"]["SWAIG"]["functions"][0]["web_hook_url"]
    path = httpx.URL(url).raw_path.decode()
    body = {"function": "keep", "call_id": "c", "argument": {"raw": '{"word": "a"}'}}
    assert (await post(path, body, b"other")).status_code == 403
    assert (await post(path, body, b"key")).json()["response"] == '["a"]'
    assert "refused for its signature" in caplog.text


@pytest.mark.parametrize("headers", [{}, {"Origin": "http://localhost"}])
async def test_webhooks_need_no_signature(build, client, new_sdk, headers):
    summaries = []
    agent = build([keep], signing_key="key").set_post_prompt("Sum up.")
    agent.on_summary = lambda summary, body: summaries.append(summary)
    http = client(agent)
    assert (await http.post("/", json={"call_id": "c"}, headers=headers)).status_code == 403
    ai = (await http.get("/?call_id=c")).json()["sections"]["main"][-1]["ai"]
    body = {"function": "keep", "call_id": "c", "argument": {"raw": '{"word": "a"}'}}
    url = httpx.URL(ai["SWAIG"]["functions"][0]["web_hook_url"]).raw_path.decode()
    assert (await http.post(url, json=body, headers=headers)).json()["response"] == '["a"]'
    wrong = headers | {"X-SignalWire-Signature": "0" * 40}
    assert (await http.post(url, json=body, headers=wrong)).status_code == 403
    url = httpx.URL(ai["post_prompt_url"]).raw_path.decode()
    await http.post(url, json={"call_id": "c", "summary": "Kept."}, headers=headers)
    assert summaries == ["Kept."]


def test_serverless_webhooks_need_no_signature(build, new_sdk):
    agent = build([keep], signing_key="key")
    headers = {"Authorization": "Basic " + base64.b64encode(b"line:pass-word").decode()}

    def send(method, url, body):
        event = {"httpMethod": method, "path": url.path, "headers": headers}
        event |= {"queryStringParameters": dict(url.params), "body": json.dumps(body)}
        return agent.handle_serverless_request(event, mode="lambda")

    root = httpx.URL("/?call_id=c")
    assert send("POST", root, {})["statusCode"] == 403
    ai = json.loads(send("GET", root, {})["body"])["sections"]["main"][-1]["ai"]
    url = httpx.URL(ai["SWAIG"]["functions"][0]["web_hook_url"])
    body = {"function": "keep", "call_id": "c", "argument": {"parsed": [{"word": "a"}]}}
    assert json.loads(send("POST", url, body)["body"])["response"] == '["a"]'


async def test_chat_signs_and_follows_the_route(scripted_model, sdk):
    settings = {"route": "/desk", "public_url": "https://example.test/a", "signing_key": "key"}
    chatting = App(Agent(tools=[keep])).chat("signalwire", model=scripted_model.model, **settings)
    if sdk.__name__ == "signalwire_agents":
        with pytest.raises(ConfigError, match="cannot check signatures"):
            await chatting.__aenter__()
        return
    scripted_model.add(model_call("keep", word="a"), "Kept.")
    async with chatting as chat:
        await chat.send("Keep it.")
    assert chat.userdata == {"words": ["a"]}


@pytest.mark.parametrize("path", ["/", "/swaig"])
@pytest.mark.parametrize(
    "content", ["[]", "null", "{", '{"call": 5}', "[" * 100_000, b"\xff"], ids=len
)
async def test_a_malformed_body_is_a_client_error(build, client, path, content):
    assert (await client(build([keep])).post(path, content=content)).status_code == 400


async def test_size_and_content_type_are_checked(build, client):
    http = client(build([keep]))
    assert (await http.post("/swaig", content=" " * 11_000_000)).status_code == 413
    assert (await http.post("/swaig", data={"function": "keep"})).status_code == 415


@pytest.mark.parametrize(
    "odd",
    [
        {"global_data": 5},
        {"argument": "text", "arguments": {"word": "a"}},
        {"argument": {"parsed": [{"word": "a"}]}},
        {"call_log": [1, {"role": "assistant", "tool_calls": [2, {"function": 3, "id": []}]}]},
        {"call_log": [{"role": "user", "content": "\ud800"}], "vars": []},
    ],
    ids=str,
)
async def test_odd_fields_do_not_stop_a_tool(build, dial, odd):
    call = await dial(build([keep]))
    content = json.dumps(call.request("keep", word="a") | odd)
    assert (await call.http.post(call.path("keep"), content=content)).json()["response"] == '["a"]'


async def test_templates_are_never_expanded(scripted_model):
    words = "${global_data.toolspan_state} %{global_data.toolspan_state} @{expr 1+1}"

    @function_tool(filler=words, description=words)
    def echo(ctx: RunContext, text: str) -> str:
        ctx.userdata["heard"] = text
        ctx.session.say(text)
        return text

    agent = Agent(lambda ctx: f"Heard: {ctx.userdata.get('heard')}", tools=[echo])
    scripted_model.add(model_call("echo", text=words), "Done.")
    async with App(agent).chat("signalwire", model=scripted_model.model) as chat:
        assert (await chat.send(words)).text == f"{words} {words} Done."
    seen = scripted_model.last
    for text in (seen.instructions, seen.results[0], seen.tools["echo"]["description"]):
        assert text.replace("\u2060", "").endswith(words)
        assert text.count("\u2060{") == 3


@pytest.mark.parametrize("escapes", [True, False])
@pytest.mark.parametrize(
    ("copied", "meant"),
    [
        ("a$\u2060{b} %\u2060{c}", "a${b} %{c}"),
        ("@\u2060", "@"),
        ("\u2060{b}", "{b}"),
        ("a\u2060b \\u2060{", "a\u2060b \\u2060{"),
    ],
)
async def test_our_word_joiner_reaches_no_tool(build, dial, copied, meant, escapes):
    got = []
    agent = build([function_tool(lambda word: got.append(word), name="take")])
    agent.define_tool("native", "Take.", {}, lambda args, body: got.append(args["word"]))
    call = await dial(agent)
    for function in ("take", "native"):
        request = call.request(function, word=copied)
        request["argument"]["raw"] = json.dumps({"word": copied}, ensure_ascii=escapes)
        await call.deliver(request)
    assert got == [meant, meant]


async def test_with_no_log_nothing_counts_as_consent(build, dial):
    pay = function_tool(lambda: "Paid.", name="pay", requires_confirmation=True)
    call = await dial(build(App(Agent(tools=[pay]), resolver=spoken_confirmation())))
    for _ in range(12):
        assert "has not run yet" in await call.use("pay")
    assert await call.use("pay", [{"role": "user", "content": "Yes."}]) == "Paid."


async def test_the_shortcut_sends_the_sdks_own_headers(build, dial, sdk):
    plain = sdk.AgentBase("plain")
    plain.set_prompt_text("Help.")
    plain.define_tool("keep", "Keep.", {}, lambda args, body: {"response": "ok"})
    for sent in ({}, {"Origin": "http://localhost"}):
        seen = []
        for call in (await dial(plain), await dial(build([keep]))):
            response = await call.http.post(
                call.path("keep"), json=call.request("keep"), headers=sent
            )
            seen.append({k: v for k, v in response.headers.items() if k != "content-length"})
        assert seen[0].items() <= seen[1].items()


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"host": "0.0.0.0", "basic_auth": None}, "basic_auth"),
        ({"workers": 2}, "shared store"),
        ({"basic_auth": "hunter2"}, "user:password"),
        ({"store": "nowhere://"}, "redis://"),
        ({"store": 5}, "store"),
        ({"store": type("Older", (), {"lock": None, "shared": True})()}, "Older has no set_if"),
        ({"params": {"swaig_set_global_data": "false"}}, "swaig_set_global_data"),
        ({"public_url": "example.test"}, "public_url"),
    ],
)
def test_unsafe_settings_are_refused(build, settings, advice):
    with pytest.raises(ConfigError, match=advice) as refusal:
        build([keep], **settings)
    assert "hunter2" not in str(refusal.value)


def test_workers_need_one_secret(build, redis_url):
    with pytest.raises(ConfigError, match="secret"):
        build([keep], workers=2, store=redis_url, secret=None)


def test_the_sdks_variables_are_defaults(monkeypatch):
    monkeypatch.setenv("SWML_BASIC_AUTH_PASSWORD", "from-env")
    agent = App(Agent()).build("signalwire", host="0.0.0.0")
    assert agent.get_basic_auth_credentials() == ("signalwire", "from-env")
