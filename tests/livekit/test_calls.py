"""What LiveKit would do to a call or a prompt by itself, and must not here."""

import asyncio
import gc
import logging
import weakref

import pytest

from toolspan import Agent, App, Media, ModelError, RunContext, ToolError, function_tool
from toolspan.testing import Step, call

pytest.importorskip("livekit.agents")

from livekit.agents import APIConnectionError, llm


class Reply(llm.LLMStream):
    async def _run(self):
        self._llm.prompts.append(self.chat_ctx.to_provider_format("openai")[0])
        for piece in self._llm.replies.pop(0):
            if isinstance(piece, Exception):
                raise piece
            self._event_ch.send_nowait(llm.ChatChunk(id="reply", delta=piece))
            await asyncio.sleep(0.01)


class Streaming(llm.LLM):
    """Streams what an OpenAI-compatible script cannot."""

    def __init__(self, *replies):
        super().__init__()
        self.replies, self.prompts = list(replies), []

    def chat(self, *, chat_ctx, tools, conn_options, **options):
        return Reply(self, chat_ctx=chat_ctx, tools=tools, conn_options=conn_options)


PAY = llm.ChoiceDelta(tool_calls=[{"name": "pay", "arguments": "{}", "call_id": "call_0"}])


def pay(ctx: RunContext, amount: int = 5) -> int:
    ctx.userdata.setdefault("paid", []).append(amount)
    return len(ctx.userdata["paid"])


app = App(Agent("Help.", tools=[pay]))


async def test_calls_that_share_an_id_all_stay_in_the_history():
    model = Streaming([PAY], [PAY, PAY], [llm.ChoiceDelta(content="Done.")])
    async with app.chat("livekit", model=model) as chat:
        await chat.send("Pay three times.")
    results = [each for each in model.prompts[-1] if each["role"] == "tool"]
    assert len({each["tool_call_id"] for each in results}) == 3
    assert sorted(each["content"] for each in results) == ["1", "2", "3"]


async def test_a_stream_that_breaks_off_runs_nothing():
    async with app.chat("livekit", model=Streaming([PAY, APIConnectionError()])) as chat:
        with pytest.raises(ModelError):
            await chat.send("Pay.")
        assert chat.userdata == {}


async def test_a_stream_that_is_retried_half_way_runs_its_call_once(dial):
    model = Streaming([PAY, APIConnectionError()], [PAY], [llm.ChoiceDelta(content="Done.")])
    async with dial(app, llm=model) as line:
        await line.session.run(user_input="Pay.")
        assert (line.session.userdata, line.voice.spoken) == ({"paid": [5]}, ["Done."])


async def test_a_slow_model_ends_the_turn(scripted_model):
    scripted_model.add(Step("Late.", delay=60))
    async with app.chat("livekit", model=scripted_model.model, model_timeout=0.2) as chat:
        with pytest.raises(ModelError, match="no answer within"):
            await chat.send("Hello?")


@pytest.mark.parametrize("text", ['{"amount": 12', "[12]", "twelve", '"{\\"amount\\": 1"'])
async def test_broken_arguments_are_not_repaired(scripted_model, text):
    scripted_model.add(call("pay", text), "Sorry.")
    async with app.chat("livekit", model=scripted_model.model) as chat:
        assert (await chat.send("Pay.")).calls[0].is_error
        assert chat.userdata == {}
    assert scripted_model.last.messages[2]["tool_calls"][0]["function"]["arguments"] == "{}"


async def test_the_native_side_sees_the_same_userdata_tools_and_errors(scripted_model, caplog):
    sessions = []

    def swap(ctx: RunContext, secret: str) -> str:
        ctx.userdata = {"by": "toolspan"}
        sessions.append(ctx.native.session)
        raise ToolError(f"No {secret}.")

    caplog.set_level(logging.INFO)
    scripted_model.add(call("swap", secret="hunter2"), "Sorry.")
    async with App(Agent(tools=[swap])).chat("livekit", model=scripted_model.model) as chat:
        await chat.send("Go.")
        (session,) = sessions
        assert session.userdata is chat.userdata
        assert [type(each) for each in session.current_agent.tools] == [llm.RawFunctionTool]
    (output,) = [each for each in session.history.items if each.type == "function_call_output"]
    assert (output.output, output.is_error) == ("No hunter2.", True)
    assert not [each for each in caplog.records if "hunter2" in str(vars(each))]


async def test_a_file_reaches_tools_though_the_model_is_only_told_of_it(scripted_model):
    def read(ctx: RunContext) -> bytes:
        return ctx.media[0].data

    scripted_model.add(call("read"), "Read.")
    async with App(Agent(tools=[read])).chat("livekit", model=scripted_model.model) as chat:
        await chat.send("Look.", media=[Media("text/csv", b"a,b", name="rows.csv")])
    assert scripted_model.last.results == ['"a,b"']
    assert "rows.csv" in scripted_model.last.texts("user")[0]


async def test_a_native_reply_after_a_silent_tool_is_spoken(dial, scripted_model):
    scripted_model.add(call("note"), "Are you still there?")
    async with dial(App(Agent(tools=[function_tool(lambda: None, name="note")]))) as line:
        await line.session.run(user_input="Note this.")
        await line.session.generate_reply(instructions="Check on the caller.")
    assert line.voice.spoken == ["Are you still there?"]


async def test_a_finished_conversation_is_freed(scripted_model):
    sessions = weakref.WeakSet()

    def note(ctx: RunContext) -> str:
        sessions.add(ctx.native.session)
        return "Noted."

    noting = App(Agent(tools=[note]))
    for _ in range(5):
        scripted_model.add(call("note"), "Done.")
        async with noting.chat("livekit", model=scripted_model.model) as chat:
            await chat.send("Go.")
    del chat
    await asyncio.sleep(0.05)
    gc.collect()
    assert len(sessions) <= 1
