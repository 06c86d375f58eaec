"""Which of LiveKit's model clients answers for an agent."""

from typing import Any

import httpx
from livekit.agents import inference
from livekit.agents.llm import LLM
from livekit.plugins import openai
from openai import AsyncOpenAI

from toolspan import Model
from toolspan.adapter import Plan, View, client_options
from toolspan.adapter.model import http_options
from toolspan_livekit.settings import LiveKitSettings, Pipeline, made


class Models:
    """One conversation's clients. Shared ones would report each failure to every session."""

    def __init__(self, plan: Plan, settings: LiveKitSettings) -> None:
        self._plan = plan
        self._settings = settings
        self._clients: dict[Any, LLM[Any]] = {}
        self._http: httpx.AsyncClient | None = None
        # A chat needs no account, so with a model to talk to it leaves other providers alone.
        self._rehearsing = plan.text_chat and plan.model is not None

    def default(self) -> LLM[Any]:
        """The client of every agent that has no model of its own."""
        native = self._settings.llm
        if native is None or (self._rehearsing and not isinstance(native, LLM)):
            return self._client(self._plan.require_model())
        return self._client(native)

    def for_step(self, view: View) -> LLM[Any]:
        """The active agent's client."""
        if view.options.get("llm") and not self._rehearsing:
            return self._client(Pipeline.model_validate(view.options).llm)
        return self.default() if view.model is self._plan.model else self._client(view.model)

    async def aclose(self) -> None:
        """Close what was made for this conversation."""
        for source, client in self._clients.items():
            if client is not source:
                await client.aclose()
        if self._http:
            await self._http.aclose()

    def _client(self, source: Any) -> LLM[Any]:
        if source not in self._clients:
            if isinstance(source, Model):
                self._clients[source] = self._openai(source)
            else:
                self._clients[source] = (
                    inference.LLM(source) if isinstance(source, str) else made(source)
                )
        return self._clients[source]

    def _openai(self, model: Model) -> LLM[Any]:
        # The connection must outlast the caller's pauses, or each turn pays for a handshake.
        limits = httpx.Limits(keepalive_expiry=120)
        self._http = self._http or httpx.AsyncClient(limits=limits, **http_options())
        options = client_options(model, self._settings.model_timeout)
        # The plugin catches httpx's errors, though OpenAI's types now name httpx2.
        client = AsyncOpenAI(**options, http_client=self._http)  # type: ignore[arg-type,unused-ignore]
        return openai.LLM(model=model.name, client=client, extra_body=model.params)
