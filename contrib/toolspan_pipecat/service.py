"""The processor that takes the LLM's place in a pipeline."""

import asyncio
from functools import partial
from typing import Self

from pipecat.frames import frames
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup

from toolspan.adapter import Caller, ModelSettings, Plan
from toolspan.adapter.helpers import new_id
from toolspan.adapter.model import ModelClient, text_of
from toolspan_pipecat.loop import FrameLoop
from toolspan_pipecat.model import ModelService


class AgentService(ModelService):
    """One caller's conversation with the app. Put it between the user aggregator and the TTS."""

    def __init__(self, plan: Plan, options: ModelSettings) -> None:
        super().__init__(plan.require_model(), options, ModelClient(options.model_timeout))
        self.loop = FrameLoop(plan, self)
        self._seen: dict[int, object] = {}
        self._played: list[str] = []
        self._was_cut_off = self._is_speculating = False
        self._delivering: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, plan: Plan, options: ModelSettings, caller: Caller | None = None) -> Self:
        """Opened outside the pipeline, which would only log a failure and leave the line silent."""
        service = cls(plan, options)
        await service.loop.open(caller or Caller(new_id()))
        return service

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        self._delivering = self.create_task(self.loop.deliver())

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        if isinstance(frame, frames.LLMContextFrame):
            await FrameProcessor.process_frame(self, frame, direction)
            self._is_speculating = frame.speculation
            if not frame.speculation:
                self._read(frame.context)
            return
        if isinstance(frame, frames.InterruptionFrame) and (speech := self.loop.speech):
            if not speech.interrupt():
                return  # Nor must the TTS and the transport stop.
            self._was_cut_off = True
            await self.loop.outbox.join()
        elif isinstance(frame, frames.LLMContextUserTurnFrame) and self._is_speculating:
            # The aggregator takes the turn for answered, but no tool may run on a guess.
            await self.push_frame(frames.LLMRunFrame(), FrameDirection.UPSTREAM)
        elif isinstance(frame, frames.EndFrame):
            self.loop.is_ending.set()
            await self.until_answered()
        await super().process_frame(frame, direction)

    def _read(self, context: LLMContext) -> None:
        """Take what is new in the aggregators' context, and start a turn."""
        said, has_note = [], False
        for message in context.messages:
            if isinstance(message, dict) and id(message) not in self._seen:
                self._seen[id(message)] = message
                if message["role"] == "user":
                    said.append(text_of(message))
                elif message["role"] == "assistant":
                    self._played.append(text_of(message))
                elif message["role"] != "tool":
                    self.loop.messages.append(dict(message))
                    has_note = True
        if said:
            if self._was_cut_off:
                self.loop.conversation.history.keep_only_heard(" ".join(self._played))
            self._played, self._was_cut_off = [], False
            self.loop.start_turn(partial(self.loop.send, "\n".join(said)))
        else:
            self.loop.start_turn(self.loop.answer if has_note else self.loop.greet)

    async def until_answered(self) -> None:
        """Wait for the turns that have begun."""
        if self.loop.turns:
            await asyncio.wait(self.loop.turns)
        await self.loop.outbox.join()

    async def cleanup(self) -> None:
        await self.loop.close()
        if self._delivering:
            await self.cancel_task(self._delivering)
        await super().cleanup()  # type: ignore[no-untyped-call]
