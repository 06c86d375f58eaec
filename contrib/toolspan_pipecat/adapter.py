"""The service for a user's own pipeline, a text pipeline for `chat`, and exported tools."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators import llm_response_universal as aggregators
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.processors.frameworks.rtvi.frames import RTVIServerMessageFrame
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from toolspan import Media, Tool
from toolspan.adapter import (
    Adapter,
    Caller,
    Conversation,
    Emit,
    Ended,
    ModelSettings,
    PageEvent,
    Plan,
    Spoke,
)
from toolspan_pipecat.export import exported
from toolspan_pipecat.service import AgentService
from toolspan_pipecat.voice import check_voices

OpenService = Callable[..., Awaitable[AgentService]]


class TextCaller(FrameProcessor):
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


class PipecatAdapter(Adapter[ModelSettings]):
    Settings = ModelSettings

    def build(self, plan: Plan) -> OpenService:
        plan.require_model()
        check_voices(plan)
        return partial(AgentService.open, plan, self.settings)

    @asynccontextmanager
    async def connect(
        self, built: OpenService, caller: Caller, emit: Emit
    ) -> AsyncIterator[TextCaller]:
        driver, runner = TextCaller(await built(caller), emit), WorkerRunner(handle_sigint=False)
        await runner.add_workers(driver.worker)
        running = asyncio.create_task(runner.run())
        try:
            await driver.play(frames.LLMRunFrame())
            yield driver
        finally:
            await driver.worker.cancel()
            await running

    def export(self, tools: Sequence[Tool]) -> list[FunctionSchema]:
        return [exported(tool, self.describe(tool)["parameters"]) for tool in tools]
