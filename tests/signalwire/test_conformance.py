import importlib

import httpx

from toolspan.adapter import Caller
from toolspan.testing.conformance import ConformanceSuite


def installed_sdk():
    from toolspan_signalwire.sdk import IS_LEGACY

    return "signalwire_agents" if IS_LEGACY else "signalwire"


class TestSignalWire(ConformanceSuite):
    backend = "signalwire"

    def native_tool(self, function):
        return importlib.import_module(f"{installed_sdk()}.livewire").function_tool(function)

    async def run_exported(self, exported, model):
        from toolspan_signalwire.standin import StandIn

        agent = importlib.import_module(installed_sdk()).AgentBase("mine", basic_auth=("me", "key"))
        agent.set_prompt_text("Help.")
        agent.set_params({"wait_for_user": True})
        for each in exported:
            agent.define_tool(**each)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(agent.get_app())) as http:
            call = StandIn(http, model, Caller("call-1"), lambda event: None)
            await call.dial("http://me:key@localhost/")
            await call.send("Go.")
