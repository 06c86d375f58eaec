"""A context for calling one tool alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolspan.agents.continuation import check_continuation
from toolspan.agents.task import Task
from toolspan.calls.tasks import result_of
from toolspan.context.context import Context, new_id
from toolspan.context.host import Host
from toolspan.context.session import LiveSession
from toolspan.types.actions import Action, End, GenerateReply, Say, SendEvent, Transfer
from toolspan.types.calls import Media, Outcome
from toolspan.types.capabilities import Capabilities
from toolspan.types.checks import check_type
from toolspan.types.context import Caller, EndReason, Message


class _Recorder(Host):
    capabilities = Capabilities._make(["emulated"] * len(Capabilities._fields))

    def __init__(self, context: "RecordingContext") -> None:
        self._context = context

    def history(self) -> Sequence[Message]:
        return [Message("assistant", text) for text in self._context.said]

    def perform(self, action: Action) -> None:
        match action:
            case Say(text, interruptible=interruptible):
                self._context.said.append(text)
                if not interruptible:
                    self._context.uninterruptible.append(text)
            case SendEvent(name, data):
                self._context.events.append((name, data))
            case GenerateReply(instructions):
                self._context.replies.append(instructions)
            case End():
                self._context.ended = True
            case Transfer(number, briefing):
                self._context.transferred_to, self._context.briefing = number, briefing


class RecordingContext(Context):
    """A real `RunContext` with no conversation behind it. It records what a tool does with it.

    Args:
        backend: Shows as `session.backend`.
        end_reason: Shows as `session.end_reason`, for testing `on_end`.
        summary: What `session.summarize` gives.

    Attributes:
        said: What the tool said, its filler included.
        uninterruptible: Those of the lines that could not be cut off.
        events: What it sent to the page, as pairs of name and data.
        replies: The instructions of each `generate_reply`.
        ended: Whether it hung up.
        transferred_to: Where it put the caller through to.
        briefing: What the person there was to hear first.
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
        backend: str = "local",
        end_reason: EndReason | None = None,
        summary: Any = None,
    ) -> None:
        self.said: list[str] = []
        self.uninterruptible: list[str] = []
        self.events: list[tuple[str, Any]] = []
        self.briefing = ""
        self.replies: list[str] = []
        self.ended = False
        self.transferred_to: str | None = None
        who = Caller(new_id(), user_id, caller, metadata or {})
        session = LiveSession(
            who, _Recorder(self), {} if userdata is None else userdata, dependencies
        )
        session.backend, session.end_reason = backend, end_reason

        async def summarize(kind: Any, instructions: str) -> Any:
            return summary

        session.summarizer = summarize
        super().__init__(session, media=media)

    async def answer(self, task: Any, answer: Any) -> Outcome:
        """Finish a task that a tool returned, or with None give it up. Its `then` runs."""
        check_type("answer", task, Task, "the task, such as outcome.handoff")
        if task.then is not None:
            check_continuation(task.then, lambda each: True)
        return await result_of(task.then, answer, self)

    @property
    def dependencies(self) -> Any:
        return self.session.dependencies

    @dependencies.setter
    def dependencies(self, value: Any) -> None:
        self.session.dependencies = value
