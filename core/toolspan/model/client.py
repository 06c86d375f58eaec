"""A streaming client for any OpenAI-compatible chat endpoint."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import cache
from typing import Any, NamedTuple

from toolspan.model.attempts import TOOL_PARAMS, Attempts, Tools
from toolspan.model.calls import new_call_id
from toolspan.model.errors import EmptyReplyError, RefusedError, ReplyError, StallError, model_error
from toolspan.model.messages import ChatMessage
from toolspan.model.providers import model_key
from toolspan.model.reply import Reply
from toolspan.tools.dialects import Dialect
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall
from toolspan.types.errors import ModelError
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

_AVOID_SECONDS = 60.0
_KEEP_ALIVE_SECONDS = 120.0  # Longer than a caller's pauses, or each turn pays for a handshake.


class Finished(NamedTuple):
    """The end of a whole reply."""

    calls: list[FunctionCall]
    usage: Mapping[str, Any] | None


def openai_tool(tool: Tool, dialect: Dialect) -> dict[str, Any]:
    """A tool as a chat request lists it."""
    return {"type": "function", "function": tool.definition(dialect)}


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates takes far longer than a whole turn, so it is done once."""
    import httpx

    return httpx.create_ssl_context()


def new_http_client() -> Any:
    """A pool of connections to models, which several `ModelClient`s of one loop may share."""
    import httpx

    limits = httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_SECONDS)
    return httpx.AsyncClient(verify=tls_context(), limits=limits)


class ModelClient:
    """One conversation's way to its models: it repairs requests, retries and falls back.

    Args:
        timeout: Seconds that a model may go without progress.
        memory: JSON data to keep for the conversation, such as `session.notes`.
        http: A shared pool from `new_http_client`. Otherwise it opens and closes its own.
    """

    def __init__(
        self, timeout: float = 30.0, memory: dict[str, Any] | None = None, http: Any = None
    ) -> None:
        self._timeout = timeout
        self._notes = {} if memory is None else memory
        self._owns_http, self._http = http is None, http or new_http_client()
        self._call_ids = {""}

    async def stream(
        self, model: Model, messages: Sequence[ChatMessage], tools: Tools, **params: Any
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """The reply's text as it comes, then its calls. Raises `ModelError`."""
        async with aclosing(self.ask(model, messages, tools, params)) as pieces:
            async for piece in pieces:
                for each in piece.calls if isinstance(piece, Finished) else [piece]:
                    yield each

    async def ask(
        self,
        model: Model,
        messages: Sequence[ChatMessage],
        tools: Tools,
        params: dict[str, Any],
        *,
        whole: bool = False,
    ) -> AsyncGenerator[str | Finished, None]:
        """As `stream`. Once a word is out nothing is asked again, or it would be said twice.

        With `whole`, text is held until the reply is complete, so any failure can be retried.
        """
        failures: list[ModelError] = []
        # A caller must not sit through the same stall at every step, so that model goes last.
        stalled, now = self._notes.setdefault("stalled", {}), time.time()
        models = sorted(model.with_fallbacks(), key=lambda m: stalled.get(model_key(m), 0) > now)
        for each in models:
            attempts = Attempts(each, self._notes.setdefault("models", {}), messages, tools)
            # An SDK's parameters were chosen for the first model, and another may refuse them.
            own = each.params | (params if each is model else _for_any_model(params))
            while True:
                reply = Reply()
                try:
                    async with aclosing(self._request(each, attempts.body(own), reply)) as texts:
                        held = [text async for text in texts] if whole else []
                        async for text in texts:
                            yield text
                    finished = self._finish(reply, attempts)
                except ReplyError as error:
                    failure = model_error(each, error)
                    if isinstance(error, StallError):
                        stalled[model_key(each)] = time.time() + _AVOID_SECONDS
                    if reply.text.has_begun and not whole:
                        raise failure from None
                    if (delay := attempts.delay_after(error)) is None:
                        failures.append(failure)
                        break
                    log.info("Asking again. %s", failure)
                    await asyncio.sleep(delay)
                else:
                    if failures:
                        log.warning("The fallback %r answered. %s", each.name, failures[0])
                    for text in held:
                        yield text
                    yield finished
                    return
        raise ModelError(" ".join(map(str, failures)))

    async def _request(self, model: Model, body: bytes, reply: Reply) -> AsyncGenerator[str, None]:
        import httpx

        headers = {
            "Content-Type": "application/json",
            "User-Agent": "toolspan",
            **model.auth_headers,
        }
        try:
            options = _target(model.chat_url) | {"headers": headers, "timeout": self._timeout}
            async with self._http.stream("POST", content=body, **options) as response:
                if not response.is_success:
                    async with asyncio.timeout(self._timeout):
                        said = (await response.aread()).decode(errors="replace")
                    raise RefusedError(
                        response.status_code, said, response.headers.get("retry-after")
                    )
                async for text in reply.read(response.aiter_bytes(), self._timeout):
                    yield text
        except (httpx.TimeoutException, TimeoutError):
            raise StallError(f"no answer within {self._timeout:g} s") from None
        except (httpx.LocalProtocolError, httpx.InvalidURL, UnicodeError) as error:
            raise RefusedError(400, f"{type(error).__name__}: {error}") from None
        except httpx.HTTPError as error:
            raise ReplyError(f"{type(error).__name__}: {error}") from None

    def _finish(self, reply: Reply, attempts: Attempts) -> Finished:
        drafts = reply.drafts()
        if not (drafts or reply.text.has_begun or reply.text.rest()):
            raise EmptyReplyError("its reply was empty")
        for draft in drafts:  # Before the provider's fields are kept, as those go by id.
            if draft.id in self._call_ids or draft.id in attempts.call_ids():
                draft.id = new_call_id()
            self._call_ids.add(draft.id)
        attempts.provider.keep(drafts, reply.own_fields)
        attempts.window.note_success()
        return Finished([FunctionCall(e.id, e.name, e.arguments) for e in drafts], reply.usage)

    async def warm_up(self, model: Model) -> None:
        """Open the connection now, so that the first turn need not. The answer does not matter."""
        with suppress(Exception):
            url = model.chat_url.replace("/chat/completions", "/models")
            await self._http.get(**_target(url), headers=model.auth_headers, timeout=self._timeout)

    async def aclose(self) -> None:
        """Close its own connections."""
        if self._owns_http:
            await self._http.aclose()


def _target(url: str) -> dict[str, Any]:
    """httpx logs each URL, so a password in one is taken out of it."""
    import httpx

    if "@" not in url or not (parsed := httpx.URL(url)).userinfo:
        return {"url": url}
    return {"url": parsed.copy_with(userinfo=b""), "auth": (parsed.username, parsed.password)}


def _for_any_model(params: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in params.items() if k in (*TOOL_PARAMS, "response_format")}
