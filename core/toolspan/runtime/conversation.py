"""The rules of one conversation. An adapter drives it, and decides nothing."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from toolspan.agents.instances import AgentInstances
from toolspan.calls.approval import Resolver
from toolspan.calls.spoken_confirmation import (
    note_new_reply,
    note_next_step,
    note_turn_end,
    withdraw_question,
)
from toolspan.context.context import Context
from toolspan.context.host import Host, Speech
from toolspan.context.session import LiveSession
from toolspan.model.messages import as_history
from toolspan.runtime.batch import Batch
from toolspan.runtime.handoff import Handoff
from toolspan.runtime.history import History
from toolspan.runtime.history_limit import Describe, HistoryLimit, T
from toolspan.runtime.interruptions import Interruptions
from toolspan.runtime.lifecycle import Lifecycle
from toolspan.runtime.lines import Lines
from toolspan.runtime.model_step import ModelStep
from toolspan.runtime.offer import Offer
from toolspan.runtime.silence import Silence
from toolspan.runtime.spec import BoundApp
from toolspan.runtime.summary import summarize
from toolspan.runtime.timing import Timings
from toolspan.runtime.view import Settled, View
from toolspan.runtime.work import Work
from toolspan.state.envelope import Progress
from toolspan.state.snapshot import StoredInstances
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall, Media, Outcome, ToolCall
from toolspan.types.context import Caller, EndReason
from toolspan.types.errors import ModelError, StateError
from toolspan.types.events import Emit, Failed
from toolspan.types.model import Model

log = logging.getLogger("toolspan")


class Conversation:
    """One caller's conversation with the app. Use it on one event loop.

    A turn is `begin_turn`, then `view`, `call` and `settle` until no reply is asked for.

    Attributes:
        session: What tools get as `ctx.session`.
        history: What has been said and called, unless the platform keeps that itself.
        background: The calls of background tools, until their results are in the history.
        silence: Tell it who is speaking, and it has the agent speak up when nobody is.
        lines: Passes each line that is said to `on_message`.
        timings: Tells tracing of turns. A platform that does not `settle` a reply finishes them.
    """

    def __init__(
        self, app: BoundApp, caller: Caller, host: Host, dependencies: Any, state: str | None
    ) -> None:
        self._app, self._spec = app, app.app_spec
        self.history = History()
        self.session = session = LiveSession(caller, host, None, dependencies)
        session.emit, session.steers_replies = app.emit, host.capabilities.turns != "absent"
        session.backend = app.backend
        session.summarizer = lambda *asked: summarize(app.model, session.history, *asked)
        session.on_say = self.history.add_assistant
        session.own_history = lambda: as_history(self.history.messages)
        if state is None and host.capabilities.has("live_state"):
            self._agents, self._progress = AgentInstances(self._spec.shared, session), Progress()
            self._agents.begin()
        else:
            self._agents = StoredInstances(self._spec.shared, session, self._spec.baselines)
            self._progress = self._agents.open(state)
        session.reply_instructions = self._progress.reply_instructions
        self._work = Work(app.running, self._agents.private_copy)
        self._handoff = Handoff(self._agents, self._progress, self._work)
        parts = self._agents, self._progress, self._handoff, self.history
        self._offer = offer = Offer(app, *parts)
        self._batch = Batch(
            self._spec, self._agents, offer, self._handoff, self.history, self._work
        )
        self.background = self._batch.background
        self.silence = Silence(session, self.background, self._spec.idle, app.text_chat)
        self.lines = Lines(self._spec.on_message, self._work, offer.context)
        if type(host).history is Host.history:
            self.history.on_line, self._handoff.messages = self.lines.add, self.history.messages
        self.timings = Timings(session, self._spec.middleware, app.counts_tokens)
        self._interruptions = Interruptions(self._agents, self._batch, self._handoff, self.silence)
        self._handoff.on_takeover = self._interruptions.repeat_hidden_results

    @property
    def agent(self) -> str:
        """The active agent's declared name."""
        return self._agents.active.spec.name

    @property
    def model(self) -> Model | None:
        """The active agent's model. Unlike `view`, this may be read before `on_enter` has run."""
        return self._offer.model

    @property
    def options(self) -> Mapping[str, Any]:
        """The active agent's native options. These too may be read before `on_enter` has run."""
        return self._offer.options

    @property
    def history_limit(self) -> HistoryLimit | None:
        """The active agent's limit, for a platform that is given the history at a handoff."""
        return self._handoff.history_limit()

    def mark_takeover(self, items: Sequence[T], describe: Describe[T]) -> None:
        """A platform that keeps its own history calls this on `HandOff`, with that history."""
        self._handoff.mark_takeover(items, describe)

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called, in this process or before the state was stored."""
        return self._progress.closed

    @property
    def revision(self) -> int:
        """How many times the state has been dumped."""
        return self._progress.revision

    @cached_property
    def _lifecycle(self) -> Lifecycle:
        parts = self._progress, self._work, self._handoff, self.lines, self._offer.context
        return Lifecycle(self._spec, *parts)

    def reattach(self, caller: Caller, host: Host) -> None:
        """Serve a new request with these live objects, in place of opening their stored state.

        A tool that is still running then shares them with it. The history starts empty again.
        """
        session = self.session
        session.id, session.user_id, session.caller, session.metadata = caller
        session.host = host
        self.history.messages.clear()

    async def start(self) -> Settled:
        """Run `on_start` and the first `on_enter`, once. Says whether to greet."""
        if not await self._lifecycle.start():
            return Settled.DONE
        return Settled.ASK_AGAIN if self.session.reply_instructions else self._turn_over()

    async def begin_turn(self, text: str | None = None, media: Sequence[Media] = ()) -> None:
        """The caller has finished a line. Never call this for a draft transcript.

        A platform that keeps the history itself gives no `text`.
        """
        try:
            await self._close_interrupted_batch()
        finally:
            if text is not None:
                self.history.add_user(text, media)
        await self.commit_handoff()
        self.silence.reset()
        self.session.turn += 1
        self._progress.steps, self._progress.entering = 0, False

    async def catch_up(self) -> None:
        """Before asking the model with no new line: finish what is left open, or has come since."""
        await self._close_interrupted_batch()
        note_new_reply(self.session)
        await self.commit_handoff()

    async def _close_interrupted_batch(self) -> None:
        try:
            await self._interruptions.wait_for_tools()
        finally:
            self._progress.steps += bool(self._batch.tasks)
            self._interruptions.close_batch()
            self.timings.finish_earlier_turn()
            self.background.deliver()

    def interrupted(self) -> asyncio.Task[None]:
        """The caller has talked over the turn. Its tools go on, and a handoff has no farewell."""
        return self._work.spawn(self._interruptions.finish_turn())

    def withdraw_reply(self) -> None:
        """The latest turn's reply did not reach the caller, so their next line is no yes to it."""
        withdraw_question(self.session)

    async def follow(
        self,
        turn: int,
        steps: int,
        *,
        has_replied: bool,
        is_ending_owed: bool = False,
        dictated_turns: Collection[int] = (),
    ) -> None:
        """For a platform whose loop is remote: take the count of turns and steps from its log.

        `has_replied` says that the model has had the latest view since it was sent.
        `is_ending_owed` says that the platform has yet to be told of `session.ending`.
        `dictated_turns` are those in which only a `say` was spoken after the last result.
        """
        self._offer.is_loop_remote = True
        self.session.dictated_turns = dictated_turns
        if has_replied:
            self.session.reply_instructions.clear()
        while self.session.turn < turn:
            if not is_ending_owed:
                self.session.call_end.forget()  # The caller spoke again, so no hang-up took place.
            await self.begin_turn()
        self._progress.steps = steps

    def view(self) -> View:
        """The active agent's instructions, tools and model, and the history, as they are now."""
        return self._offer.view()

    def offered(self, name: str) -> Tool | None:
        """The tool that a call of this name would run now."""
        return self._offer.offered(name)

    def model_step(
        self, context: Callable[[FunctionCall], Mapping[str, Any]] = lambda call: {}
    ) -> ModelStep:
        """Ask the model inside this, to time it and to start fillers and read-only tools early.

        `context` gives the `native`, `speech` and `media` that `call` would get for such a tool.
        """
        self._interruptions.mark_read()
        return ModelStep(
            self._batch.early, self.timings, lambda call: self._context(call, **context(call))
        )

    def _context(self, call: FunctionCall, **given: Any) -> Context:
        return Context(self.session, call, agent=self._agents.active.agent, **given)

    def with_own_ids(self, calls: Iterable[FunctionCall]) -> list[FunctionCall]:
        """The calls of a reply, each with an id that no other call of the conversation has."""
        return list(map(self.history.with_own_id, calls))

    async def question(
        self,
        call: FunctionCall,
        *,
        native: Any = None,
        media: Sequence[Media] = (),
        idempotency_key: str | None = None,
    ) -> ToolCall | None:
        """For a platform that pauses: what a resolver would be asked. The tool does not run.

        With None there is nothing to ask, so go on to `call`. If `call` will be given an
        `idempotency_key`, give the same one here, since middleware may put it in the arguments.
        """
        ctx = self._context(call, native=native, media=media, idempotency_key=idempotency_key)
        return await self._batch.question(ctx)

    def is_decided(self, call: FunctionCall) -> bool:
        """Whether `question` found its outcome, which `call` must still report."""
        return call.id in self._batch.pauses.decided

    def paused_key(self, call: FunctionCall) -> str | None:
        """The idempotency key that `question` gave the call, if it paused."""
        return self._batch.pauses.key_of(call.id)

    def call(
        self,
        call: FunctionCall,
        *,
        native: Any = None,
        speech: Speech | None = None,
        media: Sequence[Media] = (),
        idempotency_key: str | None = None,
        resolver: Resolver | None = None,
        refusal: Outcome | None = None,
    ) -> asyncio.Future[Outcome]:
        """Start one call. Start a batch's calls in the model's order.

        The future never raises. Cancelling it stops only the wait: the tool runs to its end.

        Args:
            call: As the model sent it, with the original argument text if the platform has it.
            native: The platform's own context.
            speech: The turn that the call belongs to.
            media: What the caller attached.
            idempotency_key: For a platform that can deliver one call twice.
            resolver: Replaces the app's, to pass on the answer to a native pause.
            refusal: For a call that only the adapter knows must not run. It is still reported.
        """
        ctx = self._context(
            call, native=native, speech=speech, media=media, idempotency_key=idempotency_key
        )
        return asyncio.shield(self._batch.start(ctx, resolver, refusal))

    async def settle(self) -> Settled:
        """Close one step of the model, with or without calls, once its calls have finished.

        On a platform without `batches`, call it after each call.
        """
        handoff, pauses, tasks = self._handoff, self._batch.pauses, self._batch.tasks
        finished = [task.result() for task in tasks if task.done() and not task.cancelled()]
        if not (pauses.is_waiting or self._offer.is_loop_remote):
            # Those that this step's tools have added are for the next reply.
            del self.session.reply_instructions[: self._batch.instructions_read if tasks else None]
            self._progress.steps += bool(finished) and not handoff.in_farewell
        self._batch.close(keep_running=True)
        if pauses.is_waiting:
            pauses.is_waiting = False
            self.timings.finish_turn()
            return Settled.PAUSED
        if handoff.target is None:
            if finished and self._offer.is_over_limit() and self.session.host.apology:
                self.session.say(self.session.host.apology, is_dictated=False)
            wants_reply = any(each.reply for each in finished)
            if wants_reply and not self._offer.is_over_limit():
                note_next_step(self.session)
                return Settled.ASK_AGAIN
            return self._turn_over(() if wants_reply else finished)
        note_next_step(self.session)
        return Settled.FAREWELL if await handoff.advance() else Settled.HANDED_OFF

    def _turn_over(self, closing: Sequence[Outcome] = ()) -> Settled:
        note_turn_end(self.session, closing)
        self.timings.finish_turn()
        return Settled.HANG_UP if self.session.ending else Settled.DONE

    async def commit_handoff(self) -> bool:
        """Complete a waiting handoff at once. Says if there was one."""
        return await self._handoff.commit()

    async def drop_tasks(self) -> None:
        """A call may have finished the active task in a process whose state is lost.

        The asking agent resumes, so that the task's `then` cannot run a second time.
        """
        await self._handoff.drop_tasks()

    def excuses(self, error: BaseException) -> bool:
        """Whether the model failed in a goodbye or a farewell, where no apology is due."""
        is_last_word = bool(self.session.ending) or self._handoff.in_farewell
        if is_excused := is_last_word and isinstance(error, ModelError):
            log.warning("Conversation %r: %s", self.session.id, error)
        return is_excused

    def apologise(self, error: BaseException, apology: str) -> None:
        """A turn has failed: log and report that, and have the caller hear something."""
        self.timings.finish_turn()
        if not self._progress.closed:
            self.report(error)
            if self.session.can("say"):
                self.session.say(apology, is_dictated=False)

    def report(self, error: BaseException, emit: Emit | None = None) -> None:
        """Log a failure, and have `chat.send` raise it."""
        is_known = isinstance(error, ModelError | StateError)
        log.error("Conversation %r: %s", self.session.id, error, exc_info=not is_known and error)
        if (emit := emit or self._app.emit) and isinstance(error, Exception):
            emit(Failed(error))

    async def close(self, reason: EndReason | None = None) -> None:
        """End the conversation: let running tools finish, then run `on_exit` and `on_end`, once.

        Give a reason only if the platform ended it by itself, as `idle` or for an `error`.
        """
        if not self._progress.closed:
            self.session.end_reason = reason or self.session.call_end.reason
        await self._lifecycle.close(self._complete_history)

    def _complete_history(self) -> None:
        self.history.close_batch()
        self.background.deliver()
        self.timings.finish_turn()

    def dump(self, emit: Emit | None = None) -> str:
        """The state as JSON text, for `plan.open`.

        What cannot be stored is logged, and reported to `emit` or else to `chat`.
        """
        if not isinstance(self._agents, StoredInstances):
            raise StateError("A backend that declares live_state does not store its state.")
        self._progress.revision += 1
        text, error = self._agents.dump(self._progress)
        if error:
            self.report(error, emit)
        return text
