"""What each feature adds to a turn's CPU time, through each backend's chat, small and large."""

import asyncio
import statistics
import sys
import time
from typing import Annotated

from harness import show

from toolspan import Agent, App, Choices, RunContext, Task, function_tool
from toolspan.testing import ScriptedModel, call

TURNS = 11


def plain(size):
    async def act(value: str) -> str:
        return "x" * size

    return App(Agent(tools=[act]))


def choices(size):
    values = [f"v{n}" for n in reversed(range(size))]

    async def act(value: Annotated[str, Choices(lambda ctx: values)]) -> str:
        return "ok"

    return App(Agent(tools=[act]))


def chosen_tools(size):
    async def act(value: str) -> str:
        return "ok"

    tools = [function_tool(act, name=f"t{n}" if n else "act") for n in range(size)]
    return App(Agent(tools=lambda ctx: tools))


class Ask(Task[list[int]]):
    pass


def task(size):
    async def act(value: str) -> Ask:
        return Ask()

    return App(Agent(tools=[act]))


def background(size):
    @function_tool(background=True)
    async def act(value: str) -> str:
        await asyncio.sleep(0.001)
        return "x" * size

    return App(Agent(tools=[act]))


def event(size):
    rows = [{"id": n} for n in range(size)]

    async def act(ctx: RunContext, value: str) -> str:
        ctx.session.send_event("rows", {"rows": rows})
        return "ok"

    return App(Agent(tools=[act]))


def history_limit(size):
    async def act(ctx: RunContext, value: str) -> Agent:
        ctx.userdata["second"] = not ctx.userdata.get("second")
        return ctx.session.agents["b" if ctx.userdata["second"] else "a"]

    first, second = (Agent(name=name, tools=[act], history_limit=size) for name in "ab")
    return App(first, agents=[second])


FEATURES = {
    plain: (10, 10_000),
    choices: (10, 10_000),
    chosen_tools: (10, 1000),
    task: (10, 10_000),
    background: (10, 10_000),
    event: (10, 10_000),
    history_limit: (2, 1000),
}


async def turn_time(backend, feature, size):
    """The median on the event loop's thread, so without the model server's."""
    steps = [call("act", value="v0")]
    if feature is task:
        steps.append(call("submit_ask", answer=list(range(size))))
    with ScriptedModel(otherwise="Done.") as model:
        async with feature(size).chat(backend, model=model.model) as chat:
            times = []
            for _ in range(TURNS):
                model.add(*steps)
                began = time.thread_time()
                turn = await chat.send("Go.")
                times.append(time.thread_time() - began)
                assert turn.calls and not any(each.is_error for each in turn.calls), turn
    return statistics.median(times)


async def main(backends):
    for backend in backends:
        for feature, sizes in FEATURES.items():
            times = {f"{size:,}:": await turn_time(backend, feature, size) for size in sizes}
            show(f"`chat` on {backend}, {feature.__name__}", times)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or ("local", "livekit", "signalwire", "agno", "smallest")))
