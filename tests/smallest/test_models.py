import json

import pytest

from toolspan import Agent, App, ConfigError, DefinitionError, Model, ModelError
from toolspan.testing import ScriptedModel, call
from toolspan.testing.conformance.rig import app_with

pytest.importorskip("smallestai")

from fastapi import FastAPI, Response
from smallestai.atoms.crew import OpenAIClient
from smallestai.atoms.crew.clients.base import BaseLLMClient
from smallestai.atoms.crew.clients.types import ChatChunk, ToolCall


def double(n: int = 1) -> int:
    return 2 * n


class Endpoint:
    """Streams the given choices, one list for each request."""

    def __init__(self, *replies):
        replies, self.app = list(replies), FastAPI()

        @self.app.post("/chat/completions")
        def complete():
            return Response(
                "".join(f'data: {{"choices": [{json.dumps(each)}]}}\n\n' for each in replies.pop(0))
            )


def delta(*arguments):
    functions = [{"name": "double", "arguments": each} for each in arguments]
    calls = [{"index": i, "id": f"c{i}", "function": each} for i, each in enumerate(functions)]
    return {"delta": {"tool_calls": calls}}


async def test_several_calls_in_one_delta(serve):
    stop = {"delta": {}, "finish_reason": "stop"}
    port = await serve(Endpoint([delta('{"n": 1}', '{"n": 2}'), stop], [stop]))
    model = OpenAIClient("m", "key", f"http://127.0.0.1:{port}")
    async with app_with(double).chat("smallest", model=model) as chat:
        assert [each.text for each in (await chat.send("Go.")).calls] == ["2", "4"]


async def test_a_broken_stream_runs_nothing(serve):
    ran, port = [], await serve(Endpoint([delta("")]))
    app = app_with(double, middleware=[lambda *args: ran.append(args)])
    async with app.chat(
        "smallest", model=OpenAIClient("m", "key", f"http://127.0.0.1:{port}")
    ) as chat:
        with pytest.raises(ModelError, match="ended early"):
            await chat.send("Go.")
    assert not ran


async def test_params_and_strict_schemas_reach_the_model(scripted_model):
    scripted_model.add("Hi.")
    model = Model("m", scripted_model.url, "key-1", temperature=0.2, top_k=3)
    async with app_with(double).chat("smallest", model=model, tool_schema="strict") as chat:
        await chat.send("Hi.")
    request = scripted_model.last
    assert (request.body["temperature"], request.body["top_k"]) == (0.2, 3)
    assert request.headers["authorization"] == "Bearer key-1"
    assert request.tools["double"]["strict"] is True


async def test_native_clients_for_the_app_and_for_one_agent(scripted_model):
    with ScriptedModel("Expert here.") as second:
        own = OpenAIClient("large", "key-2", second.url)
        shared = OpenAIClient("small", "key-1", scripted_model.url, max_tokens=9)
        expert = Agent(name="expert", options={"smallest": {"model": own}})

        def escalate():
            return expert

        scripted_model.add(call("escalate"))
        async with app_with(escalate, agents=[expert]).chat("smallest", model=shared) as chat:
            assert (await chat.send("Help.")).text == "Expert here."
        await own.aclose()
        await shared.aclose()
    assert (scripted_model.last.body["max_tokens"], second.last.body["model"]) == (9, "large")


async def test_a_client_of_the_users_own():
    class Parrot(BaseLLMClient):
        async def chat(self, messages, stream=False, tools=None):
            async def chunks():
                if messages[-1]["role"] == "tool":
                    yield ChatChunk(messages[-1]["content"])
                else:
                    yield ChatChunk(None, [ToolCall("c", tools[0]["function"]["name"], '{"n": 4}')])

            return chunks()

        async def aclose(self):
            raise AssertionError("Other calls still need it.")

    async with app_with(double).chat("smallest", model=Parrot()) as chat:
        assert (await chat.send("Go.")).text == "8"


def test_a_build_needs_a_model():
    with pytest.raises(ConfigError, match="No model"):
        app_with().build("smallest")


def test_a_voice_is_refused_with_advice():
    with pytest.raises(DefinitionError, match=r"'voice'.*dashboard"):
        App(Agent(options={"smallest": {"voice": "any"}})).build("smallest", model="m")
