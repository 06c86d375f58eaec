"""The rules of a handoff: who wins, and in what order the agents leave and enter."""

import asyncio
import inspect
import logging
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.agents.instances import AgentInstances, BoundAgent
from toolspan.calls.dispatch import log_event
from toolspan.objects.contents import attributes_of, same
from toolspan.runtime.lifecycle import Work
from toolspan.state.envelope import Progress
from toolspan.tools.results import failure_of
from toolspan.types.actions import HandOff
from toolspan.types.calls import Outcome
from toolspan.types.errors import DefinitionError
from toolspan.types.events import HandedOff

log = logging.getLogger("toolspan")


class Handoff:
    """A call claims a handoff, which then waits until it is committed."""

    def __init__(self, agents: AgentInstances, progress: Progress, work: Work) -> None:
        self.target: BoundAgent | None = None
        self.farewell_due = False
        self.in_farewell = False
        self._agents, self._session = agents, agents.session
        self._progress, self._work = progress, work
        self._leaving: asyncio.Task[None] | None = None
        self._switching: asyncio.Task[None] | None = None

    def claim(self, outcome: Outcome, source: BoundAgent) -> Outcome:
        """What the model is told of a call that returned an agent."""
        try:
            wanted = self._agents.adopt(outcome.handoff)
        except DefinitionError as error:
            log.error("A handoff failed: %s", error)
            return Outcome(f"The tool ran, but its handoff failed: {error}", is_error=True)
        except BaseException as error:  # A constructor is users' code.
            return failure_of("handoff", error)
        winner = self.target or self._agents.active
        is_first = not self.target and source is winner
        if _is_same(wanted, winner):
            done = "The caller is already with" if is_first else "Transferred to"
            return Outcome(outcome.text or f"{done} {winner.agent.name}.", media=outcome.media)
        if not is_first:
            lost = "Not transferred: an earlier call already transferred the caller to"
            text = f"{lost} {winner.spec.name}. {outcome.text}".rstrip()
            return Outcome(text, media=outcome.media)
        self.target, self.farewell_due = wanted, bool(outcome.text) and outcome.reply
        outcome.text = outcome.text or f"Transferred to {wanted.agent.name}."
        outcome.reply = True
        return outcome

    async def commit(self) -> bool:
        """Make the target active, if there is one. Cancelling this stops only the wait."""
        if self.target and not self._switching and not self._progress.closed:
            self._switching = self._work.spawn(self._switch(self.target))
        if self._switching is None:
            return False
        await asyncio.shield(self._switching)
        return True

    def leave(self) -> asyncio.Task[None]:
        """Run the active agent's `on_exit`, once."""
        if self._leaving is None:
            agent = self._agents.active.agent
            self._leaving = self._work.spawn(self._work.run_agent_hook(agent, "on_exit"))
        return self._leaving

    async def enter(self) -> None:
        """Run the active agent's `on_enter`, and keep what it asks of the first answer."""
        session = self._session
        self._progress.entering = session.is_entering = True
        session.reply_instructions.clear()
        try:
            await self._work.run_agent_hook(self._agents.active.agent, "on_enter")
        finally:
            session.is_entering = False

    async def _switch(self, target: BoundAgent) -> None:
        agents, session = self._agents, self._session
        source, name = agents.active.spec.name, target.spec.name
        try:
            await asyncio.shield(self.leave())
            agents.activate(target)
            self.target = self._leaving = None
            self.farewell_due = self.in_farewell = False
            log_event(event="handoff", conversation=session.id, agent=source, target=name)
            if session.emit:
                session.emit(HandedOff(source, name))
            if swapping := session.host.perform(HandOff(name)):
                await swapping
            await self.enter()
        finally:
            self._switching = None


def _is_same(wanted: BoundAgent, other: BoundAgent) -> bool:
    """Only a constructor's arguments can make a new instance of an agent a different agent."""
    if wanted is other or wanted.spec is not other.spec:
        return wanted is other
    cls = type(wanted.agent)
    alike = [other.agent]
    if cls is not Agent and cls.__init__ is Agent.__init__:  # Such a one is seldom given any.
        alike.append(wanted.spec.sample)
    takes_none = len(inspect.signature(cls.__init__).parameters) == 1
    return takes_none or any(same(_contents(wanted.agent), _contents(each)) for each in alike)


def _contents(agent: Agent) -> dict[str, Any]:
    """The attributes are sorted, because stored state does not keep their order."""
    attributes = attributes_of(agent) | {"_given": list(agent._given)}
    return {name: attributes[name] for name in sorted(attributes)}
