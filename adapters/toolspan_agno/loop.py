"""Core's loop for the length of one run: it asks Agno's model, and reports in Agno's events."""

import asyncio
import copy
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from agno.agent import Agent
from agno.exceptions import RunCancelledException
from agno.metrics import ToolCallMetrics
from agno.models.response import ModelResponse, ModelResponseEvent, ToolExecution
from agno.run import RunContext
from agno.run.agent import CustomEvent, RunOutput
from agno.run.cancel import araise_if_cancelled

from toolspan import Media, ModelError, Outcome, ToolCall, ToolError
from toolspan.adapter import (
    Caller,
    Ended,
    Failed,
    FunctionCall,
    Message,
    Plan,
    Speech,
    ToolLoop,
    View,
    model_error,
    openai_tool,
)
from toolspan.adapter.actions import (
    Action,
    AddResult,
    GenerateReply,
    HandOff,
    Native,
    Save,
    Say,
    SendEvent,
)
from toolspan.adapter.model import ChatMessage, assistant_message
from toolspan_agno import CAPABILITIES
from toolspan_agno.events import NATIVE_ACTIONS, as_event, hold, take_held
from toolspan_agno.journal import Journal
from toolspan_agno.messages import (
    arguments_of,
    as_history,
    attached,
    calls_in,
    describe,
    result_message,
    to_agno,
)
from toolspan_agno.models import asking, model_for
from toolspan_agno.native_tools import as_tool, is_traced, through_hooks
from toolspan_agno.pausing import as_pause
from toolspan_agno.prompt import Prompt
from toolspan_agno.settings import AgnoSettings
from toolspan_agno.transcript import Transcript

SESSION_STATE = "session_state"

CALL_STARTED = ModelResponseEvent.tool_call_started.value
CALL_COMPLETED = ModelResponseEvent.tool_call_completed.value
PAUSED = ModelResponseEvent.tool_call_paused.value

_OVER_LIMIT = "Tool call limit reached. Tool call {} not executed. Don't try to execute it again."


class AgnoLoop(ToolLoop):
    """Agno fixes a run's prompt, tools and model before it starts. A handoff changes all three."""

    capabilities = CAPABILITIES
    native_actions = NATIVE_ACTIONS
    uses_model_client = True
    settings: AgnoSettings
    transcript: Transcript
    journal: Journal
    context: RunContext
    run: RunOutput

    def __init__(self, plan: Plan, settings: AgnoSettings, agent: Agent) -> None:
        super().__init__(plan, settings)
        self.agent = agent
        self.middleware = [self._through_agno] if agent.tool_hooks or is_traced() else []
        self.report: Callable[[ModelResponse | CustomEvent], None] = lambda event: None
        self.answers: Mapping[str, Any] = {}
        """Set when the run continues after a pause."""
        self.abandoned = False
        self.dump_error: Exception | None = None
        self._is_playing = self._needs_space = False
        self._call_count = 0
        self._request: Mapping[str, Any] = {}

    @property
    def native_context(self) -> RunContext:
        return self.context

    async def open(self, caller: Caller, state: str | None = None) -> None:
        await super().open(caller, state)
        self.conversation.history.on_line = self.conversation.lines.add

    def history(self) -> Sequence[Message]:
        """Core's history has only this run, as a long session would be slow to convert."""
        return [
            *as_history(self.transcript.all_earlier()),
            *self.conversation.session.own_history(),
        ]

    async def play(self, prompt: Prompt, request: Mapping[str, Any]) -> None:
        """Take the turn. `request` holds the arguments that Agno gives a model for a whole run."""
        self._prompt, self._request, self.run = prompt, request, request["run_response"]
        self.tools = list(map(as_tool, request["tools"] or ()))
        self.transcript.reserve_earlier_ids()
        self._earlier = self.transcript.earlier() if prompt.has_history else []
        media = attached(prompt.own, self.run.input)
        self._is_playing = True
        self.journal.begin_turn()
        try:
            self._send_held()
            if self.answers:
                self.waiting = self.transcript.restore_pause(prompt.own)
                self._call_count = len(self.waiting)
                await self.resume(self.answers, media)
            else:
                self.transcript.input = prompt.own
                line = (m.get_content_string() for m in prompt.own if m.add_to_agent_memory)
                await self.send("\n".join(line), media)
        except RunCancelledException:
            raise
        except Exception as error:
            if error is not self.journal.failure:  # The request reports that.
                self.conversation.report(error)
            raise ModelError(self.settings.apology) from None  # Agno shows this to the client.
        finally:
            self.conversation.history.close_batch()
            await self.until_ended()
            self._is_playing = False
            request["messages"][:] = self.transcript.own()

    def _send_held(self) -> None:
        for action in take_held(self.conversation.session):
            if isinstance(action, Say):  # `on_message` has had the line already.
                self.conversation.history.extend([assistant_message(action.text)])
            self.perform(action)

    async def stream(
        self, view: View, messages: list[ChatMessage]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """Agno's events carry more than text, so they go straight to the run."""
        request, is_first, said = self._request, True, ""
        tools: Any = view.tools.translated(openai_tool, self.settings.tool_schema)
        options = {"stream_model_response": request["stream_model_response"]}
        if is_step := self.speech and self.speech.task is asyncio.current_task():
            await self._before_step()
            if request["tool_call_limit"] is not None:  # `screen` applies it after the reply.
                self.step.may_start = False
            options["response_format"] = request["response_format"]
            options["tool_choice"] = request["tool_choice"] if tools else None
        own = self.transcript.own()
        shown = [*self._earlier, *own]
        if view.history_limit:
            shown = view.history_limit.apply(shown, describe)
        sent = [*self._prompt.opening(view.instructions), *shown]
        model = model_for(view, self.plan.model, self.agent.model, self.settings.model_timeout)
        events: Any = model.aresponse_stream(
            sent, tools=tools or None, run_response=self.run, **options
        )
        token = asking.set(self.model_client)
        try:
            async with aclosing(events):
                async for event in events:
                    if event.content:
                        said += str(event.content)
                        self._report_speech(event, is_first)
                        is_first = False
                    else:
                        event.content = None
                        self.report(event)
                    if event.event == ModelResponseEvent.model_request_completed.value:
                        break  # Agno would go on to run the calls, on arguments that it rewrites.
        except Exception as cause:
            if said:  # The client has already been sent this.
                self.note_unfinished(said)
                self.conversation.history.add_assistant(said)
            raise model_error(view.model, cause) from None
        finally:
            asking.reset(token)
        reply = sent[-1]
        if is_step:
            self._reply, request["messages"][:] = reply, [*own, reply]  # For `context.messages`.
        else:  # A hold message.
            reply.tool_calls = None
        self.transcript.add_reply(reply)
        for call in calls_in(reply):
            yield call

    async def _before_step(self) -> None:
        self.journal.save_soon()
        await araise_if_cancelled(str(self.run.run_id))
        if self.abandoned:
            raise RunCancelledException("The caller has gone.")

    def screen(self, calls: Sequence[FunctionCall]) -> Mapping[str, Outcome]:
        """Give Agno's message the ids that core has settled on, and apply `tool_call_limit`."""
        for call, written in zip(calls, self._reply.tool_calls or (), strict=True):
            written["id"] = call.id
        limit = self._request["tool_call_limit"]
        over = () if limit is None else calls[max(0, limit - self._call_count) :]
        self._call_count += len(calls)
        return {call.id: Outcome(_OVER_LIMIT.format(call.name), is_error=True) for call in over}

    def reused_keys(self, calls: Sequence[FunctionCall]) -> Mapping[str, str]:
        return self.journal.keys.peek(calls)

    async def before_batch(self, calls: Sequence[FunctionCall]) -> Mapping[str, str]:
        return await self.journal.begin(calls) if calls else {}

    async def execute(self, call: FunctionCall, speech: Speech, media: Sequence[Media]) -> Outcome:
        started, began = ToolExecution(call.id, call.name, arguments_of(call)), time.time()
        self.report(ModelResponse(event=CALL_STARTED, tool_executions=[started]))
        outcome = await super().execute(call, speech, media)
        ended = time.time()
        metrics = ToolCallMetrics(start_time=began, end_time=ended, duration=ended - began)
        done = replace(
            started, tool_call_error=outcome.is_error, result=outcome.text, metrics=metrics
        )
        returned: dict[str, Any] = to_agno(outcome.media)
        self.report(ModelResponse(event=CALL_COMPLETED, tool_executions=[done], **returned))
        result = result_message(call, outcome.text, outcome.is_error)
        self.transcript.add_result(result, outcome.media)
        self.journal.finish(call, outcome)
        return outcome

    def _through_agno(
        self, ctx: Any, call: ToolCall, proceed: Callable[[Any, ToolCall], Awaitable[Outcome]]
    ) -> Awaitable[Any]:
        """As on a plain agent, hooks and traces see a call once, and only if it is to run."""
        tool = self.conversation.offered(call.name)
        if tool is None or tool in self.tools:  # Agno's own tools come with the hooks on them.
            return proceed(ctx, call)
        if tool.needs and not self.plan.app_spec.resolver:
            answer = self.answers.get(call.id)
            if answer is None or isinstance(answer, ToolError) or tool.external_execution:
                return proceed(ctx, call)
        return through_hooks(tool, call, partial(proceed, ctx), self.agent, self.context)

    def ask_user(self, question: ToolCall) -> None:
        call = next(each for each in self.waiting if each.id == question.id)
        key, secrets = self.conversation.paused_key(call), self.plan.app_spec.shared.secrets
        pause = as_pause(question, arguments_of(call), key, secrets.values())
        self.report(ModelResponse(event=PAUSED, tool_executions=[pause]))

    def speak(self, text: str, final: bool) -> None:
        self._report_speech(ModelResponse(content=text), begins_utterance=True)
        self.report(ModelResponse(content=""))  # Marks the end of the utterance.

    def _report_speech(self, event: ModelResponse, begins_utterance: bool) -> None:
        if begins_utterance and self._needs_space and not self._request.get("response_format"):
            event.content = f" {event.content}"
        self._needs_space = True
        self.report(event)

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case Save():
                return self.journal.save_before_then()
            case Say(is_filler=True) | GenerateReply() | AddResult() if not self._is_playing:
                pass  # Nobody is waiting on the line, or the conversation is ending.
            case Say() | SendEvent() | Native() if not self._is_playing:
                hold(self.conversation.session, action)
            case SendEvent() | Native():
                self.report(as_event(action))
            case HandOff():
                messages = [*self.transcript.all_earlier(), *self.transcript.own()]
                self.conversation.mark_takeover(messages, describe)
                return super().perform(action)
            case AddResult(call, outcome, key):
                self.transcript.add_background_result(call, outcome)
                self.journal.keys.finish_in_background(key, outcome)
            case _:
                return super().perform(action)
        return None

    async def hang_up(self, how: Ended) -> None:
        self._emit(how)

    @cached_property
    def private_context(self) -> RunContext:
        """Agno's context for imported tools, with a `session_state` that no client can reach."""
        context, state = copy.copy(self.context), self.conversation.session.adapter_data
        ids = {f"current_{k}": getattr(context, k) for k in ("user_id", "session_id", "run_id")}
        context.session_state = state[SESSION_STATE]
        context.session_state.update({name: id for name, id in ids.items() if id is not None})
        return context

    def dump(self) -> str:
        """The conversation's state. What it cannot hold is noted in `dump_error`."""
        if "private_context" in vars(self):  # A tool may have replaced the dict.
            self.conversation.session.adapter_data[SESSION_STATE] = (
                self.private_context.session_state or {}
            )
        return self.conversation.dump(self._note_dump_error)

    def _note_dump_error(self, failure: Any) -> None:
        self.dump_error = failure.error
        self._emit(failure)

    def _emit(self, event: Ended | Failed) -> None:
        if self.plan.emit:
            self.plan.emit(event)
