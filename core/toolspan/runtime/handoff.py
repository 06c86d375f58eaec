"""The rules of a handoff: who wins, and in what order the agents leave and enter."""

import asyncio
import logging

from toolspan.agents.instances import AgentInstances, BoundAgent
from toolspan.calls.dispatch import log_event
from toolspan.runtime.lifecycle import Work, run_agent_hook
from toolspan.state.envelope import Progress
from toolspan.tools.results import failure_of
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
        if self.target or source is not self._agents.active:
            winner = (self.target or self._agents.active).spec.name
            lost = f"Not transferred: an earlier call already transferred the caller to {winner}."
            return Outcome(f"{lost} {outcome.text}".rstrip(), media=outcome.media)
        try:
            self.target = self._agents.adopt(outcome.handoff)
        except DefinitionError as error:
            log.error("A handoff failed: %s", error)
            return Outcome(f"The tool ran, but its handoff failed: {error}", is_error=True)
        except Exception as error:  # A constructor is users' code.
            return failure_of("handoff", error)
        self.farewell_due = bool(outcome.text) and outcome.reply
        outcome.text = outcome.text or f"Transferred to {self.target.agent.name}."
        outcome.reply = True
        return outcome

    async def commit(self) -> bool:
        """Make the target active, if there is one. Cancelling this stops only the wait."""
        if self.target and not self._switching:
            self._switching = self._work.spawn(self._switch(self.target))
        if self._switching is None:
            return False
        await asyncio.shield(self._switching)
        return True

    async def leave(self) -> None:
        """Run the active agent's `on_exit`, once."""
        agent = self._agents.active.agent
        self._leaving = self._leaving or self._work.spawn(run_agent_hook(agent, "on_exit"))
        await asyncio.shield(self._leaving)

    async def enter(self) -> None:
        """Run the active agent's `on_enter`, and keep what it asks of the first answer."""
        progress = self._progress
        progress.entering = True
        progress.cues = self._session.cues = []
        try:
            await run_agent_hook(self._agents.active.agent, "on_enter")
        finally:
            self._session.cues = None

    async def _switch(self, target: BoundAgent) -> None:
        agents, session = self._agents, self._session
        source, name = agents.active.spec.name, target.spec.name
        try:
            await self.leave()
            agents.activate(target)
            self.target = self._leaving = None
            self.farewell_due = self.in_farewell = False
            log_event(event="handoff", conversation=session.id, agent=source, target=name)
            if session.emit:
                session.emit(HandedOff(source, name))
            await self.enter()
        finally:
            self._switching = None
