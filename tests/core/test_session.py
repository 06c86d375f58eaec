"""Speech and call control that a tool does not wait for."""

import asyncio

import pytest

from toolspan import Agent, App, RunContext, ToolError, function_tool
from toolspan.adapter import Caller, Host, LiveSession
from toolspan.backends import Capabilities
from toolspan.testing import call


async def test_a_failed_transfer_is_logged_once(caplog):
    async def ring():
        raise ToolError("Nobody answered.")

    class Phone(Host):
        capabilities = Capabilities(transfer="native")

        def perform(self, action):
            return LiveSession.watch(asyncio.create_task(ring()), set())

    session = LiveSession(Caller("c"), Phone(), None)
    with pytest.raises(ToolError):
        await session.transfer("+15550100")
    assert (len(caplog.records), session.ending) == (1, None)


@pytest.mark.toolspan_needs("speak_up", "say")
async def test_a_report_follows_what_its_tool_said(scripted_model, toolspan_backend):
    may_end = asyncio.Event()

    @function_tool(background=True)
    async def cook(ctx: RunContext) -> str:
        await may_end.wait()
        ctx.session.say("Good news.")
        return "Ready."

    scripted_model.add(call("cook"), "It is cooking.", "It is ready.")
    app = App(Agent(tools=[cook]), model=scripted_model.model)
    async with app.chat(toolspan_backend) as chat:
        await chat.send("Soup.")
        asyncio.get_running_loop().call_later(0.05, may_end.set)
        assert (await chat.wait()).text == "Good news. It is ready."
