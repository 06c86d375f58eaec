"""One conversation, through the SDK's Runner and model client."""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any

import agents

from toolspan import Model
from toolspan.adapter import (
    Emit,
    FunctionCall,
    Plan,
    TextLoop,
    View,
    model_error,
)
from toolspan.adapter.model import ChatMessage
from toolspan.adapter.openai import routed_client
from toolspan_openai_agents import CAPABILITIES
from toolspan_openai_agents.run import LiveAgent, TurnRun, tool_or_handoff
from toolspan_openai_agents.settings import AgentsSettings


class AgentsLoop(TextLoop):
    """One conversation, in which each turn is a run."""

    capabilities = CAPABILITIES
    uses_model_client = True
    settings: AgentsSettings

    def __init__(self, plan: Plan, settings: AgentsSettings, emit: Emit) -> None:
        super().__init__(plan, settings, emit)
        self._runs: dict[object, TurnRun] = {}
        self._models = {plan.model: settings.model} if settings.model else {}

    async def stream(
        self, view: View, messages: list[ChatMessage]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        turn = asyncio.current_task()
        assert turn
        if turn not in self._runs:
            turn.add_done_callback(lambda _: self._runs.pop(turn).stop())
        if turn not in self._runs or not self._runs[turn].resume(view):
            config = agents.RunConfig(
                tracing_disabled=not self.settings.tracing,
                group_id=self.conversation.session.id,
                tool_not_found_behavior="return_error_to_model",
            )
            self._runs[turn] = TurnRun(
                view, self.messages, self._configure_agent, config, self.settings.hooks
            )
        self._runs[turn].step = self.step
        try:
            async for piece in self._runs[turn].reply():
                yield piece
        except Exception as error:
            raise model_error(view.model, error) from None

    @property
    def call_context(self) -> agents.RunContextWrapper[Any]:
        assert self.speech
        return self._runs[self.speech.task].result.context_wrapper

    def _configure_agent(self, agent: LiveAgent, view: View) -> list[agents.Tool]:
        agent.model = self._models.get(view.model) or self._connect(view.model)
        params = view.model.params if view.model else None
        agent.model_settings = agents.ModelSettings(**{"extra_body": params, **view.options})
        offered = view.tools.translated(tool_or_handoff, self.settings.tool_schema)
        agent.handoffs = [each for each in offered if isinstance(each, agents.Handoff)]
        return [each for each in offered if isinstance(each, agents.FunctionTool)]

    def _connect(self, model: Model | None) -> agents.Model:
        assert model
        client = routed_client(lambda: self.model_client, model)
        return self._models.setdefault(model, agents.OpenAIChatCompletionsModel(model.name, client))
