"""The adapter: a service for the user's own pipeline, and schemas for an export."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.frames import frames
from pipecat.workers.runner import WorkerRunner

from toolspan import Tool
from toolspan.adapter import (
    Adapter,
    Caller,
    Emit,
    ModelSettings,
    Plan,
)
from toolspan_pipecat.driver import PipecatDriver
from toolspan_pipecat.export import exported
from toolspan_pipecat.service import AgentService
from toolspan_pipecat.voice import check_voices

OpenService = Callable[..., Awaitable[AgentService]]


class PipecatAdapter(Adapter[ModelSettings]):
    Settings = ModelSettings

    def build(self, plan: Plan) -> OpenService:
        plan.require_model()
        check_voices(plan)
        return partial(AgentService.open, plan, self.settings)

    @asynccontextmanager
    async def connect(
        self, built: OpenService, caller: Caller, emit: Emit
    ) -> AsyncIterator[PipecatDriver]:
        driver, runner = PipecatDriver(await built(caller), emit), WorkerRunner(handle_sigint=False)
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
