"""How a conversation learns of a reply while it streams, even with an SDK in between."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from toolspan.model.calls import Draft
from toolspan.types.model import Model


class Watcher(Protocol):
    wants_usage: bool

    def note_token(self) -> None:
        """The model has begun to answer."""

    def see_calls(self, calls: Sequence[Draft], has_spoken: bool) -> None:
        """The reply's calls so far. The last may be incomplete, and the reply may yet fail."""

    def note_failure(self) -> None:
        """The reply has broken off, so its calls will not be made."""

    def note_answer(self, model: Model, usage: Mapping[str, Any] | None) -> None:
        """The reply is whole."""


watcher: ContextVar[Watcher | None] = ContextVar("reply_watcher", default=None)
