import json
import sys
from datetime import date

import pytest

pytest.importorskip("opentelemetry.sdk")

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.trace import SpanKind, StatusCode
from pydantic import SecretStr

from toolspan import Agent, App, ConfigError, ModelError, RunContext, ToolError
from toolspan.testing import Step, call
from toolspan_otel import Tracing


@pytest.fixture
def provider():
    return TracerProvider(shutdown_on_exit=False)


@pytest.fixture
def traced(provider, scripted_model):
    """Have the model make calls. Gives the turn and its tools' spans."""
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    async def run(tool, calls, inner=(), **options):
        middleware = [Tracing(provider, **options), *inner]
        app = App(Agent(name="desk", tools=[tool]), middleware=middleware)
        scripted_model.add(calls, "Done.")
        async with app.chat("local", model=scripted_model.model) as chat:
            turn = await chat.send("Go.")
        spans = exporter.get_finished_spans()
        return turn, [each for each in spans if each.name not in ("invoke_agent", "chat scripted")]

    return run


async def test_a_call_is_one_span_with_the_conventional_names_and_no_content(traced):
    seen = {}

    def pay(ctx: RunContext, card: str) -> str:
        seen.update(call=ctx.function_call.id, conversation=ctx.session.id)
        return "Receipt for the gold card."

    turn, (span,) = await traced(pay, call("pay", card="gold"))
    assert turn.calls[0].text == "Receipt for the gold card."
    assert (span.name, span.kind) == ("execute_tool pay", SpanKind.INTERNAL)
    assert span.status.status_code is StatusCode.UNSET
    assert span.attributes == {
        gen_ai.GEN_AI_OPERATION_NAME: gen_ai.GenAiOperationNameValues.EXECUTE_TOOL.value,
        gen_ai.GEN_AI_TOOL_NAME: "pay",
        gen_ai.GEN_AI_TOOL_TYPE: "function",
        gen_ai.GEN_AI_TOOL_CALL_ID: seen["call"],
        gen_ai.GEN_AI_AGENT_NAME: "desk",
        gen_ai.GEN_AI_CONVERSATION_ID: seen["conversation"],
    }
    assert "gold" not in span.to_json()


async def test_content_is_recorded_when_asked_for_but_a_secret_type_stays_masked(traced):
    def book(day: date, pin: SecretStr) -> dict:
        return {"table": 4}

    _, (span,) = await traced(book, call("book", day="2030-01-02", pin="x"), record_content=True)
    arguments = json.loads(span.attributes[gen_ai.GEN_AI_TOOL_CALL_ARGUMENTS])
    assert arguments == {"day": "2030-01-02", "pin": "**********"}
    assert span.attributes[gen_ai.GEN_AI_TOOL_CALL_RESULT] == '{"table":4}'


@pytest.mark.parametrize(("raised", "kind"), [(ToolError, "ToolError"), (KeyError, "_OTHER")])
async def test_a_failure_is_marked_without_its_text(traced, raised, kind):
    def pay() -> str:
        raise raised("gold card")

    turn, (span,) = await traced(pay, call("pay"))
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, kind)
    assert "gold" not in span.to_json()
    if raised is KeyError:
        assert span.attributes["toolspan.error_id"] in turn.calls[0].text


async def test_a_failure_of_later_middleware_is_marked_without_its_text(traced):
    async def refuse(ctx, request, next):
        raise PermissionError("gold card")

    def pay() -> str:
        return "Paid."

    turn, (span,) = await traced(pay, call("pay"), inner=[refuse])
    assert turn.calls[0].is_error
    assert span.attributes["error.type"] == "PermissionError"
    assert "gold" not in span.to_json()


async def test_each_sync_tool_in_a_batch_nests_its_spans_under_its_own_call(traced, provider):
    def look(ctx: RunContext) -> str:
        with provider.get_tracer("shop").start_as_current_span(ctx.function_call.id):
            return "Found."

    _, spans = await traced(look, [call("look")] * 3)
    calls = {s.attributes["gen_ai.tool.call.id"]: s.context.span_id for s in spans if s.attributes}
    assert len(calls) == 3
    assert {s.name: s.parent.span_id for s in spans if not s.attributes} == calls


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "toolspan_otel")
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ConfigError, match=r"pip install .*\[otel\]"):
        import toolspan_otel  # noqa: F401


async def test_a_turn_holds_its_requests_and_calls(provider, scripted_model, toolspan_backend):
    if toolspan_backend in ("signalwire", "mcp"):
        pytest.skip("The model is not asked by the app.")

    def pay() -> str:
        return "Paid."

    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    app = App(Agent(tools=[pay]), middleware=[Tracing(provider)], model=scripted_model.model)
    scripted_model.add(call("pay"), "Done.", Step("No.", status=401))
    async with app.chat(toolspan_backend) as chat:
        await chat.send("Go.")
        with pytest.raises(ModelError):
            await chat.send("Again.")
    asked, paid, answered, turn, failed, second = exporter.get_finished_spans()
    assert {each.parent.span_id for each in (asked, paid, answered)} == {turn.context.span_id}
    assert failed.parent.span_id == second.context.span_id
    assert failed.attributes["error.type"] in ("ModelError", "APIStatusError")
    assert asked.attributes[gen_ai.GEN_AI_REQUEST_MODEL] == "scripted"
    assert all(each.attributes[gen_ai.GEN_AI_USAGE_INPUT_TOKENS] for each in (asked, answered))
    seconds = (asked.end_time - asked.start_time) / 1e9
    assert 0 < asked.attributes["gen_ai.response.time_to_first_chunk"] <= seconds
