"""The tool calls that LiveKit dispatches, gathered into one batch for each step of a speech."""

import asyncio
from functools import partial
from typing import Any, NamedTuple

from livekit.agents import RunContext, llm

from toolspan import Outcome
from toolspan.adapter.helpers import unavailable
from toolspan_livekit.handoffs import hand_off
from toolspan_livekit.host import NativeSpeech
from toolspan_livekit.parts import Parts


class Batch(NamedTuple):
    outcomes: list[asyncio.Future[Outcome]]
    finishing: asyncio.Task[None]
    """Ends when LiveKit may have the results."""


class Batches:
    """Runs calls in core, and holds back each result until its whole batch is over."""

    def __init__(self, parts: Parts) -> None:
        self.running: dict[object, Batch] = {}
        self._parts = parts

    async def run_call(self, context: RunContext[Any]) -> llm.ToolResult:
        """Run a call that LiveKit has dispatched."""
        parts = self._parts
        speech, call = NativeSpeech(context, parts), parts.calls.as_sent(context.function_call)
        step = (speech.handle, speech.handle.num_steps)
        await parts.takeover.wait_unless_begun(heard := parts.turns.latest)
        # A realtime model does not wait for hooks, such as an `on_start` that checks the caller.
        refusal = None if heard.done() else unavailable(call.name)
        running = parts.conversation.call(
            call, native=context, speech=speech, media=parts.turns.media, refusal=refusal
        )
        running.add_done_callback(partial(self._after_call, speech))
        parts.watcher.note_tool(running)
        if step not in self.running:
            self.running[step] = Batch([], asyncio.create_task(self._finish_batch(step, speech)))
        batch = self.running[step]
        batch.outcomes.append(running)
        # The calls of a batch answer together, so that their results keep the model's order.
        # An interruption ends the wait, or LiveKit would hold up the caller's next turn.
        await speech.handle.wait_if_not_interrupted([batch.finishing])
        # A late result is patched into the history. That would not reach a realtime server, or a
        # call that has used `ctx.update`, so those wait for it.
        if parts.is_realtime or parts.calls.is_recorded(call.id):
            await parts.unless_hung_up(batch.finishing)
        return parts.calls.answer(call.id, running, reply=not parts.takeover.task)

    async def _finish_batch(self, step: object, speech: NativeSpeech) -> None:
        parts = self._parts
        try:
            await speech.until_played()  # By now even a realtime model has sent every call.
            outcomes = [await asyncio.shield(each) for each in self.running[step].outcomes]
            await parts.live.until_played()
            if speech.interrupted:
                return await parts.refresh()
            await parts.takeover.wait_unless_begun(parts.spawn(self.settle()))
            if any(each.handoff is not None for each in outcomes):
                parts.takeover.extend_run()
            elif any(each.reply for each in outcomes):
                parts.takeover.defer_answer()
        finally:
            del self.running[step]

    async def settle(self) -> None:
        """Tell core that the step is over, unless a takeover will."""
        parts = self._parts
        if not parts.takeover.task:
            settled = await parts.conversation.settle()
            if parts.is_realtime or not settled.reply:
                await parts.refresh()

    def _after_call(self, speech: NativeSpeech, running: asyncio.Future[Outcome]) -> None:
        # LiveKit drops an agent that a tool returns if the turn is interrupted, so core hands off.
        if not running.cancelled() and running.result().handoff is not None:
            self._parts.takeover.begin(hand_off(self._parts, speech))
