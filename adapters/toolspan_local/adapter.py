"""Core's tool loop, speaking straight to whoever is chatting."""

from contextlib import AbstractAsyncContextManager

from toolspan.adapter import Adapter, Caller, Emit, ModelSettings, Plan, TextLoop
from toolspan_local import CAPABILITIES


class LocalLoop(TextLoop):
    capabilities = CAPABILITIES


class LocalAdapter(Adapter[ModelSettings]):
    Settings = ModelSettings

    def build(self, plan: Plan) -> Plan:
        plan.require_model()
        plan.checked_options(known=[])
        return plan

    def connect(
        self, built: Plan, caller: Caller, emit: Emit
    ) -> AbstractAsyncContextManager[LocalLoop]:
        return LocalLoop(built, self.settings, emit).connected(caller)
