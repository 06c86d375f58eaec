"""The rules of one conversation. An adapter drives it, and decides nothing."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any

from toolspan.agents.instances import AgentInstances, BoundAgent, is_enabled
from toolspan.agents.tables import ToolList
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import dispatch, log_call, unavailable
from toolspan.context.context import Context
from toolspan.context.host import Host, Speech
from toolspan.context.session import LiveSession
from toolspan.context.threads import contained
from toolspan.model.messages import ChatMessage, as_history
from toolspan.runtime.handoff import Handoff
from toolspan.runtime.history import History
from toolspan.runtime.lifecycle import ABANDON_SECONDS, Work, wait_at_most
from toolspan.runtime.pausing import Pauses
from toolspan.runtime.spec import BoundApp
from toolspan.runtime.view import NO_TOOLS, Settled, View
from toolspan.state.envelope import Progress
from toolspan.state.snapshot import StoredInstances
from toolspan.tools.options import ToolFlag
from toolspan.tools.results import CUT_SHORT, failure_of
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall, Media, Outcome, ToolCall
from toolspan.types.context import Caller
from toolspan.types.errors import ModelError, StateError
from toolspan.types.events import CallFinished, CallStarted, Emit, Failed
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

CATCH_UP_SECONDS = 2.0
OVERRUN_WAIT_SECONDS = 5.0
_FIRST_REPLY_ONLY = "For your first reply only: "
_STALE = (
    "The tool did not run: this conversation's state could not be saved, so no tool can run any "
    "more. Earlier calls did take effect."
)


class Conversation:
    """One caller's conversation with the app. Use it on one event loop.

    A turn is `begin_turn`, then `view`, `call` and `settle` until no reply is asked for.
    """

    def __init__(
        self, app: BoundApp, caller: Caller, host: Host, dependencies: Any, state: str | None
    ) -> None:
        self._app, self._spec, self._host = app, app.app_spec, host
        self.history = History()
        self.session = session = LiveSession(caller, host, None, dependencies)
        session.emit, session.steers_replies = app.emit, host.capabilities.turns != "absent"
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
        self._pauses = Pauses(session)
        self._batch: list[asyncio.Task[Outcome]] = []
        self._catch_ups = 0
        self._is_loop_remote = False
        self._starting: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    @property
    def agent(self) -> str:
        """The active agent's declared name."""
        return self._agents.active.spec.name

    @property
    def model(self) -> Model | None:
        """The active agent's model. Unlike `view`, this may be read before `on_enter` has run."""
        shared, own = self._app.model, self._agents.active.agent.model
        if own := Model(own) if isinstance(own, str) else own:
            return shared.for_agent(own) if shared else own
        return shared

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called, in this process or before the state was stored."""
        return self._progress.closed

    @property
    def revision(self) -> int:
        """How many times the state has been dumped."""
        return self._progress.revision

    async def start(self) -> Settled:
        """Run `on_start` and the first `on_enter`, once. Says whether to greet."""
        if is_first := not self._progress.started:
            self._progress.started, self._starting = True, self._work.spawn(self._start())
        if self._starting and not self._starting.done():  # The first wait may have been cut short.
            await asyncio.shield(self._starting)
        if not is_first:
            return Settled.DONE
        return Settled.ASK_AGAIN if self.session.reply_instructions else self._turn_over()

    async def _start(self) -> None:
        if on_start := self._spec.on_start:
            await self._work.run_hook(on_start, self._context(), seconds=self._spec.start_timeout)
        await self._handoff.enter()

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
        self.session.turn += 1
        self._progress.steps, self._progress.entering = 0, False

    async def catch_up(self) -> None:
        """Before asking the model with no new line: finish what an interruption left open."""
        await self._close_interrupted_batch()
        await self.commit_handoff()

    async def _close_interrupted_batch(self) -> None:
        """A result beats a note that it is coming, so running tools get a moment."""
        try:
            if self._batch and self._host.capabilities.has("interruption"):
                await asyncio.wait(self._batch, timeout=CATCH_UP_SECONDS)
        finally:
            self._catch_ups += 1
            self._progress.steps += bool(self._batch)
            self._batch = []
            self.history.close_batch()

    def interrupted(self) -> asyncio.Task[None]:
        """The caller has talked over the turn. Its tools go on, and a handoff has no farewell."""

        async def finish(batch: list[asyncio.Task[Outcome]]) -> None:
            if batch:
                await asyncio.wait(batch)
            self._handoff.farewell_due = False
            # Once the model is asked again, it must get the tools that it was shown.
            if self._catch_ups == catch_ups:
                await self.commit_handoff()

        catch_ups = self._catch_ups
        return self._work.spawn(finish(list(self._batch)))

    async def follow(self, turn: int, steps: int, *, has_replied: bool) -> None:
        """For a platform whose loop is remote: take the count of turns and steps from its log.

        `has_replied` says that the model has had the latest view since it was sent.
        """
        self._is_loop_remote = True
        if has_replied:
            self.session.reply_instructions.clear()
        while self.session.turn < turn:
            self.session.forget_ending()  # The caller is still there, so its reply was lost.
            await self.begin_turn()
        self._progress.steps = steps

    def view(self) -> View:
        """The active agent's instructions, tools and model, and the history, as they are now."""
        bound, ctx = self._agents.active, self._context()
        agent = bound.agent
        with contained:  # Toolsets and instructions are users' code.
            tools = enabled = bound.enabled_tools(ctx, self._host.tools)
            prompt = agent.instructions(ctx) if callable(agent.instructions) else agent.instructions
        if self._must_answer():
            tools = NO_TOOLS
        elif self._is_entering() and (bound.table.flagged or bound.toolsets):
            tools = ToolList(tool for tool in enabled if not self._withheld(tool))
        if once := list(filter(None, self.session.reply_instructions)):
            if self._is_loop_remote:  # The prompt stays as it is until the next tool call.
                once = [_FIRST_REPLY_ONLY + each.removeprefix(_FIRST_REPLY_ONLY) for each in once]
            prompt = "\n\n".join(filter(None, [prompt, *once]))
        model, options = self.model, agent.options.get(self._app.backend, {})
        return View(bound.spec.name, prompt, tools, enabled, model, options, self.history.messages)

    def offered(self, name: str) -> Tool | None:
        """The tool that a call of this name would run now."""
        if self._progress.closed or self._must_answer():
            return None
        tool = self._agents.active.find(name, self._host.tools)
        if tool is None or self._withheld(tool):
            return None
        return tool if not tool.enabled or is_enabled(tool, self._context()) else None

    def with_own_ids(self, calls: Iterable[FunctionCall]) -> list[FunctionCall]:
        """The calls of a reply, each with an id that no other call of the conversation has."""
        return list(map(self.history.with_own_id, calls))

    async def question(
        self, call: FunctionCall, *, native: Any = None, media: Sequence[Media] = ()
    ) -> ToolCall | None:
        """For a platform that pauses: what a resolver would be asked. The tool does not run.

        With None there is nothing to ask, so go on to `call`.
        """
        tool, agent = self._tool_for(call), self._agents.active.agent
        if isinstance(tool, Outcome) or not tool.needs:
            return None
        ctx = Context(self.session, call, agent=agent, native=native, media=media)
        return await self._pauses.ask(tool, ctx, self._middleware())

    def is_decided(self, call: FunctionCall) -> bool:
        """Whether `question` found its outcome, which `call` must still report."""
        return call.id in self._pauses.decided

    def paused_key(self, call: FunctionCall) -> str | None:
        """The idempotency key that `question` gave the call, if it paused."""
        return self._pauses.key_of(call.id)

    def _tool_for(self, call: FunctionCall) -> Tool | Outcome:
        if self._agents.is_stale:
            return Outcome(_STALE, is_error=True)
        try:
            decided = self._pauses.decided.pop(call.id, None)
            if found := decided or self.offered(call.name):
                return found
            is_known = self._agents.active.find(call.name, self._host.tools)
            return unavailable(call.name, [] if is_known else [e.name for e in self.view().tools])
        except BaseException as error:  # A toolset's `tools` is users' code.
            return failure_of(call.name[:64], error)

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
        shown: dict[str, Any] = {}
        if resolver:
            key, shown, resolver = self._pauses.resume(call.id, resolver)
            idempotency_key = idempotency_key or key
        bound = self._agents.active
        ctx = Context(
            self.session,
            call,
            agent=bound.agent,
            native=native,
            speech=speech,
            media=media,
            idempotency_key=idempotency_key,
        )
        if self._app.emit:
            self._app.emit(CallStarted(call))
        tool, result = refusal or self._tool_for(call), self.history.add_call(call)
        running = self._run(tool, ctx, resolver or self._spec.resolver, shown)
        finishing = self._finish(running, ctx, bound, result, list(self._batch))
        self._batch.append(self._work.spawn(finishing, getattr(tool, "timeout", None)))
        return asyncio.shield(self._batch[-1])

    async def _run(
        self, tool: Tool | Outcome, ctx: Context, resolver: Resolver | None, shown: dict[str, Any]
    ) -> Outcome:
        if isinstance(tool, Outcome):
            return tool
        try:
            return await dispatch(tool, ctx, self._middleware(), resolver, shown)
        except asyncio.CancelledError:  # It cancelled its own task, or the process is stopping.
            return Outcome(CUT_SHORT)

    async def _finish(
        self,
        running: Any,
        ctx: Context,
        bound: BoundAgent,
        result: ChatMessage,
        earlier: list[asyncio.Task[Outcome]],
    ) -> Outcome:
        began, call, session = time.perf_counter(), ctx.function_call, self.session
        steers, is_over_limit = len(session.reply_instructions), self._is_over_limit()
        outcome: Outcome = await running
        if outcome.handoff is not None:
            # An earlier call of the batch may hand off too, and would win.
            if earlier and self._host.capabilities.has("batches"):
                await asyncio.wait(earlier)
            outcome = self._handoff.claim(outcome, bound)
        # A model that ignores a refusal can only be stopped by silence.
        outcome.reply = not is_over_limit and (
            outcome.reply or len(session.reply_instructions) > steers
        )
        self.history.set_result(result, outcome)
        self._work.wait_at_shutdown(session.overrunning)
        log_call(session.id, bound.spec.name, call.name, outcome, time.perf_counter() - began)
        if self._app.emit:
            self._app.emit(CallFinished(call, outcome))
        return outcome

    async def settle(self) -> Settled:
        """Close one step of the model, with or without calls, once its calls have finished.

        On a platform without `batches`, call it after each call.
        """
        handoff, pauses = self._handoff, self._pauses
        finished = [task.result() for task in self._batch if task.done() and not task.cancelled()]
        self._batch = [task for task in self._batch if not task.done()]
        self.history.close_batch()
        if pauses.is_waiting:
            pauses.is_waiting = False
            return Settled.PAUSED
        if not self._is_loop_remote:
            self.session.reply_instructions.clear()
            self._progress.steps += bool(finished) and not handoff.in_farewell
        if handoff.target is None:
            if finished and self._is_over_limit() and self._host.apology:
                self.session.say(self._host.apology, is_dictated=False)
            wants_reply = any(each.reply for each in finished) and not self._is_over_limit()
            return Settled.ASK_AGAIN if wants_reply else self._turn_over()
        has_farewell, handoff.farewell_due = handoff.farewell_due, False
        if has_farewell and self._host.capabilities.has("batches"):
            handoff.in_farewell = True
        else:
            await self.commit_handoff()
        return Settled.FAREWELL if has_farewell else Settled.HANDED_OFF

    def _turn_over(self) -> Settled:
        return Settled.HANG_UP if self.session.ending else Settled.DONE

    async def commit_handoff(self) -> bool:
        """Complete a waiting handoff at once. Says if there was one."""
        return await self._handoff.commit()

    def excuses(self, error: BaseException) -> bool:
        """A failed last word needs no apology: the call ends, or the next agent speaks."""
        is_last_word = bool(self.session.ending) or self._handoff.in_farewell
        if is_excused := is_last_word and isinstance(error, ModelError):
            log.warning("Conversation %r: %s", self.session.id, error)
        return is_excused

    def apologise(self, error: BaseException, apology: str) -> None:
        """A turn has failed: log and report that, and have the caller hear something."""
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

    async def close(self) -> None:
        """End the conversation: let running tools finish, then run `on_exit` and `on_end`, once."""
        if not self._progress.closed:
            self._progress.closed = True
            self._closing = self._work.spawn(self._close(dict(self._work.running)))
        if self._closing:
            await asyncio.shield(self._closing)

    async def _close(self, running: dict[asyncio.Task[Any], float]) -> None:
        patience = self._spec.end_timeout
        await wait_at_most(running, max([patience, *running.values()]))
        if self.session.overrunning:
            await asyncio.wait(self.session.overrunning, timeout=OVERRUN_WAIT_SECONDS)
        self.history.close_batch()
        if self._progress.started:
            await wait_at_most([self._handoff.leave()], patience)
            if on_end := self._spec.on_end:
                await self._work.run_hook(on_end, self._context(), seconds=ABANDON_SECONDS)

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

    def _context(self) -> Context:
        return Context(self.session, agent=self._agents.active.agent)

    def _middleware(self) -> list[Any]:
        return [*self._spec.middleware, *self._host.middleware]

    def _steps_left(self) -> float:
        """A tool server sees no turns, so the limits of a turn are its client's to keep."""
        has_turns = self.session.steers_replies
        return self._spec.max_tool_steps - self._progress.steps if has_turns else float("inf")

    def _must_answer(self) -> bool:
        return self._handoff.in_farewell or self._steps_left() <= 0

    def _is_over_limit(self) -> bool:
        """The model has called a tool though it was given none."""
        return self._steps_left() < 0

    def _is_entering(self) -> bool:
        return self._progress.entering and self.session.steers_replies

    def _withheld(self, tool: Tool) -> bool:
        return self._is_entering() and ToolFlag.IGNORE_ON_ENTER in tool.flags
