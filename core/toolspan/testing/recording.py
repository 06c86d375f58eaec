"""A context for calling one tool alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolspan.context.context import Context, new_id
from toolspan.context.host import Host
from toolspan.context.session import LiveSession
from toolspan.types.actions import Action, End, GenerateReply, Say, Transfer
from toolspan.types.calls import Media
from toolspan.types.capabilities import Capabilities
from toolspan.types.context import Caller, Message


class _Recorder(Host):
    capabilities = Capabilities._make(["emulated"] * len(Capabilities._fields))

    def __init__(self, context: "RecordingContext") -> None:
        self._context = context

    def history(self) -> Sequence[Message]:
        return [Message("assistant", text) for text in self._context.said]

    def perform(self, action: Action) -> None:
        match action:
            case Say(text):
                self._context.said.append(text)
            case GenerateReply(instructions):
                self._context.replies.append(instructions)
            case End():
                self._context.ended = True
            case Transfer(number):
                self._context.transferred_to = number


class RecordingContext(Context):
    """A real `RunContext` with no conversation behind it. It records what a tool does with it.

    Attributes:
        said: What the tool said, its filler included.
        replies: The instructions of each `generate_reply`.
        ended: Whether it hung up.
        transferred_to: Where it put the caller through to.
    """

    def __init__(
        self,
        userdata: Any = None,
        *,
        dependencies: Any = None,
        user_id: str | None = None,
        caller: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        media: Sequence[Media] = (),
    ) -> None:
        self.said: list[str] = []
        self.replies: list[str] = []
        self.ended = False
        self.transferred_to: str | None = None
        who = Caller(new_id(), user_id, caller, metadata or {})
        session = LiveSession(
            who, _Recorder(self), {} if userdata is None else userdata, dependencies
        )
        super().__init__(session, media=media)

    @property
    def dependencies(self) -> Any:
        return self.session.dependencies

    @dependencies.setter
    def dependencies(self, value: Any) -> None:
        self.session.dependencies = value
