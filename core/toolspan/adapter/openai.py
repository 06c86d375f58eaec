"""For a platform whose SDK insists on OpenAI's client. Only this module needs `openai`."""

from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

from openai import AsyncOpenAI
from openai.resources.chat import AsyncChat, AsyncCompletions

from toolspan.model.client import ModelClient
from toolspan.model.sdk import routed_options, unencoded
from toolspan.types.model import Model

__all__ = ["routed_client"]


def routed_client(client: Callable[[], ModelClient], model: Model) -> AsyncOpenAI:
    """An `AsyncOpenAI` whose requests go through toolspan's client, which `client` gives."""
    return _Client(**routed_options(client, model))


class _Completions(AsyncCompletions):
    async def create(self, *, messages: Any, **params: Any) -> Any:
        """The SDK would check each message and schema against its types, in every request."""
        if _is_instrumented():
            return await super().create(messages=messages, **params)
        fields = {"messages": list(messages), "tools": list(params.pop("tools", None) or ())}
        token = unencoded.set({name: each for name, each in fields.items() if each})
        try:
            return await super().create(messages=[], **params)
        finally:
            unencoded.reset(token)


def _is_instrumented() -> bool:
    """A tracer wraps one of these methods, and must then be shown the whole request."""
    return not all(
        type(each) is FunctionType and each.__globals__["__name__"].startswith("openai.")
        for each in (AsyncCompletions.create, AsyncOpenAI.post, AsyncOpenAI.request)
    )


class _Chat(AsyncChat):
    @cached_property
    def completions(self) -> AsyncCompletions:
        return _Completions(self._client)


class _Client(AsyncOpenAI):
    @cached_property
    def chat(self) -> AsyncChat:
        return _Chat(self)
