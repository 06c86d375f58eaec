"""Core's tool loop, speaking straight to whoever is chatting."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from toolspan.adapter import Adapter, Caller, Emit, Ended, ModelSettings, Plan, Spoke, ToolLoop
from toolspan_local import CAPABILITIES


class LocalLoop(ToolLoop):
    capabilities = CAPABILITIES

    def __init__(self, plan: Plan, settings: ModelSettings, emit: Emit) -> None:
        super().__init__(plan, settings)
        self._emit = emit

    def speak(self, text: str, final: bool) -> None:
        self._emit(Spoke(text, final))

    async def hang_up(self, how: Ended) -> None:
        self._emit(how)


class LocalAdapter(Adapter[ModelSettings]):
    Settings = ModelSettings

    def build(self, plan: Plan) -> Plan:
        plan.require_model()
        return plan

    @asynccontextmanager
    async def connect(self, built: Plan, caller: Caller, emit: Emit) -> AsyncIterator[LocalLoop]:
        loop = LocalLoop(built, self.settings, emit)
        await loop.open(caller)
        try:
            await loop.greet()
            yield loop
        finally:
            await loop.close()
