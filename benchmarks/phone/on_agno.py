"""The desk on Agno, from the start of a run to its first streamed text."""

import contextlib
import uuid

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.openai import OpenAIChat
from agno.run.agent import RunContentEvent
from agno.tools import tool

from phone import desk


@contextlib.asynccontextmanager
async def call(agent, heard):
    session_id = uuid.uuid4().hex

    async def say(line):
        async for event in agent.arun(line, session_id=session_id, stream=True):
            if isinstance(event, RunContentEvent) and event.content:
                heard.add(event.content)

    yield say


def plain(model, heard):
    llm = OpenAIChat(id=model.name, base_url=model.url, api_key=model.key)
    options = {"model": llm, "telemetry": False}
    billing = Agent(instructions=desk.BILLING, tools=[desk.find_order], **options)

    @tool(show_result=True)
    async def track_parcel(order: str, postcode: str, surname: str):
        """Ask the carrier where a parcel is."""
        yield desk.FILLER
        yield await desk.track_parcel(order, postcode, surname)

    @tool(show_result=True, stop_after_tool_call=True)
    async def to_billing():
        """Pass the caller to billing."""
        async for event in billing.arun(desk.GREETING, stream=True):
            yield event

    tools = [*desk.SHARED_TOOLS, track_parcel, to_billing]
    history = {"db": InMemoryDb(), "add_history_to_context": True}
    return call(Agent(instructions=desk.FRONT, tools=tools, **history, **options), heard)


def toolspan(model, heard):
    return call(desk.app.build("agno", model=model, db=InMemoryDb()), heard)
