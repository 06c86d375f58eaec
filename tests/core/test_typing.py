"""What a user's type checker sees."""

import subprocess
import sys

import pytest

SOURCE = """
from dataclasses import dataclass
from functools import partial
from typing import Annotated, assert_type

from toolspan import Agent, App, Choices, Idle, Message, RunContext, Task, ToolResult, function_tool
from toolspan.testing import RecordingContext


@dataclass
class Order:
    size: int = 0


@function_tool(filler="Wait.", enabled=lambda ctx: ctx.userdata.size > 0)
def count(ctx: RunContext[Order], extra: int) -> int:
    assert_type(ctx.userdata, Order)
    assert_type(ctx.session.userdata, Order)
    ctx.session.say("Counting.")
    return ctx.userdata.size + extra


class Desk(Agent):
    async def on_enter(self) -> None:
        await self.session.generate_reply(instructions="Greet.")

    @function_tool
    async def greet(self, ctx: RunContext, name: str) -> str:
        return name


async def use(ctx: RunContext[Order]) -> None:
    assert_type(count(ctx, 1), int)
    assert_type(await Desk().greet(ctx, name="a"), str)
    await count.invoke({"extra": 1}, RecordingContext(Order()))
    count(ctx, "1")  # wrong
    await Desk().greet(ctx, nmae="a")  # wrong
    ctx.userdata.szie  # wrong


class GetSize(Task[int]):
    history_limit = 0

    @function_tool(filler=["Wait.", "Hold on."], read_only=True)
    def usual(self, ctx: RunContext[Order]) -> ToolResult:
        self.complete("large")  # wrong
        return self.complete(ctx.userdata.size)


class Shop(Agent):
    @function_tool
    def order(self, item: Annotated[str, Choices(lambda ctx: ctx.userdata.menu)]) -> GetSize:
        GetSize(then="add")  # wrong
        return GetSize(then=partial(self.add, item=item))

    async def add(self, ctx: RunContext[Order], answer: int | None, item: str) -> str:
        ctx.session.send_event("added", {item: answer})
        await ctx.session.say("Added.", interruptible=False)
        await ctx.session.transfer("+15550199", briefing=ctx.session.backend)
        return item


async def sum_up(ctx: RunContext[Order]) -> None:
    assert_type(await ctx.session.summarize(Order, "Be brief."), Order)
    if ctx.session.end_reason == "hungup":  # wrong
        pass


def note(ctx: RunContext[Order], line: Message) -> None:
    assert_type(line.content, str)


App(Shop, on_message=sum_up)  # wrong
App(Agent(tools=lambda ctx: [count]), on_end=sum_up, on_message=note, idle=Idle(after=5))
app = App(Desk, userdata=Order)
"""


@pytest.mark.parametrize(
    "command",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda c: c[0],
)
def test_exactly_the_wrong_lines_are_errors(tmp_path, command):
    pytest.importorskip(command[0])
    (tmp_path / "user.py").write_text(f"# pyright: strict{SOURCE}")
    run = [sys.executable, "-m", *command, "user.py"]
    report = subprocess.run(run, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    flagged = {int(line.split(":")[1]) for line in report.splitlines() if " error: " in line}
    wrong = {n for n, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report
