"""The copy of the agent that makes one run, with a `Turn` where its model would be."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from agno.agent import Agent
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.run.agent import RunOutput
from agno.run.requirement import RunRequirement

from toolspan_agno.internals import ModelWithoutProvider
from toolspan_agno.record import Record
from toolspan_agno.turn import PAUSED, SPEECH, STARTED, Turn


class Director(ModelWithoutProvider):
    """Agno fixes a run's prompt, tools and model before it starts. A turn changes all three."""

    def __init__(self, turn: Turn, model: Model) -> None:
        super().__init__(
            model.id,
            model.name,
            model.provider,
            supports_native_structured_outputs=model.supports_native_structured_outputs,
            supports_json_schema_outputs=model.supports_json_schema_outputs,
        )
        self.turn = turn
        self.playing: asyncio.Task[None] | None = None

    def _set_stage(self, stream: bool, given: dict[str, Any]) -> None:
        turn = self.turn
        turn.run = given["run_response"]
        turn.messages = turn.run.messages = given["messages"]
        turn.options = {
            "stream_model_response": stream,
            "response_format": given["response_format"],
        }

    async def aresponse(self, **given: Any) -> ModelResponse:  # type: ignore[override]
        whole, turn = ModelResponse(content=""), self.turn
        self._set_stage(False, given)
        turn.report = lambda event: _add(event, whole, turn.run)
        await turn.play()
        return whole

    async def aresponse_stream(self, **given: Any) -> AsyncIterator[ModelResponse]:  # type: ignore[override]
        events: asyncio.Queue[ModelResponse | None] = asyncio.Queue()
        self._set_stage(given["stream_model_response"], given)
        self.turn.report = events.put_nowait
        # A task, so that what a tool says is streamed while the tool runs.
        self.playing = asyncio.create_task(self.turn.play())
        self.playing.add_done_callback(lambda _: events.put_nowait(None))
        while event := await events.get():
            yield event
        await self.playing


def _add(event: ModelResponse, whole: ModelResponse, run: RunOutput) -> None:
    """Fold one event into the response of a run that does not stream."""
    if event.event == STARTED:
        return
    if event.tool_executions:  # On the run at once, so that a later failure does not lose them.
        run.tools = [*(run.tools or ()), *event.tool_executions]
        if event.event == PAUSED:
            run.requirements = [*(run.requirements or ()), RunRequirement(run.tools[-1])]
    if event.event == SPEECH:
        whole.content = f"{whole.content}{event.content or ''}"
        for name in ("reasoning_content", "citations", "provider_data", "audio"):
            setattr(whole, name, getattr(event, name) or getattr(whole, name))
    for name in ("images", "videos", "audios", "files"):
        if media := getattr(event, name):
            setattr(whole, name, [*(getattr(whole, name) or ()), *media])


class Runner(Agent):
    """Agno's own run: its hooks, events, metrics, pauses and cancellation."""

    model: Director

    @classmethod
    def standing_in(cls, agent: Agent, turn: Turn, record: Record) -> "Runner":
        assert isinstance(agent.model, Model)
        runner = object.__new__(cls)
        vars(runner).update(vars(agent), model=Director(turn, agent.model), db=record, tools=[])
        return runner

    async def aget_tools(self, *args: Any, run_context: Any, **others: Any) -> list[Any]:  # type: ignore[override]
        """None: Agno would copy each one for every run. The turn offers its own at each step."""
        self.model.turn.context = run_context
        return []
