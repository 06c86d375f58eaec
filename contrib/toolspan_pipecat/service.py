"""The processor that takes the LLM's place in a pipeline."""

import asyncio
from collections.abc import Iterator
from functools import partial
from typing import Literal, Self

from pipecat.frames import frames
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor, FrameProcessorSetup

from toolspan.adapter import Caller, ModelSettings, Plan
from toolspan.adapter.helpers import new_id
from toolspan.adapter.model import ModelClient, text_of
from toolspan_pipecat.loop import PipecatLoop
from toolspan_pipecat.model import ModelService
from toolspan_pipecat.voice import add_pronunciations

# How the worker words its reason, when it stops a pipeline by itself.
_IDLE = "idle timeout"
_FAILURES = ("fatal error", "can no longer do its job")


class AgentService(ModelService):
    """One caller's conversation with the app. Put it between the user aggregator and the TTS."""

    def __init__(self, plan: Plan, settings: ModelSettings) -> None:
        super().__init__(plan.require_model(), settings, ModelClient(settings.model_timeout))
        self.loop = PipecatLoop(plan, self)
        self._seen: dict[int, object] = {}
        self._played: list[str] = []
        self._was_cut_off = self._is_speculating = False
        self._end_reason: Literal["idle", "error"] | None = None
        self._delivering: asyncio.Task[None] | None = None

    @classmethod
    async def open(cls, plan: Plan, settings: ModelSettings, caller: Caller | None = None) -> Self:
        """Open the conversation now. Inside the pipeline, a failure would only be logged."""
        service = cls(plan, settings)
        await service.loop.open(caller or Caller(new_id()))
        return service

    async def setup(self, setup: FrameProcessorSetup) -> None:  # type: ignore[override]
        await super().setup(setup)
        if words := self.loop.plan.app_spec.pronounce:
            add_pronunciations(_all_processors(self.pipeline_worker.pipeline), words)
        self._delivering = self.create_task(self.loop.deliver())

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        if isinstance(frame, frames.LLMContextFrame):
            await FrameProcessor.process_frame(self, frame, direction)
            self._is_speculating = frame.speculation
            if not frame.speculation:
                self._read(frame.context)
            return
        self._observe(frame)
        if isinstance(frame, frames.InterruptionFrame) and (speech := self.loop.speech):
            if not speech.interrupt():
                return  # Interruptions are disallowed, so the TTS must not get this frame.
            self._was_cut_off = True
            await self.loop.outbox.join()
        elif isinstance(frame, frames.LLMContextUserTurnFrame) and self._is_speculating:
            # We ignored the speculative context, so ask for the final one.
            await self.push_frame(frames.LLMRunFrame(), FrameDirection.UPSTREAM)
        elif isinstance(frame, frames.EndFrame):
            self.loop.is_ending.set()
            await self.until_answered()
        await super().process_frame(frame, direction)

    def _observe(self, frame: frames.Frame) -> None:
        """Note who is speaking, and why the pipeline stops."""
        silence = self.loop.conversation.silence
        match frame:
            case frames.UserStartedSpeakingFrame() | frames.UserStoppedSpeakingFrame():
                self.loop.set_caller_speaking(isinstance(frame, frames.UserStartedSpeakingFrame))
                if (
                    self.loop.speech and self.loop.speech.interrupted
                ):  # The caller cut into a report.
                    self._was_cut_off = True
            case frames.BotStartedSpeakingFrame() | frames.BotStoppedSpeakingFrame():
                silence.set_busy("audio", isinstance(frame, frames.BotStartedSpeakingFrame))
            case frames.EndFrame() | frames.CancelFrame():
                silence.set_busy("hang-up", True)  # No report may start now.
                if not self.loop.conversation.session.ending:
                    self._end_reason = self._why_stopped(frame)

    def _why_stopped(
        self, frame: frames.EndFrame | frames.CancelFrame
    ) -> Literal["idle", "error"] | None:
        if frame.reason == _IDLE:
            return "idle"
        if isinstance(frame, frames.CancelFrame):
            has_failed = any(each in str(frame.reason) for each in _FAILURES)
        else:  # The worker gives no reason when it ends a pipeline for a broken service.
            has_failed = not all(
                each.is_usable for each in _all_processors(self.pipeline_worker.pipeline)
            )
        return "error" if has_failed else None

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
                history = self.loop.conversation.history
                history.keep_only_heard(" ".join(self._played), self.loop.uninterruptible)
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
        await self.loop.close(self._end_reason)
        if self._delivering:
            await self.cancel_task(self._delivering)
        await super().cleanup()  # type: ignore[no-untyped-call]


def _all_processors(processor: FrameProcessor) -> Iterator[FrameProcessor]:
    """A pipeline and all that it holds, in parallel branches too."""
    yield processor
    for each in processor.processors:
        yield from _all_processors(each)
