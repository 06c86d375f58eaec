"""The calls that the model has made in one step. Nothing cancels them once they have started."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial
from typing import Any

from toolspan.agents.instances import AgentInstances, BoundAgent
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import dispatch, unavailable
from toolspan.calls.logs import log_call
from toolspan.context.context import Context
from toolspan.model.messages import ChatMessage
from toolspan.runtime.background import BackgroundCalls
from toolspan.runtime.early import EarlyStarts
from toolspan.runtime.handoff import Handoff
from toolspan.runtime.history import History
from toolspan.runtime.offer import Offer
from toolspan.runtime.pausing import Pauses
from toolspan.runtime.spec import AppSpec
from toolspan.runtime.work import Work
from toolspan.tools.results import CUT_SHORT, failure_of
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall, Outcome, ToolCall
from toolspan.types.events import CallFinished, CallStarted

_STALE = (
    "The tool did not run: this conversation's state could not be saved, so no tool can run any "
    "more. Earlier calls did take effect."
)


class Batch:
    """Runs the calls of the current step, and records their outcomes in the history."""

    def __init__(
        self,
        spec: AppSpec,
        agents: AgentInstances,
        offer: Offer,
        handoff: Handoff,
        history: History,
        work: Work,
    ) -> None:
        self._spec, self._agents, self._session = spec, agents, agents.session
        self._offer, self._handoff, self._history, self._work = offer, handoff, history, work
        self.tasks: dict[asyncio.Task[Outcome], FunctionCall] = {}
        self.instructions_read = 0
        """How many `reply_instructions` the model had read when it made these calls."""
        self.pauses = Pauses(self._session)
        self.background = BackgroundCalls(self._session, history, work)
        self.early = EarlyStarts(agents, offer, spec.middleware, self._start_early)

    def _start_early(self, tool: Tool, ctx: Context) -> asyncio.Task[Outcome] | None:
        if self.tasks:
            return None
        return self._work.spawn(self._run(tool, ctx, None, {}), tool.timeout)

    async def question(self, ctx: Context) -> ToolCall | None:
        tool = self._tool_for(ctx.function_call)
        if isinstance(tool, Outcome) or not tool.needs:
            return None
        return await self.pauses.ask(tool, ctx, self._middleware())

    def start(
        self, ctx: Context, resolver: Resolver | None, refusal: Outcome | None
    ) -> asyncio.Task[Outcome]:
        """Run the context's call, and record its outcome."""
        call, bound = ctx.function_call, self._agents.active
        if not self.tasks:
            self.instructions_read = len(self._session.reply_instructions)
        shown: dict[str, Any] = {}
        if resolver:
            key, shown, resolver = self.pauses.resume(call.id, resolver)
            ctx.default_key(key)
        if self._session.emit:
            self._session.emit(CallStarted(call))
        tool, result = refusal or self._tool_for(call), self._history.add_call(call)
        early = self.early.take(tool, call)
        running = early or self._run(tool, ctx, resolver or self._spec.resolver, shown)
        finishing = self._finish(running, ctx, bound, result, list(self.tasks))
        task = self._work.spawn(finishing, getattr(tool, "timeout", None))
        self.tasks[task] = call
        return task

    def close(self, *, keep_running: bool = False) -> None:
        """Put the calls in the history, with the results that they have so far."""
        self.tasks = {k: call for k, call in self.tasks.items() if keep_running and not k.done()}
        self.early.close()
        self._history.close_batch()

    def _tool_for(self, call: FunctionCall) -> Tool | Outcome:
        if self._agents.is_stale:
            return Outcome(_STALE, is_error=True)
        offer = self._offer
        try:
            if found := self.pauses.decided.pop(call.id, None) or offer.offered(call.name):
                return found
            others = [] if offer.find(call.name) else [each.name for each in offer.view().tools]
            return unavailable(call.name, others)
        except BaseException as error:  # A toolset's `tools` is users' code.
            return failure_of(call.name[:64], error)

    async def _run(
        self, tool: Tool | Outcome, ctx: Context, resolver: Resolver | None, shown: dict[str, Any]
    ) -> Outcome:
        if isinstance(tool, Outcome):
            return tool
        start = partial(dispatch, tool, ctx, self._middleware(), resolver, shown)
        try:
            # A tool server has no later moment at which to report, so there the client waits.
            if tool.background and self._session.steers_replies and ctx.session.host.can_add_result:
                return await self.background.run(tool, ctx, start)
            return await start()
        except asyncio.CancelledError:  # It cancelled its own task, or the process is stopping.
            return Outcome(CUT_SHORT, is_unknown=True)

    async def _finish(
        self,
        running: Awaitable[Outcome],
        ctx: Context,
        bound: BoundAgent,
        result: ChatMessage,
        earlier: list[asyncio.Task[Outcome]],
    ) -> Outcome:
        began, call, session = time.perf_counter(), ctx.function_call, self._session
        instructions_before, is_over_limit = (
            len(session.reply_instructions),
            self._offer.is_over_limit(),
        )
        turn = session.turn
        outcome = await running
        if outcome.handoff is not None or bound.finished_by is call:
            # An earlier call of the batch may hand off too, and would win.
            if earlier and session.host.capabilities.has("batches"):
                await asyncio.wait(earlier)
            outcome = self._handoff.claim(outcome, bound, call, turn)
        # Past the step limit no reply is asked for, or the model could loop for ever.
        outcome.reply = not is_over_limit and (
            outcome.reply or len(session.reply_instructions) > instructions_before
        )
        self._history.set_result(result, outcome)
        self._work.wait_at_shutdown(session.overrunning)
        log_call(session.id, bound.spec.name, call.name, outcome, time.perf_counter() - began)
        if session.emit:
            session.emit(CallFinished(call, outcome))
        return outcome

    def _middleware(self) -> list[Any]:
        return [*self._spec.middleware, *self._session.host.middleware]
