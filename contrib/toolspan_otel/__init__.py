"""Spans for turns, model requests and tool calls: `App(..., middleware=[Tracing()])`."""

import time
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from toolspan import ConfigError, Outcome, RunContext, Session, ToolCall
from toolspan.adapter import ModelAnswered, TurnFinished, TurnStarted
from toolspan.adapter.helpers import install_command

try:
    from opentelemetry import trace
except ModuleNotFoundError as error:
    raise ConfigError(f"Tracing is not installed. Run: {install_command('otel')}") from error

__all__ = ["Tracing"]


class Tracing:
    """Middleware that makes spans, as the GenAI semantic conventions define them.

    Args:
        tracer_provider: The default is the global one.
        record_content: Also record arguments and results, which may hold personal data.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, record_content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("toolspan", tracer_provider=tracer_provider)
        self._record_content = record_content
        self._turns = WeakKeyDictionary[Session[Any], trace.Span]()

    def on_timing(
        self, session: Session[Any], event: TurnStarted | ModelAnswered | TurnFinished
    ) -> None:
        """Core calls this on any middleware that has it."""
        about = {"gen_ai.conversation.id": session.id}
        match event:
            case TurnStarted():
                attributes = about | {"gen_ai.operation.name": "invoke_agent"}
                self._turns[session] = self._tracer.start_span(
                    "invoke_agent", attributes=attributes
                )
            case TurnFinished():
                self._turns.pop(session).end()
            case ModelAnswered():
                span = self._tracer.start_span(
                    f"chat {event.model or ''}".strip(),
                    self._in_turn(session),
                    trace.SpanKind.CLIENT,
                    about | _about_answer(event),
                    start_time=time.time_ns() - int(event.seconds * 1e9),
                )
                if event.error not in (None, "CancelledError", "GeneratorExit"):
                    _mark_failed(span, str(event.error))
                span.end()

    def _in_turn(self, session: Session[Any]) -> Any:
        turn = self._turns.get(session)
        return turn and trace.set_span_in_context(turn)

    async def __call__(
        self,
        ctx: RunContext[Any],
        call: ToolCall,
        next: Callable[[RunContext[Any], ToolCall], Awaitable[Outcome]],
    ) -> Outcome:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.id,
            "gen_ai.agent.name": ctx.agent.name,
            "gen_ai.conversation.id": ctx.session.id,
        }
        # An exception's text can quote arguments, so only its class is recorded.
        with self._tracer.start_as_current_span(
            f"execute_tool {call.name}",
            self._in_turn(ctx.session),
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            with_content = self._record_content and span.is_recording()
            if with_content:
                span.set_attribute("gen_ai.tool.call.arguments", _as_json(call.arguments))
            try:
                outcome = await next(ctx, call)
            except Exception as error:  # From middleware further in. A tool's own is an outcome.
                _mark_failed(span, type(error).__qualname__)
                raise
            if outcome.error_id:
                span.set_attribute("toolspan.error_id", outcome.error_id)
            if outcome.is_error:
                _mark_failed(span, "_OTHER" if outcome.error_id else "ToolError")
            elif with_content:
                span.set_attribute("gen_ai.tool.call.result", outcome.text)
            return outcome


def _about_answer(answer: ModelAnswered) -> dict[str, Any]:
    usage = answer.usage or {}
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": answer.model,
        "gen_ai.response.time_to_first_chunk": answer.first_token,
        "gen_ai.usage.input_tokens": usage.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": usage.get("completion_tokens"),
        "gen_ai.usage.cache_read.input_tokens": (usage.get("prompt_tokens_details") or {}).get(
            "cached_tokens"
        ),
    }
    return {name: value for name, value in attributes.items() if value is not None}


def _mark_failed(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _as_json(arguments: dict[str, Any]) -> str:
    """Validated values may be of any type, and none may keep the tool from running."""
    return to_json(arguments, bytes_mode="base64", serialize_unknown=True).decode()
