"""Which of LiveKit's model clients answers for an agent."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from livekit.agents import inference
from livekit.agents.llm import LLM, ChatContext, DuplexModel, DuplexRealtimeAdapter, RealtimeModel
from livekit.plugins import openai

from toolspan import Model
from toolspan.adapter import Plan
from toolspan.adapter.model import ModelClient
from toolspan.adapter.openai import routed_client
from toolspan_livekit.converting import ConvertedChat, Converter
from toolspan_livekit.settings import AgentOptions, LiveKitSettings, instantiate

Client = LLM[Any] | RealtimeModel


def native_client(setting: Any) -> Client:
    """What an `llm` setting stands for."""
    client = (
        inference.llm_from_model_string(setting)
        if isinstance(setting, str)
        else instantiate(setting)
    )
    return DuplexRealtimeAdapter(client) if isinstance(client, DuplexModel) else client


def lacking(model: object, has_voice: bool) -> set[str]:
    """The capabilities that do not work with this model. `has_voice` says that there is a TTS."""
    if not isinstance(model, RealtimeModel):
        return set()
    features = {"step_control", "media"}
    if not (has_voice or model.capabilities.supports_say):
        features |= {"say", "filler"}
    if model.capabilities.turn_detection:  # Its server stops a reply, whatever a tool asks.
        features |= {"interruption", "uninterruptible"}
    if model.capabilities.audio_output:  # No text passes through a TTS.
        features.add("pronounce")
    if not model.capabilities.mutable_chat_context:
        features.add("speak_up")
    return features


class RoutedLLM(openai.LLM):
    """LiveKit's OpenAI client, changed so that a failure ends only the turn."""

    @cached_property
    def _converter(self) -> Converter:
        return Converter()

    def chat(self, *, chat_ctx: ChatContext, **options: Any) -> Any:
        chat = ConvertedChat(chat_ctx.items)
        chat.converter = self._converter
        return super().chat(chat_ctx=chat, **options)

    def emit(self, event: Any, *args: Any) -> None:
        # LiveKit closes the session at the fourth unrecoverable error, counting those of drafts.
        if event == "error":
            args[0].recoverable = True
        super().emit(event, *args)


class Models:
    """The model clients of one conversation. A shared one would report a failure to all of them."""

    def __init__(self, plan: Plan, settings: LiveKitSettings) -> None:
        self._plan = plan
        self._settings = settings
        self._clients: dict[Any, Client] = {}
        self._model_client = ModelClient(settings.model_timeout)
        # A chat needs no account, so with a model to talk to it leaves other providers alone.
        self._is_offline = plan.text_chat and plan.model is not None

    def default(self) -> Client:
        """The client of every agent that has no model of its own."""
        native = self._settings.llm
        if native is None or (self._is_offline and not isinstance(native, LLM | RealtimeModel)):
            return self._client(self._plan.require_model())
        return self._client(native)

    def for_agent(self, model: Model | None, options: Mapping[str, Any]) -> Client:
        """The client of an agent that has this model and these options."""
        if options and not self._is_offline and (own := AgentOptions.model_validate(options).llm):
            return self._client(own)
        return self.default() if model is self._plan.model else self._client(model)

    async def aclose(self) -> None:
        """Close what was made for this conversation."""
        for source, client in self._clients.items():
            if client is not source:
                await client.aclose()

    def _client(self, source: Any) -> Client:
        if source not in self._clients:
            make = self._openai if isinstance(source, Model) else native_client
            self._clients[source] = make(source)
        return self._clients[source]

    def _openai(self, model: Model) -> LLM[Any]:
        """LiveKit's own plugin, for its metrics, with toolspan's client as its transport."""
        client = routed_client(lambda: self._model_client, model)
        return RoutedLLM(model=model.name, client=client, extra_body=model.params)
