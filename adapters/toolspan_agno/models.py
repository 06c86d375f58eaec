"""Agno's model objects, each with a client that belongs to the running event loop."""

import asyncio
import copy
from typing import Any

from agno.models.base import Model as AgnoModel
from agno.models.openai.like import OpenAILike
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from toolspan import Model
from toolspan.adapter import View, client_options
from toolspan.adapter.model import http_options

_by_loop: dict[asyncio.AbstractEventLoop, dict[object, Any]] = {}


def _of_this_loop() -> dict[object, Any]:
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        for closed in [each for each in list(_by_loop) if each.is_closed()]:
            _by_loop.pop(closed, None)
        _by_loop[loop] = {}
    return _by_loop[loop]


class Endpoint(OpenAILike):
    """An OpenAI-compatible endpoint, on the loop's one pool of connections."""

    def get_async_client(self) -> AsyncOpenAI:
        shared, key = _of_this_loop(), (self.base_url, self.api_key, self.timeout)
        if key not in shared:
            shared["pool"] = shared.get("pool") or DefaultAsyncHttpxClient(**http_options())
            shared[key] = AsyncOpenAI(
                base_url=str(self.base_url),
                api_key=self.api_key,
                timeout=self.timeout,
                max_retries=self.max_retries or 0,
                http_client=shared["pool"],
            )
        client: AsyncOpenAI = shared[key]
        return client

    def get_request_params(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        params = super().get_request_params(*args, **kwargs)
        if "tools" in params:  # As an argument, the SDK would walk every schema in every request.
            params["extra_body"] = {**self.extra_body, "tools": params.pop("tools")}  # type: ignore[dict-item]
        return params


def endpoint(model: Model, timeout: float) -> Endpoint:
    """toolspan's model as one of Agno's."""
    return Endpoint(id=model.name, extra_body=model.params, **client_options(model, timeout))


def on_this_loop(model: AgnoModel) -> AgnoModel:
    """A model keeps its first client, but `run` and `arun` are on different loops."""
    if isinstance(model, Endpoint):
        return model
    shared = _of_this_loop()
    if id(model) not in shared:
        shared[id(model)] = (copy.copy(model), model)  # Kept, so that its id is not reused.
    own: AgnoModel = shared[id(model)][0]
    return own


def model_for(view: View, default: Model | None, built: Any, timeout: float) -> AgnoModel:
    """The active agent's model. `built` is the built agent's, which stands for the app's."""
    if own := view.options.get("model"):
        return on_this_loop(own)
    if view.model is None or view.model is default:
        return on_this_loop(built)
    return endpoint(view.model, timeout)
