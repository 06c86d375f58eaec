"""A LiveKit turn: one tool call and two requests to an instant model, schemas serialised."""

import asyncio
import json

import harness
from livekit import agents
from livekit.agents import llm
from livekit.agents.testing import fake_job_context

import toolspan

ARGUMENTS = '{"city": "Oslo", "days": 3, "metric": true}'
RESULT = "Oslo 3 True"
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "The city."},
        "days": {"type": "integer", "description": "How many days ahead."},
        "metric": {"type": "boolean", "description": "Whether to use Celsius."},
    },
    "required": ["city", "days", "metric"],
}


class Reply(llm.LLMStream):
    async def _run(self):
        json.dumps(llm.ToolContext(self.tools).parse_function_tools("openai"))
        last = self.chat_ctx.items[-1]
        if last.type == "function_call_output":
            delta = llm.ChoiceDelta(content=last.output)
        else:
            call = llm.FunctionToolCall(name="tool_0", arguments=ARGUMENTS, call_id=last.id)
            delta = llm.ChoiceDelta(tool_calls=[call])
        self._event_ch.send_nowait(llm.ChatChunk(id="reply", delta=delta))


class InstantModel(llm.LLM):
    """Calls the first tool, then says its result."""

    def chat(self, *, chat_ctx, tools, conn_options, **options):
        return Reply(self, chat_ctx=chat_ctx, tools=tools, conn_options=conn_options)


async def forecast(city: str, days: int, metric: bool) -> str:
    """Forecast the weather.

    Args:
        city: The city.
        days: How many days ahead.
        metric: Whether to use Celsius.
    """
    return f"{city} {days} {metric}"


async def raw_forecast(raw_arguments: dict) -> str:
    return await forecast(**raw_arguments)


def raw_tool(name):
    schema = {"name": name, "description": "Forecast the weather.", "parameters": SCHEMA}
    return agents.function_tool(raw_forecast, raw_schema=schema)


async def hand_built(tools):
    session = agents.AgentSession(
        llm=InstantModel(), vad=None, turn_handling={"turn_detection": "manual"}
    )
    await session.start(agents.Agent(instructions="Help.", tools=tools), record=False)
    return session


async def whole_app(tools):
    app = toolspan.App(toolspan.Agent("Help.", tools=tools))
    with fake_job_context() as job:
        await app.build("livekit", llm=InstantModel()).jobs.run(job)
    return job.primary_session


def one_turn(session):
    async def turn():
        result = await session.run(user_input="The weather?")
        # Every turn starts from an empty history, however many its contender has had.
        session.history.items.clear()
        await session.current_agent.update_chat_ctx(llm.ChatContext())
        return result.events[-1].item.text_content

    return turn


async def main():
    for count in (1, 20, 100):
        names = [f"tool_{number}" for number in range(count)]
        ours = [toolspan.function_tool(forecast, name=name) for name in names]
        sessions = {
            "@function_tool": await hand_built(
                [agents.function_tool(forecast, name=name) for name in names]
            ),
            "raw schemas": await hand_built([raw_tool(name) for name in names]),
            "export_tools": await hand_built(toolspan.export_tools(ours, "livekit")),
            "App": await whole_app(ours),
        }
        turns = {name: one_turn(session) for name, session in sessions.items()}
        times = await harness.race(turns, lambda answer: answer == RESULT, rounds=31)
        work = f"LiveKit turn, {count} tool{'s' * (count > 1)}"
        for way in ("export_tools", "App"):
            harness.report(work, times, way, "@function_tool")
            harness.report(work, times, way, "raw schemas")
        for session in sessions.values():
            await session.aclose()


if __name__ == "__main__":
    asyncio.run(main())
