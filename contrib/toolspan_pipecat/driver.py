"""`app.chat`: a pipeline that carries text, with no TTS and no transport."""

from collections.abc import Sequence

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators import llm_response_universal as aggregators
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.processors.frameworks.rtvi.frames import RTVIServerMessageFrame
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies

from toolspan import Media
from toolspan.adapter import (
    Conversation,
    Emit,
    Ended,
    PageEvent,
    Spoke,
)
from toolspan_pipecat.service import AgentService


class PipecatDriver(FrameProcessor):
    """Stands where the TTS and the transport would."""

    def __init__(self, service: AgentService, emit: Emit) -> None:
        super().__init__()
        self._service, self._emit = service, emit
        params = aggregators.LLMUserAggregatorParams(
            user_turn_strategies=ExternalUserTurnStrategies()  # The default loads an audio model.
        )
        pair = aggregators.LLMContextAggregatorPair(LLMContext(), user_params=params)
        self.worker = PipelineWorker(
            Pipeline([pair.user(), service, self, pair.assistant()]),
            enable_rtvi=False,
            idle_timeout_secs=None,
        )

    @property
    def conversation(self) -> Conversation:
        return self._service.loop.conversation

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)
        match frame:
            case frames.LLMTextFrame():
                self._emit(Spoke(frame.text, False))
            case frames.LLMFullResponseEndFrame() | frames.InterruptionFrame():
                self._emit(Spoke(""))
            case RTVIServerMessageFrame(data={"name": name, "data": data}):
                self._emit(PageEvent(name, data))
            case frames.TTSSpeakFrame():
                self._emit(Spoke(frame.text))
                await self.push_frame(
                    frames.LLMMessagesAppendFrame([{"role": "assistant", "content": frame.text}])
                )

    async def play(self, frame: frames.Frame) -> None:
        """Send a frame in, and wait for the turn that it starts."""
        await self.worker.queue_frame(frame)
        await self.worker.flush_pipeline()
        await self._until_heard()

    async def wait(self) -> None:
        await self._service.loop.wait()
        await self._until_heard()

    async def _until_heard(self) -> None:
        await self._service.until_answered()
        if self.conversation.is_closed:
            self._emit(Ended())
        else:
            await self.worker.flush_pipeline()

    async def send(self, text: str, media: Sequence[Media]) -> None:
        await self.play(
            frames.LLMMessagesAppendFrame([{"role": "user", "content": text}], run_llm=True)
        )

    async def interrupt(self) -> None:
        await self.worker.queue_frame(frames.InterruptionFrame())
