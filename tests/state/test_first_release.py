"""Conversations that 0.1.0 began go on. It wrote first_release.json, after each of these steps."""

import json
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pytest
from pydantic import BaseModel, RootModel

from toolspan import Agent, App, RunContext, Toolset, function_tool


class Tab(Toolset):
    def __init__(self, name):
        super().__init__(tools=[function_tool(self.add, name=name)])
        self.rows = [name]

    def add(self):
        self.rows.append(len(self.rows))
        return self.rows


class Bar(Agent):
    def __init__(self):
        self.tabs, self.lock = {"wine": Tab("wine")}, threading.Lock()
        super().__init__(tools=[Tab("beer"), self.tabs["wine"]])

    @function_tool
    def again(self) -> "Bar":
        return Bar()

    @function_tool
    def retool(self):
        self.update_tools([self.tabs["wine"], Tab("beer"), self.again])


class Checkout(Agent):
    def __init__(self, userdata):
        super().__init__("Take the payment.")
        self.first, self.userdata = userdata["cart"][0], userdata

    @function_tool
    def pay(self):
        self.userdata["cart"].clear()
        self.userdata["charges"] += 1
        return [self.first, self.userdata]


class Payer(Agent):
    def __init__(self, userdata):
        def pay():
            userdata["charges"] += 1
            return userdata

        userdata["cart"].append("fee")
        super().__init__(tools=[pay])


def basket(target):
    def begin(ctx: RunContext):
        return target(ctx.userdata)

    first = Agent(tools=[begin])
    return App(first, agents=[target], userdata=lambda: {"cart": ["tea"], "charges": 0})


@dataclass
class Tip:
    paid: bool = field(init=False, repr=False)


class Point(NamedTuple):
    x: int
    tip: Tip


class Form(BaseModel):
    name: str = ""
    _checked: bool
    codes: RootModel[list[int]] = RootModel[list[int]]([1])


@dataclass(slots=True)
class Totals:
    sums: defaultdict = field(default_factory=lambda: defaultdict(Decimal))
    words: Counter = field(default_factory=Counter)
    last: deque[Point] = field(default_factory=lambda: deque(maxlen=1))
    form: Form = field(default_factory=Form)


class Visit:
    def __init__(self):
        self.totals = Totals()


def tally(ctx: RunContext):
    totals = ctx.userdata.totals
    totals.sums[len(totals.sums)] += Decimal("1.10")
    totals.words.update("a")
    totals.last.append(Point(len(totals.sums), Tip()))
    totals.form.name += "a"
    return repr([totals, totals.form.model_fields_set])


TABS = {"late": Tab("wine")}


class Lounge(Agent):
    def __init__(self, hour):
        super().__init__(tools=[TABS[hour]])


def to_lounge() -> Lounge:
    return Lounge("late")


APPS = {
    "chosen": (lambda: App(Agent(tools=[to_lounge])), "to_lounge wine wine wine"),
    "parts": (lambda: App(Bar), "beer wine again wine retool beer wine beer"),
    "templates": (lambda: App(Agent(tools=[Tab("tea"), Tab("jam")])), "tea jam jam tea"),
    "emptied": (lambda: basket(Checkout), "begin pay pay pay"),
    "closure": (lambda: basket(Payer), "begin pay pay pay"),
    "values": (lambda: App(Agent(tools=[tally]), userdata=Visit), "tally tally tally"),
}


@pytest.mark.parametrize("name", APPS)
async def test_a_conversation_goes_on_from_any_step(Replica, name):
    text = Path(__file__).with_name("first_release.json").read_text(encoding="utf-8")
    (make, steps), samples = APPS[name], json.loads(text)[name]
    for done, sample in enumerate(samples, 1):
        state = json.dumps(sample["state"])
        for step, later in zip(steps.split()[done:], samples[done:], strict=True):
            if step == "again":  # There 0.1.0 made a new agent, and now the active one stays.
                break
            replica = Replica(make(), state)
            assert (await replica.call(step), replica.errors) == (later["result"], [])
            state = replica.state
