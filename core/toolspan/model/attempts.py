"""The requests that it takes to get one reply from one model."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from toolspan.model.errors import EmptyReplyError, RefusedError, ReplyError, StallError
from toolspan.model.messages import ChatMessage
from toolspan.model.providers import Provider
from toolspan.model.repair import Repairer
from toolspan.model.window import CHARACTERS_PER_TOKEN, Window
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

RETRY_DELAYS = (0.0, 0.25, 0.75)
RETRY_SECONDS = 4.0
"""No retry starts later than this after the first failure, since a caller is waiting."""
TOOL_PARAMS = ("tools", "tool_choice", "parallel_tool_calls")
_MAX_SHRINKS = 8
_LEAST_ROOM = 2000

Tools = Sequence[Mapping[str, Any]]


class Attempts:
    """Each failure decides whether there is another request, and what that one changes."""

    def __init__(
        self,
        model: Model,
        memory: dict[str, Any],
        repairer: Repairer,
        messages: Sequence[ChatMessage],
        tools: Tools,
        params: dict[str, Any],
    ) -> None:
        self.model, self._messages, self._tools = model, messages, tools
        self._params, self._repairer = params, repairer
        self.may_call = bool(tools) and params.get("tool_choice") != "none"
        self.provider = Provider(model, memory)
        self.window = Window(self.provider.memory, self._room_for_history())
        self._body = b""
        self._delays = list(RETRY_DELAYS)
        self._first_failure: float | None = None
        self._shrinks = self._empty_replies = 0

    def _room_for_history(self) -> int | None:
        if self.model.token_budget is None:
            return None
        first = [each for each in self._messages[:1] if each["role"] == "system"]
        room = self.model.token_budget * CHARACTERS_PER_TOKEN - len(to_json([first, self._tools]))
        if room < _LEAST_ROOM:
            log.warning("token_budget is exceeded, as the instructions and tools nearly fill it.")
        return max(room, _LEAST_ROOM)

    def body(self) -> bytes:
        messages = self._repairer.repair(self.window.fit(self._messages))
        messages = self.provider.with_own_fields(messages)
        body = self.provider.params(self._params, bool(self._tools))
        body = body | {"model": self.model.name, "messages": messages, "stream": True}
        if self._tools:
            body["tools"] = self._tools
        else:
            body = {name: each for name, each in body.items() if name not in TOOL_PARAMS}
        self._body = to_json(body)
        return self._body

    def has_sent_call(self, id: str) -> bool:
        return b'"tool_call_id":' + to_json(id) in self._body

    def delay_after(self, error: ReplyError) -> float | None:
        """Seconds until the next request, or None if this model is given up."""
        if isinstance(error, StallError):
            return None
        if isinstance(error, EmptyReplyError):
            self._empty_replies += 1
            return 0.0 if self._empty_replies == 1 else None
        if isinstance(error, RefusedError):
            if self.provider.learn_from(error):
                return 0.0
            if error.is_overflow or error.status == 400:
                self._shrinks += 1
                is_shorter = self.window.shrink(self._messages, is_guess=not error.is_overflow)
                if is_shorter and self._shrinks == 1:
                    log.warning("The model %r gets less of the history.", self.model.name)
                return 0.0 if is_shorter and self._shrinks <= _MAX_SHRINKS else None
            if not error.is_passing:
                return None
        return self._next_delay(error.retry_after if isinstance(error, RefusedError) else 0.0)

    def _next_delay(self, at_least: float) -> float | None:
        self._first_failure = self._first_failure or time.monotonic()
        if not self._delays:
            return None
        delay = max(self._delays.pop(0), at_least)
        return delay if time.monotonic() + delay - self._first_failure <= RETRY_SECONDS else None
