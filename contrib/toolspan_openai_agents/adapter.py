"""The adapter: conversations for an app, and function tools for an export."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import fields
from functools import partial

import agents
from pydantic import ValidationError

from toolspan import DefinitionError, Tool
from toolspan.adapter import (
    Adapter,
    Caller,
    Emit,
    Plan,
)
from toolspan.adapter.helpers import new_id
from toolspan_openai_agents.export import exported
from toolspan_openai_agents.loop import AgentsLoop
from toolspan_openai_agents.settings import AgentsSettings


class Conversations:
    """What `app.build("openai-agents")` gives."""

    def __init__(self, plan: Plan, settings: AgentsSettings) -> None:
        self._new_loop = partial(AgentsLoop, plan, settings)

    def open(
        self, on_event: Emit, caller: Caller | None = None
    ) -> AbstractAsyncContextManager[AgentsLoop]:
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
    ) -> AbstractAsyncContextManager[AgentsLoop]:
        return built.open(emit, caller)

    def export(self, tools: Sequence[Tool]) -> list[agents.FunctionTool]:
        return [exported(tool, self.settings.tool_schema) for tool in tools]
