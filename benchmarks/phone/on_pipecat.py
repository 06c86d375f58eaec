"""The desk on Pipecat, from the caller's finished line to the first text for the TTS."""

import asyncio
import contextlib

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators import llm_response_universal as aggregators
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from phone import desk


class Listener(FrameProcessor):
    """Stands where the TTS would."""

    def __init__(self, heard):
        super().__init__()
        self.heard = heard

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.LLMTextFrame | frames.TTSSpeakFrame):
            self.heard.add(frame.text)
        await self.push_frame(frame, direction)


@contextlib.asynccontextmanager
async def call(llm, context, heard):
    params = aggregators.LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    user, assistant = aggregators.LLMContextAggregatorPair(context, user_params=params)
    worker = PipelineWorker(Pipeline([user, llm, Listener(heard), assistant]))
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())

    async def say(line):
        message = {"role": "user", "content": line}
        await worker.queue_frame(frames.LLMMessagesAppendFrame([message], run_llm=True))

    try:
        await worker.queue_frame(frames.LLMRunFrame())
        await heard.until_answered()
        yield say
    finally:
        await worker.cancel()
        await running


def schema_of(function, filler=None):
    async def handler(params):
        if filler:
            await params.llm.push_frame(frames.TTSSpeakFrame(filler))
        await params.result_callback(await function(**params.arguments))

    names = [name for name in function.__annotations__ if name != "return"]
    properties = {name: {"type": "string"} for name in names}
    return FunctionSchema(function.__name__, function.__doc__, properties, names, handler=handler)


def plain(model, heard):
    async def to_billing() -> str:
        """Pass the caller to billing."""
        prompt = OpenAILLMService.Settings(system_instruction=desk.BILLING)
        await llm.queue_frame(frames.LLMUpdateSettingsFrame(delta=prompt))
        context.set_tools([schema_of(desk.find_order)])
        return desk.GREETING

    tools = [*map(schema_of, [*desk.SHARED_TOOLS, to_billing])]
    tools.append(schema_of(desk.track_parcel, desk.FILLER))
    context = LLMContext([], tools)
    settings = OpenAILLMService.Settings(model=model.name, system_instruction=desk.FRONT)
    llm = OpenAILLMService(base_url=model.url, api_key=model.key, settings=settings)
    return call(llm, context, heard)


@contextlib.asynccontextmanager
async def toolspan(model, heard):
    async with call(await desk.built("pipecat", model)(), LLMContext(), heard) as say:
        yield say
