"""One OpenTelemetry span for each tool call: `App(..., middleware=[Tracing()])`."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_json

from toolspan import ConfigError, Outcome, RunContext, ToolCall
from toolspan.adapter.helpers import install_command

try:
    from opentelemetry import trace
except ModuleNotFoundError as error:
    raise ConfigError(f"Tracing is not installed. Run: {install_command('otel')}") from error

__all__ = ["Tracing"]


class Tracing:
    """Middleware that makes an `execute_tool` span, as the GenAI semantic conventions define it.

    Args:
        tracer_provider: The default is the global one.
        record_content: Also record arguments and results, which may hold personal data.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, record_content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("toolspan", tracer_provider=tracer_provider)
        self._record_content = record_content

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


def _mark_failed(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _as_json(arguments: dict[str, Any]) -> str:
    """Validated values may be of any type, and none may keep the tool from running."""
    return to_json(arguments, bytes_mode="base64", serialize_unknown=True).decode()
