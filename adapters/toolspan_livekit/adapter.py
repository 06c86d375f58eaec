"""The adapter: LiveKit's `AgentServer` for an app, and raw-schema tools for an export."""

import asyncio
import inspect
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from livekit.agents import AgentServer, llm
from livekit.agents.stt import STT

from toolspan import ConfigError, Tool
from toolspan.adapter import Adapter, Caller, Deployment, Emit, Finding, Plan
from toolspan.adapter.helpers import validated
from toolspan_livekit.deploy import deployment
from toolspan_livekit.driver import LiveKitDriver, connect
from toolspan_livekit.export import exported
from toolspan_livekit.models import lacking, native_client
from toolspan_livekit.server import Server
from toolspan_livekit.session import is_provided_elsewhere, takes_hints
from toolspan_livekit.settings import AgentOptions, LiveKitSettings, instantiate


class LiveKitAdapter(Adapter[LiveKitSettings]):
    Settings = LiveKitSettings

    def build(self, plan: Plan) -> Server:
        if self.settings.llm is None:
            plan.require_model()
        for name, declared in plan.agents.items():
            if options := plan.options_of(name, declared.sample):
                validated(AgentOptions, options, f"The livekit options of agent {name!r}")
        known = inspect.signature(AgentServer).parameters
        if key := min(self.settings.server_options.keys() - known, default=None):
            raise ConfigError(f"[backends.livekit]: server_options: AgentServer has no {key!r}.")
        shared = llm.ToolContext(self.settings.session_options.get("tools", [])).function_tools
        if clash := min(shared.keys() & {tool.name for tool in plan.tools}, default=None):
            raise ConfigError(f"A session tool and a tool of the app are both named {clash!r}.")
        return Server(plan, self.settings)

    def connect(
        self, built: Server, caller: Caller, emit: Emit
    ) -> AbstractAsyncContextManager[LiveKitDriver]:
        return connect(built.jobs, caller, emit)

    def serve(self, built: Server) -> None:
        if missing := self._missing_credentials():
            raise ConfigError(missing)
        pickle.dumps(built.jobs)  # Fail here with the cause, not later in each job process.
        asyncio.run(built.run_until_signalled())

    def deployment(self) -> Deployment:
        return deployment()

    def export(self, tools: Sequence[Tool]) -> list[llm.Tool]:
        return [exported(tool, self.settings.tool_schema) for tool in tools]

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        shared = _instantiate_for_check(self.settings.llm)
        for name, declared in plan.agents.items():
            own = AgentOptions.model_validate(plan.options_of(name, declared.sample))
            model = _instantiate_for_check(own.llm) if own.llm or declared.sample.model else shared
            if lost := ", ".join(sorted(lacking(model, bool(own.tts) or self._has("tts")))):
                yield Finding(f"Agent {name!r} has a realtime model, so it lacks {lost}.")
            listener = _instantiate_for_check(own.stt or self.settings.stt, instantiate)
            if plan.app_spec.hints and isinstance(listener, STT) and not takes_hints(listener):
                yield Finding(f"The stt of agent {name!r} takes no key terms, so it ignores hints.")
        if not production:
            return
        if missing := self._missing_credentials():
            yield Finding(missing, is_error=True)
        for part, ability in (("stt", "hear"), ("tts", "speak")):
            if not (self._has(part) or is_provided_elsewhere(plan, part, shared)):
                yield Finding(f"No {part} is set, so the agent cannot {ability}. It takes text.")

    def _has(self, part: str) -> bool:
        return bool(getattr(self.settings, part) or self.settings.session_options.get(part))

    def _missing_credentials(self) -> str | None:
        missing = []
        for key in ("url", "api_key", "api_secret"):
            variable = f"LIVEKIT_{key.upper()}"
            if not (getattr(self.settings, key) or os.getenv(variable)):
                missing.append(variable)
        return f"The worker cannot reach LiveKit. Set {', '.join(missing)}." if missing else None


def _instantiate_for_check(
    setting: object, make: Callable[[Any], object] = native_client
) -> object:
    try:
        return make(setting)
    except Exception:  # It may need a key or a job, which a check does not have.
        return None
