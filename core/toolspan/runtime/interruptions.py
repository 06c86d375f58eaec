"""Tools go on when the caller talks over a turn. This sees that their results are still read."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from toolspan.agents.instances import AgentInstances, BoundAgent
from toolspan.runtime.batch import Batch
from toolspan.runtime.handoff import Handoff
from toolspan.runtime.silence import Silence
from toolspan.types.calls import FunctionCall, Outcome

CATCH_UP_SECONDS = 2.0


class Interruptions:
    """Closes an interrupted batch, and follows the results that come after that."""

    def __init__(
        self, agents: AgentInstances, batch: Batch, handoff: Handoff, silence: Silence
    ) -> None:
        self._agents, self._batch, self._handoff, self._silence = agents, batch, handoff, silence
        self._closed_batches = 0
        self._unread: list[tuple[BoundAgent, FunctionCall, Outcome]] = []
        """Late results that no request has had, each with the agent that made the call."""

    async def wait_for_tools(self) -> None:
        """Give running tools a moment, so that the model reads results and not "still running"."""
        if self._batch.tasks and self._agents.session.host.capabilities.has("interruption"):
            await asyncio.wait(self._batch.tasks, timeout=CATCH_UP_SECONDS)

    def close_batch(self) -> None:
        self._closed_batches += 1
        for task, call in self._batch.tasks.items():
            if not task.done():
                task.add_done_callback(partial(self._note_late, self._agents.active, call))
        self._batch.close()

    def _note_late(
        self, agent: BoundAgent, call: FunctionCall, task: asyncio.Task[Outcome]
    ) -> None:
        if not task.cancelled() and (outcome := task.result()).reply:
            self._silence.set_unread(True)  # The caller has been waiting for this.
            if outcome.handoff is None:
                self._unread.append((agent, call, outcome))
                self.repeat_hidden_results()

    def mark_read(self) -> None:
        """The model is being asked, with all the results so far."""
        self._unread.clear()

    def repeat_hidden_results(self) -> None:
        """A late result stands beside its call, where a new agent's `history_limit` may hide it."""
        for result in list(self._unread):
            agent, call, outcome = result
            if agent is not self._agents.active and self._handoff.may_hide(call.id):
                self._unread.remove(result)
                self._batch.background.add_result(call, outcome)

    def finish_turn(self) -> Coroutine[Any, Any, None]:
        """Wait for the interrupted turn's tools, and then make any handoff, with no farewell."""
        running, closed_batches = list(self._batch.tasks), self._closed_batches

        async def finish() -> None:
            if running:
                await asyncio.wait(running)
            self._handoff.skip_farewell()
            # If a new turn has begun, switching now would change the tools under its request.
            if self._closed_batches == closed_batches:
                await self._handoff.commit()

        return finish()
