import asyncio

from toolspan.testing.conformance import ConformanceSuite
from toolspan.testing.conformance.rig import eventually


class TestPipecat(ConformanceSuite):
    backend = "pipecat"

    def native_tool(self, function):
        from pipecat.workers.llm.tool_decorator import tool

        return tool(function)

    async def run_exported(self, exported, model):
        from pipecat.frames.frames import LLMRunFrame
        from pipecat.pipeline.pipeline import Pipeline
        from pipecat.pipeline.worker import PipelineWorker
        from pipecat.processors.aggregators import llm_response_universal as aggregators
        from pipecat.processors.aggregators.llm_context import LLMContext
        from pipecat.services.openai.llm import OpenAILLMService
        from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
        from pipecat.workers.runner import WorkerRunner

        context = LLMContext([{"role": "user", "content": "Go."}], tools=exported)
        turns = aggregators.LLMUserAggregatorParams(
            user_turn_strategies=ExternalUserTurnStrategies()
        )
        pair = aggregators.LLMContextAggregatorPair(context, user_params=turns)
        llm = OpenAILLMService(base_url=model.url, api_key=model.key)
        pipeline = Pipeline([pair.user(), llm, pair.assistant()])
        worker = PipelineWorker(pipeline, enable_rtvi=False, app_resources={})
        runner = WorkerRunner(handle_sigint=False)
        await runner.add_workers(worker)
        running = asyncio.create_task(runner.run())
        try:
            await worker.queue_frame(LLMRunFrame())
            await eventually(lambda: context.messages[-1].get("content") == "Done.", 60)
        finally:
            await worker.cancel()
            await running
