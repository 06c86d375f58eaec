"""A streaming client for any OpenAI-compatible chat endpoint."""

import ssl
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import cache
from typing import Any

from pydantic_core import to_json

from toolspan.model.checked import check_reply
from toolspan.model.messages import ChatMessage
from toolspan.model.reply import ReplyError, read_reply
from toolspan.tools.dialects import Dialect
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall
from toolspan.types.errors import ModelError
from toolspan.types.model import Model


def openai_tool(tool: Tool, dialect: Dialect) -> dict[str, Any]:
    """A tool as a chat request lists it."""
    return {"type": "function", "function": tool.definition(dialect)}


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates takes far longer than a whole turn, so it is done once."""
    import httpx

    return httpx.create_ssl_context()


def client_options(model: Model, timeout: float) -> dict[str, Any]:
    """Arguments for an SDK's `AsyncOpenAI`. A caller would sit through retries in silence."""
    return {"base_url": model.url, "api_key": model.key, "timeout": timeout, "max_retries": 0}


def http_options() -> dict[str, Any]:
    """Arguments for the HTTP client under an SDK. It then raises on a reply that is not whole."""
    return {
        "verify": tls_context(),
        "headers": {"Accept-Encoding": "identity"},
        "event_hooks": {"response": [check_reply]},
    }


class ModelClient:
    """One conversation's connection. `timeout` bounds each wait for the model, in seconds."""

    def __init__(self, timeout: float = 30.0) -> None:
        import httpx

        self._timeout = timeout
        self._http = httpx.AsyncClient(timeout=timeout, verify=tls_context())

    async def stream(
        self, model: Model, messages: Sequence[ChatMessage], tools: Sequence[Mapping[str, Any]]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """The reply's text as it comes, then its calls. Raises `ModelError`."""
        import httpx

        body = {**model.params, "model": model.name, "messages": messages, "stream": True}
        try:
            async with self._http.stream(
                "POST",
                f"{model.url}/chat/completions",
                content=to_json(body | {"tools": tools} if tools else body),
                headers={
                    "Authorization": f"Bearer {model.key}",
                    "Content-Type": "application/json",
                },
            ) as response:
                if not response.is_success:
                    said = (await response.aread()).decode(errors="replace")
                    raise model_error(model, f"HTTP {response.status_code}: {said}")
                async for piece in read_reply(response.aiter_bytes(), self._timeout):
                    yield piece
        except httpx.TimeoutException:
            raise model_error(model, f"no answer within {self._timeout:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise model_error(model, error) from None

    async def aclose(self) -> None:
        """Close the connection."""
        await self._http.aclose()


def model_error(model: Model | None, cause: object) -> ModelError:
    """A model's failure on one line, without its key."""
    if isinstance(cause, ModelError):
        return cause
    chain = [cause]  # SDKs wrap a `ReplyError`, and some raise an exception from itself.
    while (inner := getattr(chain[-1], "__cause__", None)) and inner not in chain:
        chain.append(inner)
    origin = next((each for each in chain if isinstance(each, ReplyError)), None)
    kind = f"{type(cause).__name__}: " if isinstance(cause, Exception) else ""
    text = str(origin or f"{kind}{cause}")
    if model and model.has_key:
        for spelling in (model.key, repr(model.key.encode(errors="replace"))[2:-1]):
            text = text.replace(spelling, "***")
    text = " ".join(text.split())
    return ModelError(f"The model{f' {model.name!r}' if model else ''} failed: {text[:300]}")
