"""Agno's model objects, each with a client that belongs to the running event loop."""

import asyncio
import copy
from contextvars import ContextVar
from typing import Any

from agno.models.base import Model as AgnoModel
from openai import AsyncOpenAI

from toolspan import Model
from toolspan.adapter import View, client_options
from toolspan.adapter.model import ModelClient
from toolspan.adapter.openai import routed_client
from toolspan_agno.private import KeepsCallIds

asking: ContextVar[ModelClient | None] = ContextVar("asking", default=None)
"""The client of the conversation whose request this is."""

_SET_BY_SOURCE = ("id", "base_url", "api_key", "default_headers", "extra_headers", "extra_query")

_by_loop: dict[asyncio.AbstractEventLoop, dict[object, Any]] = {}


def _of_this_loop() -> dict[object, Any]:
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        for closed in [each for each in list(_by_loop) if each.is_closed()]:
            _by_loop.pop(closed, None)
        _by_loop[loop] = {}
    return _by_loop[loop]


class RoutedModel(KeepsCallIds):
    """A `Model` as one of Agno's. Its requests go through toolspan's client."""

    source: Model
    as_built: dict[str, Any]

    def unused_changes(self) -> list[str]:
        """The attributes that were changed in vain, because `source` decides where requests go."""
        return [name for name, value in self.as_built.items() if getattr(self, name) != value]

    def get_async_client(self) -> AsyncOpenAI:
        shared, timeout = _of_this_loop(), float(self.timeout or 0)
        if (key := (self.source, timeout)) not in shared:
            # Agno's own requests, as for memories, belong to no conversation.
            shared[key] = routed_client(lambda: asking.get() or ModelClient(timeout), self.source)
        client: AsyncOpenAI = shared[key]
        return client


def routed_model(model: Model, timeout: float) -> RoutedModel:
    """toolspan's model as one of Agno's."""
    made = RoutedModel(id=model.name, extra_body=model.params, **client_options(model, timeout))
    made.source, made.as_built = model, {name: getattr(made, name) for name in _SET_BY_SOURCE}
    return made


async def open_connection(model: object) -> None:
    """Spare the first run a handshake, if toolspan's client asks this model."""
    if isinstance(model, RoutedModel):
        await ModelClient(float(model.timeout or 0)).warm_up(model.source)


def on_this_loop(model: AgnoModel) -> AgnoModel:
    """A model keeps its first client, but `run` and `arun` are on different loops."""
    if isinstance(model, RoutedModel):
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
    return routed_model(view.model, timeout)
