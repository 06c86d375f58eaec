"""Where Agno's run meets core's loop: a copy of the agent, with the loop in place of its model."""

import asyncio
import copy
from collections.abc import AsyncIterator, Mapping
from typing import Any

from agno.agent import Agent
from agno.memory import MemoryManager
from agno.models.base import Model
from agno.models.message import Message as AgnoMessage
from agno.models.response import ModelResponse, ModelResponseEvent
from agno.run.agent import CustomEvent, RunOutput
from agno.run.requirement import RunRequirement

from toolspan_agno.loop import PAUSED, AgnoLoop
from toolspan_agno.models import on_this_loop
from toolspan_agno.private import ModelWithoutProvider
from toolspan_agno.prompt import PLACEHOLDER, Prompt
from toolspan_agno.record import Record


class LoopModel(ModelWithoutProvider):
    """Agno asks it once for a run's answer, and it plays the whole turn."""

    def __init__(self, loop: AgnoLoop, model: Model, has_history: bool) -> None:
        super().__init__(
            model.id,
            model.name,
            model.provider,
            supports_native_structured_outputs=model.supports_native_structured_outputs,
            supports_json_schema_outputs=model.supports_json_schema_outputs,
            system_prompt=model.system_prompt,
            instructions=model.instructions,
        )
        self.loop = loop
        self.system: AgnoMessage | None = None
        """Set for a run that continues, as Agno then builds no system message."""
        self.playing: asyncio.Task[None] | None = None
        self._has_history = has_history

    async def _play(self, request: Mapping[str, Any]) -> None:
        run, messages = request["run_response"], request["messages"]
        role, examples = self.loop.agent.system_message_role, run.additional_input or ()
        system = self.system or AgnoMessage(role=role)
        if self.loop.answers:  # Version 0.1.0 stored a `system_message` with the run.
            messages[:] = [each for each in messages if each.role != "system"]
        elif messages and messages[0].role == role:
            system = messages[0]
        skipped = {each.id for each in (system, *examples)}
        own = [each for each in messages if not (each.id in skipped or each.from_history)]
        run.messages = messages
        await self.loop.play(Prompt(system, examples, self._has_history, own), request)

    async def aresponse(self, **request: Any) -> ModelResponse:  # type: ignore[override]
        whole = ModelResponse(content="")
        self.loop.report = lambda event: _add(event, whole, request["run_response"])
        await self._play(request | {"stream_model_response": False})
        return whole

    async def aresponse_stream(self, **request: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        events: asyncio.Queue[ModelResponse | CustomEvent | None] = asyncio.Queue()
        self.loop.report = events.put_nowait
        # A task, so that what a tool says is streamed while the tool runs.
        self.playing = asyncio.create_task(self._play(request))
        self.playing.add_done_callback(lambda _: events.put_nowait(None))
        while event := await events.get():
            yield event
        await self.playing


def _add(event: ModelResponse | CustomEvent, whole: ModelResponse, run: RunOutput) -> None:
    """Fold one event into the response of a run that does not stream."""
    if isinstance(event, CustomEvent):
        for name in ("agent_id", "agent_name", "session_id", "run_id"):  # As in a stream.
            setattr(event, name, getattr(run, name))
        run.events = [*(run.events or ()), event]
        return
    for execution in event.tool_executions or ():  # At once, so that a failure does not lose it.
        known = {each.tool_call_id: each for each in (*(run.tools or ()), execution)}
        run.tools = list(known.values())
        if event.event == PAUSED:
            run.requirements = [*(run.requirements or ()), RunRequirement(execution)]
    if event.event == ModelResponseEvent.assistant_response.value:
        whole.content = f"{whole.content}{event.content or ''}"
        for name in ("reasoning_content", "citations", "provider_data", "audio"):
            setattr(whole, name, getattr(event, name) or getattr(whole, name))
    for name in ("images", "videos", "audios", "files"):
        if media := getattr(event, name):
            setattr(whole, name, [*(getattr(whole, name) or ()), *media])


class LoopAgent(Agent):
    """Makes one run in Agno's own way, with its context, memory, hooks, events and metrics."""

    model: LoopModel

    @classmethod
    def for_run(cls, loop: AgnoLoop, record: Record, has_history: bool) -> "LoopAgent":
        """A twin of the built agent, whose model is the loop and whose database is the record."""
        agent = loop.agent
        agent.initialize_agent()  # So that memory and summaries get the real model and database.
        assert isinstance(agent.model, Model)
        twin = object.__new__(cls)
        vars(twin).update(
            vars(agent),
            model=LoopModel(loop, agent.model, has_history),
            followup_model=agent.followup_model or on_this_loop(agent.model),
            db=record,
            tools=[],  # The loop offers the app's at each step, and adds the history.
            add_history_to_context=False,
            instructions=agent.instructions or PLACEHOLDER,
            team_id=None,  # Agno would neither read nor store the session of a member or a step.
            workflow_id=None,
        )
        if record.suffix:  # The team's or workflow's `session_state` replaces the stored one.
            twin.overwrite_db_session_state = True
        # Agno would build the memory manager on the twin's model and db. Give it the real ones.
        if agent.add_memories_to_context and not agent.memory_manager:
            twin.memory_manager = MemoryManager(model=agent.model, db=agent.db)
        # The summary model's HTTP client is tied to one event loop.
        if (summaries := agent.session_summary_manager) and summaries.model is agent.model:
            twin.session_summary_manager = copy.copy(summaries)
            twin.session_summary_manager.model = on_this_loop(agent.model)
        return twin

    async def aget_tools(self, *args: Any, **given: Any) -> list[Any]:
        """Agno's own tools. This is also the one place where Agno shows the run's context."""
        context = self.model.loop.context = given["run_context"]
        if self.model.loop.answers:
            self.model.system = await self.aget_system_message(
                given["session"], context, None, self.add_session_state_to_context
            )
        return await super().aget_tools(*args, **given)
