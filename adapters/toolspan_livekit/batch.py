"""The calls of one model reply, from LiveKit's dispatch to their place in the history."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from livekit.agents import FunctionToolsExecutedEvent, RunContext, llm

from toolspan import Media, Outcome
from toolspan.adapter import FunctionCall
from toolspan.adapter.model import CATCH_UP_SECONDS, STILL_RUNNING
from toolspan_livekit.host import Turn
from toolspan_livekit.media import user_message

if TYPE_CHECKING:
    from toolspan_livekit.line import Line


class Batch:
    """Its calls answer LiveKit together, so that their results keep the model's order."""

    turn: Turn

    def __init__(self, line: "Line", media: Sequence[Media]) -> None:
        self.calls: dict[str, FunctionCall] = {}
        """As the model sent them. LiveKit's own copies have repaired arguments."""
        self.turn_number = line.conversation.session.turn
        self.recorded: asyncio.Future[list[llm.ChatItem]] = asyncio.Future()
        """The calls and their results, once they are in the history."""
        self._line = line
        self._media = media
        self._outcomes: dict[str, asyncio.Future[Outcome]] = {}

    async def run(self, context: RunContext[Any]) -> llm.ToolResult:
        """Run one call."""
        if not self._outcomes:
            self.turn = Turn(context, self._line)
            self._over = asyncio.create_task(self._finish())
        call = self.calls[context.function_call.call_id]
        running = self._outcomes[call.id] = self._line.conversation.call(
            call, native=context, speech=self.turn, media=self._media
        )
        running.add_done_callback(self._note_handoff)
        await self.turn.handle.wait_if_not_interrupted([self._over])
        if self.turn.interrupted:
            # LiveKit would hold the caller's turn for 5 s, and then drop a later result's handoff.
            await asyncio.wait(self._outcomes.values(), timeout=CATCH_UP_SECONDS)
        outcome = running.result() if running.done() else Outcome(STILL_RUNNING)
        return llm.ToolResult(outcome.text, reply_required=outcome.reply)

    @property
    def is_ending(self) -> bool:
        """Whether it is about to be recorded."""
        return self.turn.interrupted or self._over.done()

    def _note_handoff(self, running: asyncio.Future[Outcome]) -> None:
        if not running.cancelled() and (target := running.result().handoff):
            self._line.expect(target, self.turn)

    async def _finish(self) -> None:
        outcomes = [await each for each in list(self._outcomes.values())]
        await self._line.report_transfer(outcomes[-1])
        await self._line.conversation.session.until_played()

    def record(self, event: FunctionToolsExecutedEvent) -> None:
        """Complete the items that LiveKit is about to add to the history."""
        answered_at = event.function_call_outputs[0].created_at
        for call, output in event.zipped():
            call.created_at = answered_at  # After the hold messages, so the result comes last.
            if running := self._outcomes.get(call.call_id):
                if running.done():
                    self._fill(output, running)
                else:
                    running.add_done_callback(partial(self._fill, output))
        self.recorded.set_result([*event.function_calls, *event.function_call_outputs])

    def _fill(self, output: llm.FunctionCallOutput, running: asyncio.Future[Outcome]) -> None:
        if running.cancelled():  # The process is being stopped.
            return
        outcome = running.result()
        # Raising LiveKit's ToolError would set the flag too, but would log the text.
        output.output, output.is_error = outcome.text, outcome.is_error
        if outcome.media:
            shown = user_message("The tool returned this.", outcome.media)
            self._line.steps.shown[output.id] = shown
