"""Each of LiveKit's private names that the adapter uses, on a plain session."""

import asyncio

import pytest

from toolspan.testing import call

pytest.importorskip("livekit.agents")

from livekit import agents
from livekit.agents import llm

from toolspan_livekit import private

pytestmark = pytest.mark.parametrize("either", ["plain"], indirect=True)


async def test_a_node_finds_its_speech_and_waits_until_that_is_scheduled(either, eventually):
    states = []

    class Noting(agents.Agent):
        async def on_enter(self):
            states.append("entered")

        async def llm_node(self, *args):
            states.append((speech := private.current_speech()).scheduled)
            await private.until_scheduled(speech)
            states.append(speech.scheduled)

    async with either() as line:
        line.session.update_agent(Noting(instructions=""))
        for count, text in enumerate(["Hello...", "Hello"], 1):
            await eventually(lambda count=count: len(states) == count)
            line.speak(text)
        await eventually(lambda: len(states) == 3)
    assert states == ["entered", False, True]


async def test_a_node_waits_until_earlier_speech_has_played(either, eventually):
    on_air = []

    class Noting(agents.Agent):
        async def on_enter(self):
            first = self.session.say("This comes first.")
            self.session.generate_reply()
            on_air.append(first)

        async def llm_node(self, *args):
            await private.until_authorized(private.current_speech())
            await private.until_authorized(private.current_speech())
            on_air.append(self.session.output.audio.endings[:])

    async with either() as line:
        line.session.update_agent(Noting(instructions=""))
        await eventually(lambda: len(on_air) == 2)
    assert on_air[1] == ["played"]


async def test_an_adopted_task_may_await_an_agent_task(either, scripted_model):
    class Five(agents.AgentTask):
        async def on_enter(self):
            self.complete(5)

    async def count(context: agents.RunContext) -> int:
        async def elsewhere():
            private.adopt_task(context)
            return await Five(instructions="")

        return await asyncio.create_task(elsewhere())

    scripted_model.add(call("count"), "Five.")
    async with either(count) as line:
        await line.session.generate_reply(user_input="Count.")
    assert scripted_model.last.results == ["5"]


async def test_a_run_is_held_open(either, scripted_model):
    async def add_a_word(speech):
        await speech
        await asyncio.sleep(0.01)
        line.session.say("More.")

    scripted_model.add("Hello.")
    async with either() as line:
        created = []
        line.session.on("speech_created", created.append)
        run = line.session.run(user_input="Hi.")
        adding = asyncio.create_task(add_a_word(created[0].speech_handle))
        private.hold_run_open(line.session, adding)
        assert [each.item.text_content for each in (await run).events] == ["Hello.", "More."]


async def test_instructions_replace_livekits_own(either):
    async with either() as line:
        chat = line.session.current_agent.chat_ctx.copy()
    private.set_instructions(chat, "Be brief.")
    (message,) = chat.messages()
    assert message.content == ["Be brief.", llm.CacheBreakpoint()]
    private.set_instructions(chat, "")
    assert chat.messages() == []


async def test_waiting_on_a_closing_session_raises(either):
    async with either() as line:
        line.session.shutdown()
        with pytest.raises(private.ActivityClosedError):
            await line.session.wait_for_idle()
