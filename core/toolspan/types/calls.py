"""One tool call on its way through toolspan: asked for, validated, answered."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

Need = Literal["confirmation", "user_input", "external_execution"]


class HandoffTarget:
    """What a tool may return to hand over the conversation: an agent, or a task's answer."""


class Media(NamedTuple):
    """An image, audio clip, video or file, given as bytes or by URL."""

    mime_type: str
    data: bytes | None = None
    url: str | None = None
    name: str | None = None

    def as_url(self) -> str:
        """The URL, or the bytes as a `data:` URL."""
        return self.url or f"data:{self.mime_type};base64,{b64encode(self.data or b'').decode()}"


class FunctionCall(NamedTuple):
    """A call as the model sent it. `arguments` is unchecked JSON text, or a host's parse of it."""

    id: str
    name: str
    arguments: str | Mapping[str, Any]

    def argument_text(self) -> str:
        """The arguments as the history holds them."""
        sent = self.arguments
        return sent if isinstance(sent, str) else json.dumps(sent, default=str)

    def parsed_arguments(self) -> Any:
        """The arguments as data, or as text if they are not JSON."""
        if not isinstance(self.arguments, str):
            return dict(self.arguments)
        try:
            return from_json(self.arguments.strip().encode() or b"{}")
        except ValueError:
            return self.arguments


@dataclass(slots=True)
class ToolCall:
    """A call with validated arguments, as middleware and resolvers see it.

    `needs` tells a resolver what is asked of it, and `fields` which parameters to supply. `digest`
    is the same when the model repeats the call and middleware changes it in the same way.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    needs: Need | None = None
    fields: Sequence[str] = ()
    digest: str = ""


class ToolResult(NamedTuple):
    """A tool's value, and what goes with it.

    Attributes:
        value: What the model reads.
        media: What the model is shown with it.
        handoff: The agent that takes over. The outgoing one says nothing more.
        reply: With False, the model is asked for no answer.
        native: An action of the platform's own. On another backend it is an error.
    """

    value: Any = None
    media: Sequence[Media] = ()
    handoff: HandoffTarget | None = None
    reply: bool = True
    native: Any = None


@dataclass(slots=True)
class Outcome:
    """How a call ended. `text` is what the model reads."""

    text: str
    is_error: bool = False
    reply: bool = True
    handoff: HandoffTarget | None = None
    media: Sequence[Media] = ()
    error_id: str | None = None
    farewell: bool = False
    """Whether the outgoing agent speaks once more before the handoff."""
    native: Any = None
    is_unknown: bool = False
    """The tool timed out or was cut short, so nobody knows whether it took effect."""
    in_background: bool = False
    """The tool has only started, and its result will follow."""
