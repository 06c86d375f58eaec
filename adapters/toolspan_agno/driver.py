"""`chat`: the caller's side, as a client of the built agent's streamed runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from agno.run.agent import RunContentEvent, RunErrorEvent, RunPausedEvent
from agno.run.requirement import RunRequirement

from toolspan import Media, ToolCall, ToolspanError, UnsupportedError
from toolspan.adapter import Caller, Conversation, Emit, Failed, PageEvent, Paused, Spoke
from toolspan_agno.agent import AppAgent
from toolspan_agno.events import SentEvent
from toolspan_agno.messages import for_message, to_agno

_REPORTED = ("ModelError", "StateError", "StoreError", "UnsupportedError")  # By the run itself.


class AgnoDriver:
    conversation: Conversation

    def __init__(self, agent: AppAgent, caller: Caller, emit: Emit) -> None:
        self._agent = agent
        self._emit = emit
        number = {"caller": caller.number} if caller.number else {}
        self._claims: dict[str, Any] = {
            "session_id": caller.id,
            "user_id": caller.user_id,
            "metadata": {**caller.metadata, **number},
        }
        self._streamed: Any = self._claims | {"stream": True, "stream_events": True}
        self._pause: RunPausedEvent | None = None

    async def read_conversation(self) -> None:
        self.conversation = await self._agent.aget_conversation(**self._claims)

    async def send(self, text: str, media: Sequence[Media]) -> None:
        await self._follow(self._agent.arun(text, **for_message(to_agno(media)), **self._streamed))

    async def wait(self) -> None:
        await self._agent.runtime.wait_for_late_work(self._claims["session_id"])
        await self.read_conversation()

    async def resume(self, answers: Mapping[str, Any]) -> None:
        if self._pause is None:
            raise UnsupportedError("No call is waiting for an answer.")
        waiting = {_request(each).id: each for each in self._pause.requirements or ()}
        if unknown := answers.keys() - waiting.keys():
            raise UnsupportedError(
                f"No call with the id {min(unknown)!r} is waiting for an answer."
            )
        for id, requirement in waiting.items():
            _answer(requirement, answers, id)
        run: Any = {"run_id": self._pause.run_id, "requirements": list(waiting.values())}
        await self._follow(self._agent.acontinue_run(**run, **self._streamed))

    async def _follow(self, events: Any) -> None:
        self._pause, is_speaking = None, False
        async for event in events:
            if isinstance(event, SentEvent):
                self._emit(PageEvent(event.name, event.data))
                continue
            if isinstance(event, RunContentEvent) and event.content != "":
                if text := event.content:
                    self._emit(Spoke(text if is_speaking else text.removeprefix(" "), final=False))
                    is_speaking = True
                continue
            if is_speaking:
                self._emit(Spoke(""))
                is_speaking = False
            if isinstance(event, RunPausedEvent):
                self._pause = event
                for requirement in event.requirements or ():
                    self._emit(Paused(_request(requirement)))
            elif isinstance(event, RunErrorEvent) and event.error_type not in _REPORTED:
                self._emit(Failed(ToolspanError(f"The run failed: {event.content}")))
        await self.read_conversation()


def _request(requirement: RunRequirement) -> ToolCall:
    pause: Any = requirement.tool_execution
    needs: Any = requirement.pause_type
    fields = [each.name for each in pause.user_input_schema or ()]
    return ToolCall(
        pause.tool_call_id, pause.tool_name, dict(pause.tool_args), needs, tuple(fields)
    )


def _answer(requirement: RunRequirement, answers: Mapping[str, Any], id: str) -> None:
    answer = answers.get(id)
    if requirement.needs_confirmation and answer is True:
        requirement.confirm()  # type: ignore[no-untyped-call]
    elif requirement.needs_user_input and isinstance(answer, Mapping) and answer:
        requirement.provide_user_input(dict(answer))
    elif requirement.needs_external_execution and id in answers:
        requirement.set_external_execution_result("" if answer is None else answer)
    elif requirement.tool_execution:
        requirement.tool_execution.confirmed = False
