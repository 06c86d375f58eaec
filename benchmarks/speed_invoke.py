"""One tool call against the best alternatives, and the cost of starting a process."""

import asyncio
import json
import resource
import subprocess
import sys

import agents
import pydantic_ai
from agents.tool_context import ToolContext
from harness import race, report, show
from pydantic import BaseModel, TypeAdapter
from pydantic_ai.models.test import TestModel
from pydantic_ai.usage import RunUsage
from pydantic_core import to_json
from typing_extensions import TypedDict

from toolspan import Tool, function_tool


async def forecast(city: str, days: int, metric: bool) -> str:
    """Give the forecast."""
    return f"{city} {days} {metric}"


class Line(BaseModel):
    code: str
    count: int
    price: float


async def total(lines: list[Line]) -> dict[str, float]:
    """Add up an order."""
    return {"total": sum(line.count * line.price for line in lines)}


def order(size, count=2):
    return json.dumps(
        {"lines": [{"code": f"A{n}", "count": count, "price": 1.5} for n in range(size)]}
    )


def validator_of(function):
    fields = {name: kind for name, kind in function.__annotations__.items() if name != "return"}
    return TypeAdapter(TypedDict("Arguments", fields)).validator.validate_json


def invoking(tool, text):
    return lambda: tool.invoke(text)


def text_of(answer):
    return getattr(answer, "text", answer)


async def scalars():
    text = '{"city": "Oslo", "days": 3, "metric": true}'
    toolset = pydantic_ai.FunctionToolset([forecast])
    run = pydantic_ai.RunContext(deps=None, model=TestModel(), usage=RunUsage())
    found = (await toolset.get_tools(run))["forecast"]

    async def with_pydantic_ai():
        values = found.args_validator.validate_json(text)
        return await toolset.call_tool("forecast", values, run, found)

    agents.set_tracing_disabled(True)
    native = agents.function_tool(forecast)
    context = ToolContext(None, tool_name="forecast", tool_call_id="1", tool_arguments=text)
    validate = validator_of(forecast)

    async def floor():
        return await forecast(**validate(text))

    contenders = {
        "floor": floor,
        "toolspan": invoking(function_tool(forecast), text),
        "pydantic-ai": with_pydantic_ai,
        "openai-agents": lambda: native.on_invoke_tool(context, text),
    }
    times = await race(contenders, lambda answer: text_of(answer) == "Oslo 3 True")
    best = min(("pydantic-ai", "openai-agents"), key=times.get)
    report("`invoke`, three scalars", times, "toolspan", best)
    report("The same", times, "floor", best)


async def nested(size):
    text = order(size)
    validate = validator_of(total)

    async def floor():
        return to_json(await total(**validate(text))).decode()

    contenders = {"toolspan": invoking(function_tool(total), text), "floor": floor}
    times = await race(contenders, lambda answer: text_of(answer) == f'{{"total":{size * 3.0}}}')
    report(f"`invoke`, {size:,} nested models", times, "toolspan", "floor")


async def other_paths():
    tool = function_tool(total)
    described = Tool.from_schema(total_of, tool.parameters)
    for work, each, count, failed in [
        ("a slip in every model", tool, "2", False),
        ("a refusal of every model", tool, [], True),
        ("`from_schema`", described, 2, False),
    ]:
        sizes = {f"{size:,}:": invoking(each, order(size, count)) for size in (1, 20, 2000)}
        show(f"`invoke`, {work}", await race(sizes, lambda a, f=failed: a.is_error == f, rounds=5))


async def total_of(ctx, arguments):
    return len(arguments["lines"])


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def process(*arguments):
    return lambda: subprocess.check_output([sys.executable, *arguments], text=True)


async def new_processes():
    define = "def forecast(city: str, days: int): ...\n"
    ours = "from toolspan import function_tool\nprint(function_tool(forecast).parameters)"
    bare = "from pydantic import TypeAdapter\nprint(TypeAdapter(forecast).json_schema())"
    contenders = {
        "toolspan": process("-c", define + ours),
        "pydantic": process("-c", define + bare),
    }
    times = await race(contenders, lambda out: "integer" in out, clock=children_cpu)
    report("New process: import, one tool, its schema", times, "toolspan", "pydantic")
    commands = {f"`{each}`": process("-m", "toolspan", each) for each in ("--help", "backends")}
    show(
        "CLI",
        await race(
            commands, lambda out: "backends" in out or "local" in out, clock=children_cpu, rounds=5
        ),
    )


async def main():
    await scalars()
    await nested(20)
    await nested(2000)
    await other_paths()
    await new_processes()


if __name__ == "__main__":
    asyncio.run(main())
