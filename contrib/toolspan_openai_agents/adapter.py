"""Conversations through the SDK's Runner and model client, and tools for its own agents."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import fields
from functools import partial
from typing import Any

import agents
from agents.lifecycle import RunHooksBase
from agents.tool_context import ToolContext
from pydantic import ValidationError

from toolspan import DefinitionError, Model, Tool
from toolspan.adapter import (
    Adapter,
    Caller,
    Emit,
    FunctionCall,
    Host,
    LiveSession,
    ModelSettings,
    Plan,
    TextLoop,
    View,
    call_exported,
    model_error,
)
from toolspan.adapter.helpers import new_id, offers_exported, start_to_finish
from toolspan.adapter.model import ChatMessage
from toolspan.adapter.openai import routed_client
from toolspan.adapter.schema import Dialect
from toolspan_openai_agents import CAPABILITIES
from toolspan_openai_agents.run import LiveAgent, TurnRun, native_tool, translate

log = logging.getLogger("toolspan")


class AgentsSettings(ModelSettings):
    model: agents.Model | None = None
    """One of the SDK's own model objects, in place of the app's model."""
    tracing: bool = False
    """Send traces, with the conversation in them, to the SDK's processors: by default, OpenAI."""
    hooks: RunHooksBase | None = None
    """The SDK's `RunHooks`, for every run."""


class RunnerLoop(TextLoop):
    """One conversation, in which each turn is a run."""

    capabilities = CAPABILITIES
    repairs_requests = True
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
                view, self.messages, self._equip, config, self.settings.hooks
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

    def _equip(self, agent: LiveAgent, view: View) -> list[agents.Tool]:
        agent.model = self._models.get(view.model) or self._connect(view.model)
        params = view.model.params if view.model else None
        agent.model_settings = agents.ModelSettings(**{"extra_body": params, **view.options})
        offered = view.tools.translated(translate, self.settings.tool_schema)
        agent.handoffs = [each for each in offered if isinstance(each, agents.Handoff)]
        return [each for each in offered if isinstance(each, agents.FunctionTool)]

    def _connect(self, model: Model | None) -> agents.Model:
        assert model
        client = routed_client(lambda: self.model_client, model)
        return self._models.setdefault(model, agents.OpenAIChatCompletionsModel(model.name, client))


class Conversations:
    """What `app.build("openai-agents")` gives."""

    def __init__(self, plan: Plan, settings: AgentsSettings) -> None:
        self._new_loop = partial(RunnerLoop, plan, settings)

    def open(
        self, on_event: Emit, caller: Caller | None = None
    ) -> AbstractAsyncContextManager[RunnerLoop]:
        """One conversation to `send` text to. `on_event` gets `Spoke`, `PageEvent`, `Ended`."""
        return self._new_loop(on_event).connected(caller or Caller(new_id()))


class AgentsAdapter(Adapter[AgentsSettings]):
    Settings = AgentsSettings

    def build(self, plan: Plan) -> Conversations:
        if self.settings.model is None:
            plan.require_model()
        known = [each.name for each in fields(agents.ModelSettings)]
        for name, options in plan.checked_options(known).items():
            try:
                agents.ModelSettings(**options)
            except ValidationError as error:
                fault = error.errors()[0]
                raise DefinitionError(
                    f"The openai-agents option {fault['loc'][0]!r} of agent {name!r} is wrong: "
                    f"{fault['msg']}."
                ) from None
        return Conversations(plan, self.settings)

    def connect(
        self, built: Conversations, caller: Caller, emit: Emit
    ) -> AbstractAsyncContextManager[RunnerLoop]:
        return built.open(emit, caller)

    def export(self, tools: Sequence[Tool]) -> list[agents.FunctionTool]:
        return [_exported(tool, self.settings.tool_schema) for tool in tools]


class _RunHost(Host):
    backend = "openai-agents"


def _exported(tool: Tool, dialect: Dialect) -> agents.FunctionTool:
    def session(context: agents.RunContextWrapper[Any]) -> LiveSession:
        return LiveSession(Caller(new_id()), _RunHost(), context.context)

    async def invoke(context: ToolContext[Any], arguments: str) -> str:
        call = FunctionCall(context.tool_call_id, tool.name, arguments)
        live = session(context)
        running = call_exported(tool, call, live, agent=context.agent, native=context)
        outcome = await start_to_finish(running)
        if live.userdata is not context.context:
            log.error(
                "Tool %s replaced ctx.userdata, which is lost. Change it in place.", tool.name
            )
        return outcome.text

    native = native_tool(tool, dialect, invoke)
    if tool.enabled:
        native.is_enabled = lambda run, agent: offers_exported(tool, session(run), agent=agent)
    return native
