"""What a user's type checker sees."""

import subprocess
import sys

import pytest

SOURCE = """
from dataclasses import dataclass
from typing import assert_type

from toolspan import Agent, App, RunContext, function_tool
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
