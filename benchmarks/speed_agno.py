"""An Agno `arun` turn with an instant model: toolspan's tools against plain functions.

The model calls one tool with three arguments, then answers. An App keeps state and history in a
database, so its rival is given the same kind of database, with history on.
"""

import asyncio
import itertools
import json
import statistics
import tempfile
import time
from dataclasses import dataclass

import harness
from agno.agent import Agent as AgnoAgent
from agno.db.in_memory import InMemoryDb
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from agno.models.response import ModelResponse

from toolspan import Agent, App, export_tools

ARGUMENTS = json.dumps({"city": "Oslo", "days": 3, "metric": True})
CALL = {"id": "c1", "type": "function", "function": {"name": "tool_0", "arguments": ARGUMENTS}}
PROMPT = "Answer questions about the weather."


@dataclass
class Instant(OpenAILike):
    async def ainvoke(self, messages, tools=None, **others):
        assert tools
        if messages[-1].role == "tool":
            return ModelResponse(role="assistant", content=messages[-1].content)
        return ModelResponse(role="assistant", tool_calls=[dict(CALL)])


def functions(count, sync=False):
    """Defined from source, as in a module: Agno's caches treat closures differently."""
    namespace = {"__name__": __name__}
    for n in range(count):
        exec(
            f"{'' if sync else 'async '}def tool_{n}(city: str, days: int, metric: bool = True):\n"
            '    """Look up the forecast.\n\n    Args:\n        city: Where.\n'
            '        days: How far ahead.\n        metric: Whether to use Celsius.\n    """\n'
            '    return f"{city}: {days} days of sun"\n',
            namespace,
        )
    return [namespace[f"tool_{n}"] for n in range(count)]


def native(tools, **options):
    return AgnoAgent(model=Instant(), instructions=PROMPT, tools=tools, telemetry=False, **options)


def turns(agent, earlier=0):
    """Each run is a conversation's first turn, or else one more in a long conversation."""
    numbers = itertools.count()
    return lambda: agent.arun("Weather?", session_id="long" if earlier else f"s{next(numbers)}")


def is_right(run):
    return run.content == "Oslo: 3 days of sun"


async def exported(count, sync=False):
    tools = functions(count, sync)
    contenders = {
        "export_tools": turns(native(export_tools(tools, "agno"))),
        "plain": turns(native(tools)),
    }
    work = f"Agno turn, {count} {'sync' if sync else 'async'} tools"
    times = await harness.race(contenders, is_right)
    harness.report(work, times, "export_tools", "plain")


async def whole_app(count, kind, make_db, earlier=0):
    tools = functions(count)
    ours = App(Agent(PROMPT, tools=tools)).build("agno", model=Instant(), db=make_db())
    history = {"add_history_to_context": True, "num_history_runs": 10**6}
    theirs = native(tools, db=make_db(), **history)
    contenders = {"App": turns(ours, earlier), "plain": turns(theirs, earlier)}
    work = f"Agno turn, {count} tools, {kind}"
    if earlier:  # Timed one run at a time, so that both conversations grow alike.
        for turn in contenders.values():
            for _ in range(earlier):
                assert is_right(await turn())
        samples = [
            {
                name: await harness.timed(turn, 1, time.process_time)
                for name, turn in contenders.items()
            }
            for _ in range(harness.ROUNDS)
        ]
        times = {name: statistics.median(each[name] for each in samples) for name in contenders}
        work += f", after {earlier} turns"
    else:
        times = await harness.race(contenders, is_right)
    harness.report(work, times, "App", "plain")


async def main(folder):
    for count in (1, 100, 1000):
        await exported(count)
    await exported(1, sync=True)
    for count in (1, 100, 1000):
        await whole_app(count, "InMemoryDb", InMemoryDb)
    files = (f"{folder}/{n}.db" for n in itertools.count())
    for count in (1, 100):
        await whole_app(count, "SQLite", lambda: SqliteDb(next(files)))
    for earlier in (10, 100):
        await whole_app(1, "SQLite", lambda: SqliteDb(next(files)), earlier)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(folder))
