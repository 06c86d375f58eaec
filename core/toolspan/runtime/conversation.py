"""The rules of one conversation. An adapter drives it, and decides nothing."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toolspan.agents.instances import AgentInstances, BoundAgent, is_enabled
from toolspan.agents.tables import ToolList
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import dispatch, log_call, rehearse, unavailable
from toolspan.context.context import Context
from toolspan.context.host import Host, Speech
from toolspan.context.session import LiveSession
from toolspan.runtime.handoff import Handoff
from toolspan.runtime.lifecycle import Work, run_hook
from toolspan.runtime.spec import AppSpec
from toolspan.state.envelope import Progress
from toolspan.state.snapshot import StoredInstances
from toolspan.tools.options import ToolFlag
from toolspan.tools.results import failure_of
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall, Media, Outcome, ToolCall
from toolspan.types.context import Caller
from toolspan.types.errors import StateError
from toolspan.types.events import CallFinished, CallStarted, Emit, Failed
from toolspan.types.model import Model

log = logging.getLogger("toolspan")

OVERRUN_WAIT_SECONDS = 5.0
_NO_TOOLS = ToolList()
_STALE = (
    "The tool did not run: this conversation's state could not be saved, so no tool can run any "
    "more. Earlier calls did take effect."
)


class Setting(NamedTuple):
    """What all the conversations of one build share."""

    app_spec: AppSpec
    backend: str
    model: Model | None
    emit: Emit | None
    running: set[asyncio.Task[Any]]


class View(NamedTuple):
    """What the model is to be given for its next step."""

    agent: str
    instructions: str
    tools: ToolList
    enabled: ToolList
    """The tools before this step's or turn's limits, for a platform without `step_control`."""
    model: Model | None
    options: Mapping[str, Any]
    """The agent's native options for this backend."""


class Settled(NamedTuple):
    """What follows a model's step."""

    reply: bool
    """Whether to ask the model again."""
    handed_off: bool = False
    """Another agent is now active."""
    farewell: bool = False
    """The outgoing agent speaks once. The next `settle` completes the handoff."""


class Conversation:
    """One caller's conversation with the app. Use it on one event loop.

    A turn is `begin_turn`, then `view`, `call` and `settle` until no reply is asked for.
    """

    def __init__(
        self, setting: Setting, caller: Caller, host: Host, dependencies: Any, state: str | None
    ) -> None:
        self._setting = setting
        self._app_spec = setting.app_spec
        self.session = LiveSession(caller, host, None, dependencies)
        self.session.emit = setting.emit
        shared = self._app_spec.shared
        if state is None and host.capabilities.has("live_state"):
            self._agents, self.progress = AgentInstances(shared, self.session), Progress()
            self._agents.begin()
        else:
            self._agents = StoredInstances(shared, self.session, self._app_spec.baselines)
            self.progress = self._agents.open(state)
        self._batch: list[asyncio.Task[Outcome]] = []
        self._work = Work(setting.running, self._agents.private_copy)
        self._handoff = Handoff(self._agents, self.progress, self._work)
        self.decided: dict[str, Outcome] = {}
        """Calls that `question` refused or middleware answered. `call` must still report them."""
        self._closing: asyncio.Task[None] | None = None

    @property
    def agent(self) -> str:
        """The active agent's declared name."""
        return self._agents.active.spec.name

    async def start(self) -> Settled:
        """Run `on_start` and the first `on_enter`, once. `reply` says whether to greet."""
        if self.progress.started:
            return Settled(reply=False)
        self.progress.started = True
        with self._work.in_conversation():
            if on_start := self._app_spec.on_start:
                await run_hook(on_start, self._context(), seconds=self._app_spec.start_timeout)
            await self._handoff.enter()
        return Settled(reply=bool(self.progress.cues))

    async def begin_turn(self) -> None:
        """Note that the caller has spoken."""
        await self.commit_handoff()
        self.session.turn += 1
        self.progress.steps, self.progress.entering = 0, False
        self._batch = []

    def view(self) -> View:
        """The active agent's instructions, tools and model, as they are now."""
        member, ctx, setting = self._agents.active, self._context(), self._setting
        agent = member.agent
        tools = enabled = member.enabled_tools(ctx)
        if self._must_answer():
            tools = _NO_TOOLS
        elif self.progress.entering and (member.table.flagged or member.toolsets):
            tools = ToolList(tool for tool in enabled if not self._withheld(tool))
        instructions = (
            agent.instructions(ctx) if callable(agent.instructions) else agent.instructions
        )
        if self.progress.cues:
            instructions = "\n\n".join(filter(None, [instructions, *self.progress.cues]))
        model = setting.model
        if own := Model(agent.model) if isinstance(agent.model, str) else agent.model:
            model = model.for_agent(own) if model else own
        options = agent.options.get(setting.backend, {})
        return View(member.spec.name, instructions, tools, enabled, model, options)

    def offered(self, name: str) -> Tool | None:
        """The tool that a call of this name would run now."""
        if self.progress.closed or self._must_answer():
            return None
        tool = self._agents.active.find(name)
        if tool is None or self._withheld(tool):
            return None
        return tool if not tool.enabled or is_enabled(tool, self._context()) else None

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
        asked = await rehearse(tool, ctx, self._app_spec.middleware)
        if isinstance(asked, ToolCall):
            return asked
        self.decided[call.id] = asked
        return None

    def _tool_for(self, call: FunctionCall) -> Tool | Outcome:
        if self._agents.is_stale:
            return Outcome(_STALE, is_error=True)
        try:
            return (
                self.decided.pop(call.id, None) or self.offered(call.name) or unavailable(call.name)
            )
        except Exception as error:  # A toolset's `tools` is users' code.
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
        """
        member = self._agents.active
        ctx = Context(
            self.session,
            call,
            agent=member.agent,
            native=native,
            speech=speech,
            media=media,
            idempotency_key=idempotency_key,
        )
        if self._setting.emit:
            self._setting.emit(CallStarted(call))
        tool, resolver = self._tool_for(call), resolver or self._app_spec.resolver
        task = self._work.spawn(
            self._run(tool, member, ctx, resolver, self._batch, len(self._batch))
        )
        self._batch.append(task)
        return asyncio.shield(task)

    async def _run(
        self,
        tool: Tool | Outcome,
        member: BoundAgent,
        ctx: Context,
        resolver: Resolver | None,
        batch: list[asyncio.Task[Outcome]],
        position: int,
    ) -> Outcome:
        began, call = time.perf_counter(), ctx.function_call
        if isinstance(tool, Outcome):
            outcome = tool
        else:
            outcome = await dispatch(tool, ctx, self._app_spec.middleware, resolver)
        if outcome.handoff is not None:
            if position:  # An earlier call may hand off too, and would win.
                await asyncio.wait(batch[:position])
            outcome = self._handoff.claim(outcome, member)
        self._work.wait_at_shutdown(self.session.overrunning)
        name = member.spec.name
        log_call(self.session.id, name, call.name, outcome, time.perf_counter() - began)
        if self._setting.emit:
            self._setting.emit(CallFinished(call, outcome))
        return outcome

    async def settle(self) -> Settled:
        """Close one step of the model, with or without calls, once its calls have finished."""
        finished = [task.result() for task in self._batch if task.done()]
        self._batch = [task for task in self._batch if not task.done()]
        self.progress.cues = []
        if finished and not self._handoff.in_farewell:
            self.progress.steps += 1
        if self._handoff.target is None:
            # One step over the limit means that the model called a tool though it was given none.
            within_limit = self.progress.steps <= self._app_spec.max_tool_steps
            return Settled(reply=within_limit and any(each.reply for each in finished))
        if self._handoff.farewell_due:
            self._handoff.farewell_due, self._handoff.in_farewell = False, True
            return Settled(reply=True, farewell=True)
        await self.commit_handoff()
        return Settled(reply=True, handed_off=True)

    @property
    def farewell_due(self) -> bool:
        """Whether a waiting handoff has yet to give the outgoing agent its last line."""
        return self._handoff.farewell_due

    async def leave(self) -> None:
        """Run a waiting handoff's `on_exit` now, while the outgoing agent still has its voice."""
        if self._handoff.target:
            await self._handoff.leave()

    async def commit_handoff(self) -> bool:
        """Complete a waiting handoff at once, as after an interruption. Says if there was one."""
        return await self._handoff.commit()

    async def close(self) -> None:
        """End the conversation: let running tools finish, then run `on_exit` and `on_end`, once."""
        if not self.progress.closed:
            self.progress.closed = True
            self._closing = self._work.spawn(self._close(set(self._work.running)))
        if self._closing:
            await asyncio.shield(self._closing)

    async def _close(self, running: set[asyncio.Task[Any]]) -> None:
        if running:
            await asyncio.wait(running)
        if self.session.overrunning:
            await asyncio.wait(self.session.overrunning, timeout=OVERRUN_WAIT_SECONDS)
        if self.progress.started:
            await self._handoff.leave()
            if self._app_spec.on_end:
                await run_hook(self._app_spec.on_end, self._context())

    def dump(self, emit: Emit | None = None) -> str:
        """The state as JSON text, for `plan.open`.

        What cannot be stored is logged, and reported to `emit` or else to `chat`.
        """
        if not isinstance(self._agents, StoredInstances):
            raise StateError("A backend that declares live_state does not store its state.")
        self.progress.revision += 1
        text, error = self._agents.dump(self.progress)
        if error:
            log.error("Conversation %r: %s", self.session.id, error)
            if emit := emit or self._setting.emit:
                emit(Failed(error))
        return text

    def _context(self) -> Context:
        return Context(self.session, agent=self._agents.active.agent)

    def _must_answer(self) -> bool:
        return self._handoff.in_farewell or self.progress.steps >= self._app_spec.max_tool_steps

    def _withheld(self, tool: Tool) -> bool:
        return self.progress.entering and ToolFlag.IGNORE_ON_ENTER in tool.flags
