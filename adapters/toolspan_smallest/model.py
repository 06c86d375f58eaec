"""One reply of the model, through Smallest's model clients."""

from collections.abc import AsyncGenerator
from typing import Any

from smallestai.atoms.crew import OpenAIClient
from smallestai.atoms.crew.clients.base import BaseLLMClient

from toolspan import Model
from toolspan.adapter import FunctionCall, View, model_error
from toolspan.adapter.model import ChatMessage, read_reply
from toolspan_smallest.private import QuickClient, request
from toolspan_smallest.settings import SmallestSettings


class Models:
    """One call's model clients."""

    def __init__(self, settings: SmallestSettings, default: Model | None) -> None:
        self._settings = settings
        self._default = default
        self._clients: dict[Model, OpenAIClient] = {}

    async def stream(
        self, view: View, messages: list[ChatMessage], tools: list[dict[str, Any]]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """Pieces of text, then calls. Raises `ModelError`."""
        client, model = self._choose(view)
        timeout = self._settings.model_timeout
        try:
            if isinstance(client, OpenAIClient) and type(client).chat is OpenAIClient.chat:
                async with request(client, messages, tools, timeout) as sent:
                    async for piece in read_reply(sent.iter_bytes(), timeout):
                        yield piece
            else:
                async for chunk in await client.chat(messages, stream=True, tools=tools or None):
                    if chunk.content:
                        yield chunk.content
                    for call in chunk.tool_calls or ():
                        yield FunctionCall(call.id, call.name, call.arguments)
        except Exception as error:
            raise model_error(model, error) from None

    def _choose(self, view: View) -> tuple[BaseLLMClient, Model | None]:
        """An agent's own choice beats the app's, and a native client beats a `Model`."""
        model = view.model
        if own := view.options.get("model") or (model is self._default and self._settings.model):
            return own, None
        assert model is not None  # The build has required one.
        if model not in self._clients:
            client = QuickClient(model.name, model.key, model.url, extra_body=model.params)
            self._clients[model] = client
        return self._clients[model], model

    async def aclose(self) -> None:
        """Close the clients that were made for this call."""
        for client in self._clients.values():
            await client.aclose()  # type: ignore[no-untyped-call]
