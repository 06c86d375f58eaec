"""Builds, serves and exports for Agno."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from agno.models.base import Model as AgnoModel
from agno.tools import Toolkit

from toolspan import ConfigError, DefinitionError, Tool
from toolspan.adapter import Adapter, Caller, Emit, Finding, Plan, serve_asgi
from toolspan.adapter.serving import Endpoint
from toolspan_agno.agent import AppAgent
from toolspan_agno.database import open_database
from toolspan_agno.driver import AgnoDriver
from toolspan_agno.export import ExportedToolkit
from toolspan_agno.locks import session_lock
from toolspan_agno.models import routed_model
from toolspan_agno.runtime import SharedRuns
from toolspan_agno.settings import AgnoSettings


class AgnoAdapter(Adapter[AgnoSettings]):
    Settings = AgnoSettings

    def export(self, tools: Sequence[Tool]) -> list[Toolkit]:
        return [ExportedToolkit(tools, self.settings.tool_schema)]

    def build(self, plan: Plan) -> AppAgent:
        settings = self.settings
        _check_options(plan)
        db = open_database(settings.db, plan.text_chat)
        toolkit = ExportedToolkit(plan.entry.tools, settings.tool_schema)
        agent = AppAgent(
            id=settings.id or re.sub(r"[^\w.-]", "-", plan.entry.name),
            name=plan.entry.name,
            model=settings.model or routed_model(plan.require_model(), settings.model_timeout),
            db=db,
            tools=[toolkit],
            resolve_in_context=False,  # It would expand `{key}` in what the caller says.
            # AgentOS and Team fill in these two when they are None.
            checkpoint="runs",
            offload_tool_results=False,
            telemetry=False,
        )
        # Agno's constructor gives these defaults. Put None back, which toolspan reads as no limit.
        vars(agent).update(add_history_to_context=None, num_history_runs=None)
        agent.runtime = SharedRuns(
            plan, settings, session_lock(settings, db, plan.text_chat), toolkit
        )
        return agent

    @asynccontextmanager
    async def connect(
        self, built: AppAgent, caller: Caller, emit: Emit
    ) -> AsyncIterator[AgnoDriver]:
        driver = AgnoDriver(built, caller, emit)
        await driver.read_conversation()
        try:
            yield driver
        finally:
            await built.aend_conversation(caller.id)
            await driver.read_conversation()

    def serve(self, built: AppAgent) -> None:
        self._require_key()
        from toolspan_agno.serving import agent_os, worker

        factory = partial(worker, built.runtime.plan.rebuild)
        serve_asgi(agent_os(built), self.settings, factory, Endpoint(f"/agents/{built.id}/runs"))

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        if plan.app_spec.on_end:
            yield Finding(
                "Agno has no hang-up, so on_end runs only after session.end() or "
                "agent.aend_conversation(session_id)."
            )
        if production:
            for refuse in (self._require_key, self._require_storage):
                try:
                    refuse()
                except ConfigError as error:
                    yield Finding(str(error), is_error=True)

    def _require_key(self) -> None:
        key = self.settings.security_key.get_secret_value()
        self.settings.require_authentication(key, "security_key")

    def _require_storage(self) -> None:
        session_lock(self.settings, open_database(self.settings.db, False), False)


def _check_options(plan: Plan) -> None:
    for name, declared in plan.agents.items():
        for key, value in plan.options_of(name, declared.sample).items():
            if key != "model" or not isinstance(value, AgnoModel):
                raise DefinitionError(
                    f"Agent {name!r} has the agno option {key!r}. The only one is 'model', which "
                    "takes one of Agno's model objects, and so is set in code."
                )
