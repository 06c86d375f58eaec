"""Keys, URLs, fallbacks and the window of a long call."""

import logging

import pytest

from toolspan import Agent, App, DefinitionError, Model, ModelError
from toolspan.adapter.model import ModelClient, assistant_message, tool_message, user_message
from toolspan.testing import ScriptedModel, Step, call


async def ask(model, messages=None, client=None):
    own = client or ModelClient(0.5)
    return [each async for each in own.stream(model, messages or [user_message("Hi.")], [])]


async def test_openais_key_goes_only_to_its_own_endpoints(scripted_model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "shop")
    scripted_model.add(Step("Who are you?", status=401), "Hello.")
    with pytest.raises(ModelError, match=r"No key was sent\. Set TOOLSPAN_MODEL__API_KEY"):
        await ask(Model("m", scripted_model.url))
    assert "sk-openai" not in str(scripted_model.last.headers)
    assert "openai-project" not in scripted_model.last.headers
    urls = [
        None,
        "https://eu.api.openai.com/v1",
        "https://api.openai.com.test/v1",
        "http://api.openai.com",
    ]
    assert [Model("m", url).has_key for url in urls] == [True, True, False, False]
    monkeypatch.setenv("OPENAI_BASE_URL", scripted_model.url)
    await ask(Model("m", scripted_model.url))
    assert scripted_model.last.headers["authorization"] == "Bearer sk-openai"
    assert scripted_model.last.headers["openai-project"] == "shop"


async def test_no_key_reaches_any_logger(toolspan_backend, scripted_model, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    scripted_model.add(*(Step("The key scripted-key is wrong.", status=s) for s in (500, 401)))
    async with App(Agent()).chat(toolspan_backend, model=scripted_model.model) as chat:
        with pytest.raises(ModelError, match=r"401.*The key \*\*\* is wrong"):
            await chat.send("Hi.")
    assert "scripted-key" not in caplog.text + "".join(capfd.readouterr())


async def test_openais_key_is_masked_even_where_it_was_not_sent(scripted_model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    scripted_model.add(Step("Upstream refused sk-openai.", status=401))
    with pytest.raises(ModelError, match=r"Upstream refused \*\*\*\."):
        await ask(Model("m", scripted_model.url))


def test_a_key_in_a_url_is_refused():
    with pytest.raises(DefinitionError, match="move the key from base_url to api_key"):
        Model("m", "https://shop.test/v1?key=secret")


def test_an_older_azure_url_keeps_its_version():
    model = Model("m", "https://shop.test/openai/deployments/d/?api-version=2024-10-21", "key")
    assert model.chat_url.endswith("/deployments/d/chat/completions?api-version=2024-10-21")
    assert model.auth_headers == {"api-key": "key"}


@pytest.mark.parametrize("failure", [Step(status=503), Step(status=404), Step(delay=30), ""])
async def test_the_fallback_answers(scripted_model, failure):
    scripted_model.otherwise = lambda r: "Small." if r.body["model"] == "small" else failure
    assert await ask(Model("large", scripted_model.url, "key", fallback="small")) == ["Small."]
    assert scripted_model.last.headers["authorization"] == "Bearer key"


async def test_the_fallback_from_config(tmp_path, monkeypatch, scripted_model, free_port):
    first = f'[model]\nname = "a"\nbase_url = "http://127.0.0.1:{free_port()}"\napi_key = "first"\n'
    second = f'[model.fallback]\nname = "b"\nbase_url = "{scripted_model.url}"\ntop_p = 0.5\n'
    (tmp_path / "toolspan.toml").write_text(first + second)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLSPAN_MODEL__FALLBACK__API_KEY", "second")
    scripted_model.add("Hello.")
    async with App(Agent()).chat() as chat:
        assert (await chat.send("Hi.")).text == "Hello."
    request = scripted_model.last
    assert (request.body["top_p"], request.headers["authorization"]) == (0.5, "Bearer second")


async def test_half_a_sentence_is_not_said_again():
    with ScriptedModel(Step(deltas=[{"content": "Your total"}, {"content": 5}])) as model:
        with pytest.raises(ModelError, match="not a chat completion"):
            await ask(Model("m", model.url, fallback="other"))
        assert len(model.requests) == 1


@pytest.mark.parametrize("budget", [None, 1500])
async def test_a_thousand_turns(scripted_model, budget):
    def small(request):
        is_too_long = len(str(request.messages)) > 20_000
        return Step("context_length_exceeded", status=400) if is_too_long else "Yes."

    scripted_model.otherwise, client = small, ModelClient()
    model = Model("m", scripted_model.url, token_budget=budget)
    messages = [{"role": "system", "content": "Help."}]
    for turn in range(1000):
        asked = call("look", n=turn)
        messages += [user_message(f"Line {turn}."), assistant_message("", [(f"c{turn}", *asked)])]
        messages.append(tool_message(f"c{turn}", "A row. " * 20))
        assert await ask(model, messages, client) == ["Yes."]
        messages.append(assistant_message("Yes."))
    firsts = [each.texts("user")[0] for each in scripted_model.requests]
    assert len(firsts) - 1000 in ((0,) if budget else (1, 2))
    assert len(set(firsts)) < 250  # The start moves in jumps, so that a provider's cache hits.
    assert (scripted_model.last.instructions, scripted_model.faults) == ("Help.", [])


async def test_unexplained_refusals_cost_no_later_context(scripted_model):
    lines = [letter * 3000 for letter in "abcde"]
    scripted_model.add("A.", "B.", *[Step("Bad request.", status=400), "C."] * 2, "D.")
    async with App(Agent()).chat(model=scripted_model.model) as chat:
        assert [(await chat.send(line)).text for line in lines] == ["A.", "B.", "C.", "C.", "D."]
    assert scripted_model.last.texts("user") == lines


async def test_the_turn_before_is_cut_but_never_dropped(scripted_model):
    calls = [(id, "pay", "{}") for id in "ab"]
    messages = [user_message("Pay."), assistant_message("", calls)]
    messages += [*(tool_message(id, "Paid. " * 2000) for id in "ab"), user_message("Yes.")]
    scripted_model.add("Done.")
    await ask(Model("m", scripted_model.url, token_budget=2000), messages)
    assert [each[:5] for each in scripted_model.last.results] == ["Paid."] * 2
    assert len(str(scripted_model.last.messages)) < 9000


async def test_the_window_grows_back_after_one_long_result(scripted_model):
    def small(request):
        is_too_long = len(str(request.messages)) > 32_000
        return Step("The prompt is too long.", status=400) if is_too_long else "Yes."

    scripted_model.otherwise, client = small, ModelClient()
    messages = [user_message("Read."), assistant_message("", [("a", "read", "{}")])]
    messages.append(tool_message("a", "x" * 33_000))
    for _ in range(60):
        await ask(scripted_model.model, messages, client)
        messages += [assistant_message("Yes."), user_message("word " * 200)]
    assert max(len(each.texts("user")) for each in scripted_model.requests[-10:]) > 18


async def test_a_model_that_has_stalled_is_not_waited_for_again(scripted_model):
    scripted_model.otherwise = lambda r: "Small." if r.body["model"] == "b" else Step(delay=30)
    client, model = ModelClient(0.5), Model("a", scripted_model.url, fallback="b")
    assert [await ask(model, client=client) for _ in range(2)] == [["Small."]] * 2
    assert [each.body["model"] for each in scripted_model.requests] == ["a", "b", "b"]


async def test_a_password_in_the_url_is_not_logged(scripted_model, caplog):
    caplog.set_level(logging.DEBUG)
    scripted_model.add("Hello.")
    await ask(Model("m", scripted_model.url.replace("//", "//me:hunter2@")))
    assert scripted_model.last.headers["authorization"].startswith("Basic")
    assert "hunter2" not in caplog.text


async def test_a_stall_is_remembered_by_endpoint_too(scripted_model):
    scripted_model.otherwise = Step(delay=30)
    with ScriptedModel(otherwise="Here.") as other:
        model = Model("m", scripted_model.url, fallback=Model("m", other.url))
        client = ModelClient(0.5)
        assert [await ask(model, client=client) for _ in range(2)] == [["Here."]] * 2
    assert len(scripted_model.requests) == 1
