"""One run's steps: ask Agno's model, run its calls through core, report them as Agno's events."""

import copy
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any

from agno.exceptions import RunCancelledException
from agno.models.base import Model as AgnoModel
from agno.models.message import Message as AgnoMessage
from agno.models.response import ModelResponse, ModelResponseEvent, ToolExecution
from agno.run import RunContext
from agno.run.agent import RunOutput
from agno.run.cancel import araise_if_cancelled

from toolspan import Media, ModelError, Outcome
from toolspan.adapter import (
    Conversation,
    Ended,
    Failed,
    FunctionCall,
    Host,
    Message,
    Plan,
    View,
    model_error,
    openai_tool,
)
from toolspan.adapter.actions import Action, GenerateReply, Say
from toolspan.adapter.schema import ToolList
from toolspan_agno import CAPABILITIES
from toolspan_agno.messages import (
    arguments_of,
    as_history,
    attached,
    calls_in,
    for_message,
    give_own_ids,
    result_message,
    to_agno,
    unanswered,
)
from toolspan_agno.models import endpoint, on_this_loop
from toolspan_agno.pausing import Resolver, pause_for, refusal
from toolspan_agno.settings import AgnoSettings

log = logging.getLogger("toolspan")

SESSION_STATE = "session_state"

STARTED = ModelResponseEvent.tool_call_started.value
COMPLETED = ModelResponseEvent.tool_call_completed.value
PAUSED = ModelResponseEvent.tool_call_paused.value
SPEECH = ModelResponseEvent.assistant_response.value


class Turn(Host):
    """A conversation's host for the length of one run."""

    capabilities = CAPABILITIES
    conversation: Conversation
    context: RunContext
    run: RunOutput

    def __init__(self, plan: Plan, settings: AgnoSettings, agent: Any) -> None:
        self._plan = plan
        self._settings = settings
        self.agent = agent
        self.past: list[AgnoMessage] = []
        self.messages: list[AgnoMessage] = []
        """This run's own."""
        self.answers: dict[str | None, Resolver] | None = None
        """Set when the run continues after a pause."""
        self.options: dict[str, Any] = {}
        """What Agno asks of each request to the model."""
        self.report: Callable[[ModelResponse], None] = lambda event: None
        self.abandoned = False
        self.unsaved: Exception | None = None
        self._has_spoken = False
        self._tail = 0  # How many of the last messages must stay after anything that is said.

    async def play(self) -> None:
        """Go on until the agent has answered, or a call waits for approval."""
        try:
            await self._steps()
        except RunCancelledException:
            raise
        except Exception as error:
            log.error("A turn failed: %s", error, exc_info=not isinstance(error, ModelError))
            self._emit(Failed(error))
            raise ModelError(self._settings.apology) from None  # Agno shows this to the client.

    async def _steps(self) -> None:
        conversation = self.conversation
        if self.answers is None:
            self._tail = len(self.messages)
            await conversation.start()
            await conversation.session.until_played()
            if conversation.session.ending:  # As for a caller who is turned away.
                return
            await conversation.begin_turn()
            self._tail = 0
            calls = await self._step()
        else:
            calls = unanswered(self.messages)
        while not (calls and await self._run_batch(calls)):
            if not (await conversation.settle()).reply:
                break
            self.dump()  # What is kept if a later batch makes the state too large.
            calls = await self._step()
        await conversation.session.until_played()

    async def finish(self) -> str:
        """Complete what the run left open, however it ended, and give the state."""
        await self.conversation.commit_handoff()
        if self.conversation.session.ending and not unanswered(self.messages):
            await self.conversation.close()
            self._emit(Ended())
        return self.dump()

    @cached_property
    def private_context(self) -> RunContext:
        """Agno's context for imported tools, with a `session_state` that no client can reach."""
        context, state = copy.copy(self.context), self.conversation.session.adapter_data
        ids = {f"current_{k}": getattr(context, k) for k in ("user_id", "session_id", "run_id")}
        context.session_state = state[SESSION_STATE]
        context.session_state.update({name: id for name, id in ids.items() if id is not None})
        return context

    def dump(self) -> str:
        if "private_context" in vars(self):  # A tool may have replaced the dict.
            self.conversation.session.adapter_data[SESSION_STATE] = (
                self.private_context.session_state or {}
            )
        return self.conversation.dump(self._note_unsaved)

    def _note_unsaved(self, failure: Any) -> None:
        self.unsaved = failure.error
        self._emit(failure)

    def _emit(self, event: Ended | Failed) -> None:
        if self._plan.emit:
            self._plan.emit(event)

    async def _step(self) -> list[FunctionCall]:
        await self.conversation.session.until_played()
        await araise_if_cancelled(self.context.run_id)
        if self.abandoned:
            raise RunCancelledException("The caller has gone.")
        answer = await self._ask(self.conversation.view(), self.messages, **self.options)
        give_own_ids(answer)
        self.messages.append(answer)
        return calls_in(answer)

    async def _ask(self, view: View, own: list[AgnoMessage], **options: Any) -> AgnoMessage:
        system = [AgnoMessage(role="system", content=view.instructions)] * bool(view.instructions)
        messages, is_first = [*system, *self.past, *own], True
        tools: Any = view.tools.translated(openai_tool, self._settings.tool_schema)
        events: Any = self._model(view).aresponse_stream(
            messages, tools=tools or None, run_response=self.run, **options
        )
        try:
            async with aclosing(events):
                async for event in events:
                    if event.content:
                        self._speak(event, is_first)
                        is_first = False
                    else:
                        event.content = None
                        self.report(event)
                    if event.event == ModelResponseEvent.model_request_completed.value:
                        break  # Agno would go on to run the calls, on arguments that it rewrites.
        except Exception as cause:
            raise model_error(view.model, cause) from None
        return messages[-1]

    def _model(self, view: View) -> AgnoModel:
        if own := view.options.get("model"):
            return on_this_loop(own)
        if view.model is None or view.model is self._plan.model:
            return on_this_loop(self.agent.model)
        return endpoint(view.model, self._settings.model_timeout)

    def _speak(self, event: ModelResponse, begins_utterance: bool) -> None:
        if begins_utterance and self._has_spoken and not self.options.get("response_format"):
            event.content = f" {event.content}"
        self._has_spoken = True
        self.report(event)

    async def _run_batch(self, calls: list[FunctionCall]) -> bool:
        """Run the calls and record their results. Says whether any waits for approval instead."""
        answers, self.answers = self.answers, None
        pauses, media = [], attached(self.messages)
        self._tail = next(n for n, m in enumerate(reversed(self.messages), 1) if m.tool_calls)
        if answers is None and self._plan.app_spec.resolver is None:
            asked = [
                await pause_for(self.conversation, call, native=self.context, media=media)
                for call in calls
            ]
            pauses = list(filter(None, asked))
            # A handoff would take the paused tool away, so where one is possible, all calls wait.
            all_wait = pauses and len(self._plan.agents) > 1
            calls = [
                call
                for call, pause in zip(calls, asked, strict=True)
                if self.conversation.is_decided(call) or not (pause or all_wait)
            ]
        running = []
        for call in calls:
            execution = ToolExecution(call.id, call.name, arguments_of(call))
            self.report(ModelResponse(event=STARTED, tool_executions=[execution]))
            resolver = None if answers is None else answers.get(call.id, refusal())
            work = self.conversation.call(call, native=self.context, media=media, resolver=resolver)
            running.append((call, execution, work))
        returned: list[Media] = []
        for call, execution, work in running:
            returned += (await self._record(call, execution, work)).media
        await self.conversation.session.until_played()
        if not pauses:
            self._tail = 0
        if returned:
            shown = for_message(to_agno(returned))
            self._note(AgnoMessage(role="user", content="The tools returned this.", **shown))
        for pause in pauses:
            self.report(ModelResponse(event=PAUSED, tool_executions=[pause]))
        return bool(pauses)

    async def _record(
        self, call: FunctionCall, started: ToolExecution, work: Awaitable[Outcome]
    ) -> Outcome:
        outcome = await work
        self.messages.append(result_message(call, outcome.text, outcome.is_error))
        self._tail += 1
        done = ToolExecution(call.id, call.name, started.tool_args, outcome.is_error, outcome.text)
        media: dict[str, Any] = to_agno(outcome.media)
        self.report(ModelResponse(event=COMPLETED, tool_executions=[done], **media))
        return outcome

    def history(self) -> Sequence[Message]:
        return as_history([*self.past, *self.messages])

    def say(self, text: str) -> None:
        self._note(AgnoMessage(role="assistant", content=text))
        self._speak(ModelResponse(content=text), begins_utterance=True)
        self.report(ModelResponse(content=""))  # Marks the end of the utterance.

    async def generate_reply(self, instructions: str) -> None:
        view = self.conversation.view()
        prompt = "\n\n".join(filter(None, [view.instructions, instructions]))
        answer = await self._ask(
            view._replace(instructions=prompt, tools=ToolList()),
            self.messages[: len(self.messages) - self._tail],
            stream_model_response=self.options["stream_model_response"],
        )
        self._note(AgnoMessage(role="assistant", content=answer.get_content_string()))

    def _note(self, message: AgnoMessage) -> None:
        self.messages.insert(len(self.messages) - self._tail, message)

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case Say(text):
                self.say(text)
            case GenerateReply(instructions):
                return self.generate_reply(instructions)
        return None
