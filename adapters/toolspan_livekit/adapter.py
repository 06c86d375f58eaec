"""The adapter: LiveKit's `AgentServer` for an app, and raw-schema tools for an export."""

import asyncio
import inspect
import os
import pickle
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager

from livekit.agents import AgentServer, AgentSession, llm

from toolspan import ConfigError, Tool
from toolspan.adapter import Adapter, Caller, Emit, Finding, Plan
from toolspan.adapter.helpers import validated
from toolspan_livekit.driver import TextDriver, connect
from toolspan_livekit.export import exported
from toolspan_livekit.settings import LiveKitSettings, Pipeline
from toolspan_livekit.worker import Server


class LiveKitAdapter(Adapter[LiveKitSettings]):
    Settings = LiveKitSettings

    def build(self, plan: Plan) -> Server:
        if self.settings.llm is None:
            plan.require_model()
        for name, declared in plan.agents.items():
            if options := declared.sample.options.get("livekit"):
                validated(Pipeline, options, f"The livekit options of agent {name!r}")
        for table, kind in (("session_options", AgentSession), ("server_options", AgentServer)):
            known = inspect.signature(kind.__init__).parameters
            for key in getattr(self.settings, table).keys() - known:
                raise ConfigError(f"[backends.livekit]: {table}: {kind.__name__} has no {key!r}.")
        return Server(plan, self.settings)

    def connect(
        self, built: Server, caller: Caller, emit: Emit
    ) -> AbstractAsyncContextManager[TextDriver]:
        return connect(built.jobs, caller, emit)

    def serve(self, built: Server) -> None:
        if missing := self._missing_credentials():
            raise ConfigError(missing)
        pickle.dumps(built.jobs)  # Fail here with the cause, not later in each job process.
        asyncio.run(built.run_until_signalled())

    def export(self, tools: Sequence[Tool]) -> list[llm.Tool]:
        return [exported(tool, self.settings.tool_schema) for tool in tools]

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        if not production:
            return
        if missing := self._missing_credentials():
            yield Finding(missing, is_error=True)
        for part, ability in (("stt", "hear"), ("tts", "speak")):
            if getattr(self.settings, part) is None:
                yield Finding(f"No {part} is set, so the agent cannot {ability}. It takes text.")

    def _missing_credentials(self) -> str | None:
        missing = [
            variable
            for key in ("url", "api_key", "api_secret")
            if not (getattr(self.settings, key) or os.getenv(variable := f"LIVEKIT_{key.upper()}"))
        ]
        return f"The worker cannot reach LiveKit. Set {', '.join(missing)}." if missing else None
