"""A streaming client for any OpenAI-compatible chat endpoint."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

from toolspan.model.attempts import TOOL_PARAMS, Attempts, Tools
from toolspan.model.calls import new_call_id
from toolspan.model.errors import EmptyReplyError, ReplyError, StallError, model_error
from toolspan.model.hedging import Latency, first_to_begin
from toolspan.model.messages import ChatMessage
from toolspan.model.one_off import instructions_in, split_one_off
from toolspan.model.providers import model_key
from toolspan.model.repair import Repairer
from toolspan.model.request import Request, connect
from toolspan.model.watching import watcher
from toolspan.tools.dialects import Dialect
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall
from toolspan.types.errors import ModelError
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

_AVOID_SECONDS = 60.0

_latencies: defaultdict[str, Latency] = defaultdict(Latency)


class Finished(NamedTuple):
    """The end of a whole reply."""

    calls: list[FunctionCall]
    usage: Mapping[str, Any] | None


def openai_tool(tool: Tool, dialect: Dialect) -> dict[str, Any]:
    """A tool as a chat request lists it."""
    return {"type": "function", "function": tool.definition(dialect)}


class ModelClient:
    """One conversation's way to its models: it repairs requests, retries and falls back.

    Args:
        timeout: Seconds that a model may go without progress.
        memory: JSON data to keep for the conversation, such as `session.notes`.
    """

    def __init__(self, timeout: float = 30.0, memory: dict[str, Any] | None = None) -> None:
        self._timeout = timeout
        self._notes = {} if memory is None else memory
        self._call_ids = {""}
        self._repairer = Repairer()
        self._last_prefix: tuple[object, Tools] = (None, ())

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
        watching, queue = watcher.get(), self._attempts(model, messages, tools, params)
        while queue:
            request = Request(queue[0], self._timeout)
            try:
                request = await self._begin(request, queue)
                if watching:
                    watching.note_token()
                held, reply = [], request.reply
                async with aclosing(request), aclosing(request.texts()) as texts:
                    async for text in texts:
                        if text and whole:
                            held.append(text)
                        elif text:
                            yield text
                        elif watching and reply.calls.so_far and request.attempts.may_call:
                            watching.see_calls(reply.calls.so_far, reply.text.has_begun)
                finished = self._finish(request)
            except ReplyError as error:
                failure = model_error(request.model, error)
                if watching:
                    watching.note_failure()
                if isinstance(error, StallError):
                    self._notes["stalled"][model_key(request.model)] = time.time() + _AVOID_SECONDS
                if request.reply.text.has_begun and not whole:
                    raise failure from None
                if (delay := request.attempts.delay_after(error)) is None:
                    failures.append(failure)
                    queue.remove(request.attempts)
                else:
                    log.info("Asking again. %s", failure)
                    await asyncio.sleep(delay)
            else:
                if failures:
                    log.warning("The fallback %r answered. %s", request.model.name, failures[0])
                if watching:
                    watching.note_answer(request.model, finished.usage)
                for text in held:
                    yield text
                yield finished
                return
        raise ModelError(" ".join(map(str, failures)), kind=failures[0].kind)

    def _attempts(
        self, model: Model, messages: Sequence[ChatMessage], tools: Tools, params: dict[str, Any]
    ) -> list[Attempts]:
        """One for each model, in the order in which to ask them."""
        # A caller must not sit through the same stall at every step, so that model goes last.
        stalled, now = self._notes.setdefault("stalled", {}), time.time()
        models = sorted(model.with_fallbacks(), key=lambda m: stalled.get(model_key(m), 0) > now)
        if (watching := watcher.get()) and watching.wants_usage:
            params = {"stream_options": {"include_usage": True}} | params
        memory, withheld = self._notes.setdefault("models", {}), self._withheld(messages, tools)
        queue = []
        for each in models:
            # An SDK's parameters were chosen for the first model, and another may refuse them.
            own = each.params | (params if each is model else _for_any_model(params))
            listed = tools
            if withheld and each.keeps_tools:
                listed, own = withheld, own | {"tool_choice": "none"}
            queue.append(Attempts(each, memory, self._repairer, messages, listed, own))
        return queue

    def _withheld(self, messages: Sequence[ChatMessage], tools: Tools) -> Tools:
        """For a step with no tools, the last step's. Listing them lets the prompt cache hit."""
        instructions, _ = split_one_off(instructions_in(messages))
        last_instructions, last_tools = self._last_prefix
        if tools or instructions != last_instructions:
            self._last_prefix = instructions, tools
            return ()
        return last_tools

    async def _begin(self, request: Request, queue: list[Attempts]) -> Request:
        """Wait for a first token, from this request or from a second one if this one is late."""
        latency = _latencies[model_key(request.model)]

        def hedges() -> Iterator[Request]:
            for each in (*queue[1:2], queue[0]):  # The fallback first, if there is one.
                if latency.spend():
                    late, asked = request.model.name, each.model.name
                    log.info("The model %r is late, so %r is asked.", late, asked)
                    yield Request(each, self._timeout, is_hedge=True)

        if request.model.hedge and (seconds := latency.patience()):
            winner = await first_to_begin(request, seconds, hedges())
        else:
            await (winner := request).begin()
        # This counts even if a hedge won, so that the median follows a lasting slowdown.
        latency.add(time.monotonic() - request.sent_at)
        return winner

    def _finish(self, request: Request) -> Finished:
        reply, attempts, drafts = request.reply, request.attempts, request.reply.drafts()
        if not (drafts or reply.text.has_begun or reply.text.rest()):
            raise EmptyReplyError("its reply was empty")
        for draft in drafts:  # The provider's fields are kept by id, so each must be unique.
            if draft.id in self._call_ids or attempts.has_sent_call(draft.id):
                draft.id = new_call_id()
            self._call_ids.add(draft.id)
        attempts.provider.keep(drafts, reply.own_fields)
        attempts.window.note_success()
        return Finished([FunctionCall(e.id, e.name, e.arguments) for e in drafts], reply.usage)

    async def warm_up(self, model: Model) -> None:
        """Open a connection now, so that the first turn need not."""
        with suppress(Exception):
            await connect(model, self._timeout)


def _for_any_model(params: dict[str, Any]) -> dict[str, Any]:
    return {
        k: v for k, v in params.items() if k in (*TOOL_PARAMS, "response_format", "stream_options")
    }
