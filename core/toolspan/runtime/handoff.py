"""The rules of a handoff: who wins, and in what order the agents leave and enter.

Every handoff makes a new stack of agents. A task goes on top of it, a task's answer takes that off
again, and any other agent replaces all of it.
"""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.agents.continuation import check_continuation
from toolspan.agents.instances import AgentInstances, BoundAgent
from toolspan.agents.task import Task
from toolspan.calls.logs import log_event
from toolspan.model.messages import ChatMessage
from toolspan.objects.contents import attributes_of, same
from toolspan.runtime.history_limit import Describe, HistoryLimit, T, describe_message, end_of_batch
from toolspan.runtime.work import Work
from toolspan.state.envelope import Progress
from toolspan.tools.results import failure_of
from toolspan.types.actions import HandOff
from toolspan.types.calls import FunctionCall, Outcome
from toolspan.types.errors import DefinitionError
from toolspan.types.events import HandedOff
from toolspan.types.limits import MAX_TASK_DEPTH

log = logging.getLogger("toolspan")

# In the session's notes.
_NOT_ENTERED = "not_entered"  # `on_start` put another agent before the app's own.
_TOOK_OVER = "took_over"  # For `history_limit`, by place in the stack.


class Handoff:
    """A call claims a handoff, which then waits until it is committed."""

    def __init__(self, agents: AgentInstances, progress: Progress, work: Work) -> None:
        self.target: BoundAgent | None = None
        self.in_farewell = self._is_farewell_due = False
        self.on_takeover: Callable[[], object] = lambda: None
        self._agents, self._session = agents, agents.session
        self._progress, self._work = progress, work
        self.messages: Sequence[ChatMessage] = ()
        """The history, unless the platform keeps that itself."""
        self._call_id, self._turn = "", 0
        self._is_new = False
        self._leaving: dict[BoundAgent, asyncio.Task[None]] = {}
        self._switching: asyncio.Task[None] | None = None

    def claim(self, outcome: Outcome, source: BoundAgent, call: FunctionCall, turn: int) -> Outcome:
        """Make the call's agent the target, unless there is one. Gives the outcome to report."""
        is_first = not self.target and source is self._agents.active
        if outcome.handoff is not None:
            outcome = self._claim_target(outcome, source, is_first)
        if source.finished_by is call and not self.target and source in self._agents.stack:
            # Whatever `then` gave or raised, the task is over.
            self.target = self._agents.unfinished[-1]
            text = outcome.text or "The task is finished."
            outcome = replace(outcome, text=text, reply=True, handoff=self.target.agent)
        if is_first:
            self._call_id, self._turn = call.id, turn
        return outcome

    def _claim_target(self, outcome: Outcome, source: BoundAgent, is_first: bool) -> Outcome:
        try:
            wanted = self._adopt(outcome.handoff)
        except DefinitionError as error:
            log.error("A handoff failed: %s", error)
            return Outcome(f"The tool ran, but its handoff failed: {error}", is_error=True)
        except BaseException as error:  # A constructor is users' code.
            failure = failure_of("handoff", error)
            return replace(failure, text=f"The tool ran, but its handoff failed. {failure.text}")
        winner, name = self.target or self._agents.unfinished[-1], wanted.agent.name
        is_task = isinstance(wanted.agent, Task)
        # Two tasks of one class differ in what follows them.
        if wanted is winner or (not is_task and _is_same(wanted, winner)):
            is_there = is_first and source is winner
            done = "The caller is already with" if is_there else "Transferred to"
            return Outcome(outcome.text or f"{done} {winner.agent.name}.", media=outcome.media)
        if not is_first:
            lost = "Not transferred: an earlier call already transferred the caller to"
            text = f"{lost} {winner.spec.name}. {outcome.text}".rstrip()
            if is_task:
                text += f" The tool ran, but the task {name} has not begun."
            return Outcome(text, media=outcome.media)
        self.target, self._is_farewell_due = wanted, outcome.farewell and outcome.reply
        begun = f"The task {name} has begun."
        outcome.text = outcome.text or (begun if is_task else f"Transferred to {name}.")
        outcome.reply = True
        return outcome

    def _adopt(self, agent: object) -> BoundAgent:
        wanted = self._agents.adopt(agent)
        if isinstance(wanted.agent, Task):
            if len(self._agents.unfinished) > MAX_TASK_DEPTH:
                raise DefinitionError(
                    f"tasks are nested deeper than the limit of {MAX_TASK_DEPTH}."
                )
            if wanted.agent.then is not None:
                check_continuation(wanted.agent.then, self._agents.is_shared)
        return wanted

    async def begin(self, first: object) -> None:
        """Enter the first agent: the one that `on_start` returned, or else the app's own."""
        is_agent = issubclass(first if isinstance(first, type) else type(first), Agent)
        try:
            wanted = self._adopt(first) if is_agent else self._agents.active
        except Exception as error:
            log.error("The agent that on_start returned cannot begin: %s", error)
            wanted = self._agents.active
        if wanted is not self._agents.active and not self._progress.closed:
            self._session.notes[_NOT_ENTERED], self.target = True, wanted
            await self.commit()
        else:
            await self._enter()

    async def advance(self) -> bool:
        """After a step: go on to the farewell, or to the target. Says whether a farewell is due."""
        has_farewell, self._is_farewell_due = self._is_farewell_due, False
        if has_farewell and self._session.host.capabilities.has("batches"):
            self.in_farewell = True
        else:
            await self.commit()
        return has_farewell

    def skip_farewell(self) -> None:
        self._is_farewell_due = False

    async def commit(self) -> bool:
        """Make the target active, if there is one. Cancelling this stops only the wait."""
        if self.target and not self._switching and not self._progress.closed:
            self._switching = self._work.spawn(self._switch(self.target))
        if self._switching is None:
            return False
        await asyncio.shield(self._switching)
        return True

    async def drop_tasks(self) -> None:
        """Leave each task whose `then` a single call could have reached, and run none of them."""
        *waiting, bound = self._agents.unfinished
        while waiting and isinstance(bound.agent, Task) and bound.agent.then:
            bound = self.target = waiting.pop()
        await self.commit()

    async def leave_all(self) -> None:
        """The conversation is over, so each agent on the stack leaves, the active one first."""
        for bound in reversed(self._agents.stack):
            await self._leave(bound)

    def history_limit(self) -> HistoryLimit | None:
        """The active agent's, if it has one and took over from another."""
        earlier, depth = self._agents.active.agent.history_limit, len(self._agents.stack)
        took_over = earlier is not None and self._session.notes.get(_TOOK_OVER, {}).get(str(depth))
        return HistoryLimit(earlier or 0, *took_over) if took_over else None

    def mark_takeover(self, items: Sequence[T], describe: Describe[T]) -> None:
        """If a new agent is just taking over, these items are all from before its time."""
        if self._is_new and (limit := self.history_limit()):
            end = end_of_batch(limit.call_id, items, describe)
            if end is not None:
                self._keep(limit._replace(items_after=len(items) - end))

    def may_hide(self, call_id: str) -> bool:
        """Whether the limit hides a result. If the platform keeps the history, assume so."""
        if (limit := self.history_limit()) is None:
            return False
        shown = limit.apply(self.messages, describe_message)
        return ("tool", call_id) not in map(describe_message, shown)

    def _keep(self, limit: HistoryLimit) -> None:
        depth = str(len(self._agents.stack))
        self._session.notes.setdefault(_TOOK_OVER, {})[depth] = list(limit[1:])

    def _has_entered(self, bound: BoundAgent) -> bool:
        return not (bound is self._agents.stack[0] and self._session.notes.get(_NOT_ENTERED))

    async def _leave(self, bound: BoundAgent) -> None:
        """Run `on_exit` once, though a handoff and a hang-up may both ask for it."""
        if self._has_entered(bound):
            if bound not in self._leaving:
                hook = self._work.run_agent_hook(bound.agent, "on_exit")
                self._leaving[bound] = self._work.spawn(hook)
            await asyncio.shield(self._leaving[bound])

    async def _enter(self) -> None:
        """Run the active agent's `on_enter`, and keep what it asks of the first answer."""
        session = self._session
        self._progress.entering = session.is_entering = True
        session.reply_instructions.clear()
        try:
            await self._work.run_agent_hook(self._agents.active.agent, "on_enter")
        finally:
            session.is_entering = False

    def _staying(self, target: BoundAgent) -> list[BoundAgent]:
        """The agents that do not leave when the target takes over."""
        unfinished = self._agents.unfinished
        if target in unfinished:
            return unfinished[: unfinished.index(target) + 1]
        return unfinished if isinstance(target.agent, Task) else []

    async def _switch(self, target: BoundAgent) -> None:
        agents, session = self._agents, self._session
        source, name, staying = agents.active.spec.name, target.spec.name, self._staying(target)
        resumes = target in staying and self._has_entered(target)
        try:
            for bound in reversed(agents.stack):
                if bound not in staying:
                    await self._leave(bound)
            agents.set_stack(staying if target in staying else [*staying, target])
            if len(agents.stack) == 1:
                session.notes.pop(_NOT_ENTERED, None)
            self._is_new = not resumes
            if self._is_new:
                self._note_takeover(target)
            self.target, self._leaving = None, {}
            self._is_farewell_due = self.in_farewell = False
            log_event(event="handoff", conversation=session.id, agent=source, target=name)
            if session.emit:
                session.emit(HandedOff(source, name))
            if swapping := session.host.perform(HandOff(name)):
                await swapping
            self.on_takeover()
            if resumes:
                session.reply_instructions.clear()
            else:
                await self._enter()
        finally:
            self._switching, self._is_new = None, False

    def _note_takeover(self, target: BoundAgent) -> None:
        notes, depth = self._session.notes, str(len(self._agents.stack))
        notes.get(_TOOK_OVER, {}).pop(depth, None)
        if target.agent.history_limit is not None and self._call_id:
            turns = self._session.turn - self._turn
            self._keep(HistoryLimit(0, self._call_id, int(self.in_farewell), turns))
            self.mark_takeover(self.messages, describe_message)


def _is_same(wanted: BoundAgent, other: BoundAgent) -> bool:
    """Only a constructor's arguments can make a new instance of an agent a different agent."""
    if wanted is other or wanted.spec is not other.spec:
        return wanted is other
    cls = type(wanted.agent)
    alike = [other.agent]
    if cls is not Agent and cls.__init__ is Agent.__init__:  # It is usually made with no arguments.
        alike.append(wanted.spec.sample)
    takes_none = len(inspect.signature(cls.__init__).parameters) == 1
    return takes_none or any(same(_contents(wanted.agent), _contents(each)) for each in alike)


def _contents(agent: Agent) -> dict[str, Any]:
    """The attributes are sorted, because stored state does not keep their order."""
    attributes = attributes_of(agent) | {"_given": list(agent._given)}
    return {name: attributes[name] for name in sorted(attributes)}
