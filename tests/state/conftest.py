"""A process that opens the conversation afresh from text at every step."""

import pytest

from toolspan.adapter import Caller, Failed, FunctionCall, Host
from toolspan.backends import Backend, Capabilities

STORED = Backend("stored", "toolspan_local.adapter:LocalAdapter", Capabilities("native"))


class StoredReplica:
    def __init__(self, app, state=None):
        self.errors, self.state = [], state
        self.plan = app.prepare(STORED, emit=self.note).plan

    def note(self, event):
        if isinstance(event, Failed):
            self.errors.append(str(event.error))

    async def open(self):
        return await self.plan.open(Caller("c"), Host(), self.state)

    async def call(self, name, /, **arguments):
        conversation = await self.open()
        await conversation.begin_turn()
        outcome = await conversation.call(FunctionCall("1", name, arguments))
        await conversation.commit_handoff()
        self.state = conversation.dump()
        return outcome.text

    async def carry(self, value):
        conversation = await self.open()
        conversation.session.userdata["value"] = value
        self.state = conversation.dump()
        return (await self.open()).session.userdata.get("value", "lost")


@pytest.fixture(scope="session")
def Replica():
    return StoredReplica
