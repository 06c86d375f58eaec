"""A provider's quirks and extra fields, such as thought signatures. Those go back only to it."""

import hashlib
import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import to_json

from toolspan.model.calls import Draft
from toolspan.model.errors import RefusedError
from toolspan.model.messages import ChatMessage
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

_MAX_KEPT_BYTES = 400_000  # This is stored with the state. Older calls get a stand-in.
_DEMANDS = ("thought_signature", "reasoning_content", "reasoning_effort", "stream_options")
# Google documents this value for calls that another model made.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_TOOLS_ONLY_WITHOUT_REASONING = re.compile(r"gpt-5\.6")


def model_key(model: Model) -> str:
    """Names a model at an endpoint in stored state, where a URL's credentials must not be."""
    return _digest(f"{model.url} {model.name}")


@lru_cache(maxsize=256)
def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class Provider:
    """One model at one endpoint, in one conversation. `memory` is JSON data that lasts for it."""

    def __init__(self, model: Model, memory: dict[str, Any]) -> None:
        self._model = model
        self.memory: dict[str, Any] = memory.setdefault(model_key(model), {})

    def keep(self, calls: Sequence[Draft], of_the_message: dict[str, Any]) -> None:
        """Note the fields that came with a reply's calls, by the ids that those now have."""
        if not any(of_the_message or call.own_fields for call in calls):
            return
        kept = self.memory.setdefault("fields", {})
        for index, call in enumerate(calls):
            kept[call.id] = fields = [call.own_fields, {} if index else of_the_message]
            self.memory["bytes"] = self.memory.get("bytes", 0) + len(to_json(fields))
        while self.memory["bytes"] > _MAX_KEPT_BYTES and len(kept) > len(calls):
            self.memory["bytes"] -= len(to_json(kept.pop(next(iter(kept)))))

    def with_own_fields(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        """Messages as this provider sent them, or with a stand-in for a field that it demands."""
        if not (self.memory.get("fields") or self.memory.get("demands")):
            return messages
        return [self._completed(each) if each.get("tool_calls") else each for each in messages]

    def _completed(self, message: ChatMessage) -> ChatMessage:
        kept, demands = self.memory.get("fields", {}), self.memory.get("demands", ())
        message, calls = dict(message), []
        for call in message["tool_calls"]:
            of_the_call, of_the_message = kept.get(call["id"], ({}, {}))
            calls.append(call | of_the_call)
            message |= of_the_message
        if "thought_signature" in demands:
            calls[0].setdefault("extra_content", _UNSIGNED)
        if "reasoning_content" in demands:
            message.setdefault("reasoning_content", " ")
        return message | {"tool_calls": calls}

    def params(self, given: dict[str, Any], has_tools: bool) -> dict[str, Any]:
        """Some of OpenAI's models take tools on this endpoint only with reasoning turned off."""
        if "stream_options" in self.memory.get("demands", ()):  # It has refused that field.
            given = {name: each for name, each in given.items() if name != "stream_options"}
        if has_tools and "reasoning_effort" in self.memory.get("demands", ()):
            return given | {"reasoning_effort": "none"}
        if has_tools and _TOOLS_ONLY_WITHOUT_REASONING.search(self._model.name):
            return {"reasoning_effort": "none"} | given
        return given

    def learn_from(self, refusal: RefusedError) -> bool:
        """Whether it names a demand that the next request can meet."""
        named = [each for each in _DEMANDS if each in refusal.text and refusal.status in (400, 422)]
        if "reasoning_effort" in named and "tools" not in refusal.text:
            named.remove("reasoning_effort")
        demands = self.memory.get("demands", [])
        if new := [each for each in named if each not in demands]:
            self.memory["demands"] = [*demands, *new]
        if "reasoning_effort" in new and "reasoning_effort" in self._model.params:
            log.warning(
                "The model %r refuses tools with your reasoning_effort, so requests with tools "
                "now send 'none'.",
                self._model.name,
            )
        return bool(new)
