"""Random apps hold random conversations, and stored state must behave as held state does.

Set EXAMPLES to run more of them.
"""

import asyncio
import os
import threading
from collections import OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from toolspan import Agent, App, RunContext, ToolError, Toolset, function_tool
from toolspan.adapter import Caller, FunctionCall, Host
from toolspan.backends import Capabilities
from toolspan.testing import ScriptedModel, call

EXAMPLES = int(os.environ.get("EXAMPLES", "150"))


class Plain:
    def __init__(self, first=None):
        self.a, self.note = first, "text"


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, first=None):
        self.a = first


class Guarded:
    def __init__(self, first=None):
        self.a, self.note, self.lock = first, "text", threading.Lock()


class Bodied(Plain):
    b = [[]]


@dataclass(eq=False)
class Record:
    a: Any = None
    b: list = field(default_factory=list)

    def __post_init__(self):
        self.b.append("fee")


class Form(BaseModel):
    a: Any = None
    b: list = []

    def model_post_init(self, context):
        self.b.append("fee")


class Rows(list): ...


class Pair(NamedTuple):
    a: Any
    b: Any = 0


MAKERS = {
    "list": lambda first=None: [first],
    "long": lambda first=None: [*([n] for n in range(33)), first],
    "dict": lambda first=None: {"a": first},
    "keyed": lambda first=None: {1: first, "$": []},
    "ordered": lambda first=None: OrderedDict(a=first),
    "default": lambda first=None: defaultdict(list, a=first),
    "deque": lambda first=None: deque([first], 3),
    "tuple": lambda first=None: (first, []),
    "namespace": lambda first=None: SimpleNamespace(a=first),
    "rows": lambda first=None: Rows([first]),
    "form": lambda first=None: Form(a=first),
    "pair": lambda first=None: Pair(first),
    "plain": Plain,
    "slotted": Slotted,
    "record": Record,
    "guarded": Guarded,
    "bodied": Bodied,
}
LONG_LISTS = {  # Only tools make these, since they slow down the building of an app.
    "records": lambda first: [*(Record(n) for n in range(32)), Record(first)],
    "forms": lambda first: [Form(a=first), *(Form() for _ in range(32))],
}
LEAVES = [None, 0, True, 1.5, "text", "other", Decimal("1.10"), date(2030, 1, 2), frozenset("a")]


def build(shape):
    """A shape is a leaf's number, and then the names of what to wrap it in."""
    value = LEAVES[shape[0]]
    for name in shape[1:]:
        value = (MAKERS | LONG_LISTS)[name](value)
    return value


def entries(value):
    """What an object holds. It shares no code with the library."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, list | tuple | deque):
        return list(enumerate(value))
    if isinstance(
        value, Agent | Toolset | Plain | Slotted | Guarded | Record | Form | SimpleNamespace
    ):
        return [
            (name, getattr(value, name)) for name in ("a", "b", "c", "note") if hasattr(value, name)
        ]
    return None


def picture(value, numbers):
    """All that can be reached, with a number for each object that is reached again."""
    if (held := entries(value)) is None:
        return repr(value)
    if not isinstance(value, tuple):
        if id(value) in numbers:
            return f"#{numbers[id(value)]}"
        numbers[id(value)] = len(numbers)
    inside = ", ".join(f"{key!r}: {picture(each, numbers)}" for key, each in held)
    return f"{type(value).__name__}({inside})"


def roots(ctx):
    return [ctx.userdata, ctx.agent, *(e for e in ctx.agent.tools if isinstance(e, Toolset))]


def find(ctx, path):
    value = roots(ctx)
    for step in path:
        inner = [each for _, each in entries(value) if entries(each) is not None]
        value = inner[step % len(inner)] if inner else value
    return value


def put(target, value, slot):
    if isinstance(target, dict):
        target["abc"[slot]] = value
    elif isinstance(target, list | deque):
        target.append(value)
    elif not isinstance(target, tuple):
        setattr(target, "ab"[slot % 2], value)


def write(ctx: RunContext, at: list[int], shape: list, slot: int, then_fail: int) -> str:
    put(find(ctx, at), build(shape), slot)
    if then_fail:
        raise ToolError("Refused.")
    return "Written."


def link(ctx: RunContext, at: list[int], to: list[int], slot: int) -> str:
    put(find(ctx, at), find(ctx, to), slot)
    return "Linked."


def remove(ctx: RunContext, at: list[int]) -> str:
    target = find(ctx, at)
    if isinstance(target, list | dict | deque):
        target.clear()
    elif isinstance(target, Plain | Slotted | Guarded | Toolset) and "a" in dict(entries(target)):
        del target.a
    return "Removed."


def go(ctx: RunContext, number: int) -> Agent:
    names = list(ctx.session.agents)
    return ctx.session.agents[names[number % len(names)]]


def make(ctx: RunContext, number: int, to: list[int]) -> Agent:
    cls = ctx.dependencies["classes"][number % len(ctx.dependencies["classes"])]
    return cls(find(ctx, to))


def resume(ctx: RunContext, to: list[int]) -> Any:
    return found if isinstance(found := find(ctx, to), Agent) else "No agent."


def retool(ctx: RunContext, number: int) -> str:
    tools = ctx.agent.tools
    others = [each for each in tools if not isinstance(each, Toolset)]
    ctx.agent.update_tools([others, [*others, Counter(build([0, "plain"]))], tools][number % 3])
    return "Replaced."


COMMON = [write, link, remove, go, make, resume, retool]


def prompt(ctx):
    return picture(roots(ctx), {})


class Counter(Toolset):
    b = [Record()]

    def __init__(self, first=None):
        super().__init__()
        self.a, self.c = first, 0

    @function_tool
    def tick(self) -> int:
        self.c += 1
        return self.c

    @function_tool
    def odd(self) -> str:
        return "Odd."

    @property
    def tools(self):
        return [self.tick, self.odd] if self.c % 2 else [self.tick]


class LockedCounter(Counter):
    def __init__(self, first=None):
        super().__init__(first)
        self.lock = threading.Lock()


class Desk(Agent):
    @cached_property
    def client(self):
        return threading.Lock()

    @function_tool
    def connect(self) -> bool:
        return self.client.locked()


def agent_class(name, template, in_class, in_constructor, toolset, extra):
    def construct(self, given=None):
        tools = [*COMMON, *{"template": [template], "own": [Counter(given)]}.get(toolset, [])]
        self.a, self.c = build(in_constructor), given
        if extra == "lock":
            self.lock = threading.Lock()
        if extra == "closure":
            count, seen = 0, self.a

            def bump() -> str:
                nonlocal count
                count += 1
                put(given, count, 2) if entries(given) is not None else None
                return picture([count, given, seen, self], {})

            tools.append(bump)
        if isinstance(given, list):
            given.append("constructed")
        Agent.__init__(self, prompt, tools=tools)

    return type(name, (Desk,), {"__init__": construct, "b": build(in_class)})


def make_app(userdata, template_shape, template_class, agents, plain_first):
    template = template_class(build(template_shape))
    classes = [agent_class(f"Desk{n}", template, *each) for n, each in enumerate(agents)]
    plain = Agent(prompt, name="plain", tools=[*COMMON, template])
    first, *others = [plain, *classes] if plain_first else [*classes, plain]
    options = {"userdata": partial(build, userdata), "dependencies": {"classes": tuple(classes)}}
    return App(first, agents=others, **options)


def shapes(makers, least=0):
    wrappers = st.lists(st.sampled_from(sorted(makers)), min_size=least, max_size=3)
    return st.builds(lambda leaf, names: [leaf, *names], st.integers(0, len(LEAVES) - 1), wrappers)


UNLOCKED = MAKERS.keys() - {"guarded", "bodied"}  # Only a constructor can make those its own.
# An ordinary object that a template is given is shared on purpose, as a service is.
COPIED = UNLOCKED - {"plain", "slotted"}
agents = st.tuples(
    shapes(MAKERS),
    shapes(MAKERS),
    st.sampled_from(["template", "own", None]),
    st.sampled_from(["lock", "closure", None]),
)
apps = st.tuples(
    shapes(MAKERS, least=1),
    shapes(COPIED),
    st.sampled_from([Counter, LockedCounter]),
    st.lists(agents, min_size=1, max_size=3),
    st.booleans(),
)
number, path = st.integers(0, 2), st.lists(st.integers(0, 4), min_size=1, max_size=4)
ARGUMENTS = {
    "write": {
        "at": path,
        "shape": shapes({*UNLOCKED, *LONG_LISTS}),
        "slot": number,
        "then_fail": number,
    },
    "link": {"at": path, "to": path, "slot": number},
    "remove": {"at": path},
    "go": {"number": st.integers(0, 3)},
    "make": {"number": number, "to": path},
    "resume": {"to": path},
    "retool": {"number": number},
    **{name: {} for name in ("tick", "odd", "bump", "connect")},
}
steps = st.one_of(*(st.tuples(st.just(k), st.fixed_dictionaries(v)) for k, v in ARGUMENTS.items()))
conversations = st.lists(steps, min_size=4, max_size=16)


class InMemory(Host):
    capabilities = Capabilities(live_state="native")


def everything(conversation):
    view, session = conversation.view(), conversation.session
    state = picture([session.userdata, *session.agents.values()], {})
    return view.agent, view.instructions, [each.definition() for each in view.tools], state


@settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))
@given(apps, conversations)
@example(
    ([0, "bodied"], [0], Counter, [([0], [0], "template", None)], False),
    [("make", {"number": 0, "to": [0]})] * 2,
)
@pytest.mark.timeout(0)
def test_stored_state_behaves_as_held_state(Replica, app, conversation):
    async def compare():
        held = await make_app(*app).prepare("local").plan.open(Caller("c"), InMemory())
        replicas, state = [Replica(make_app(*app)) for _ in range(2)], None
        for index, (name, arguments) in enumerate(conversation):
            replica = replicas[index % 2]
            replica.state = state
            outcome = await held.call(FunctionCall("1", name, arguments))
            await held.commit_handoff()
            await held.begin_turn()
            assert await replica.call(name, **arguments) == outcome.text
            assert (outcome.error_id, replica.errors) == (None, [])
            state = replica.state
            assert everything(await replica.open()) == everything(held)

    asyncio.run(compare())


@pytest.mark.parametrize("backend", ["signalwire", "agno"])
@settings(
    max_examples=EXAMPLES // 15, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(apps, conversations)
@pytest.mark.timeout(0)
def test_the_real_backends_agree(backend, app, conversation):
    pytest.importorskip(f"toolspan_{backend}.adapter")

    async def play(backend):
        seen = []
        with ScriptedModel(otherwise="Done.") as model:
            async with make_app(*app).chat(backend, model=model.model) as chat:
                for name, arguments in conversation:
                    await chat.send("What can you do?")
                    if name in model.last.tools:
                        model.add(call(name, **arguments))
                    results = [each.text for each in (await chat.send("Go on.")).calls]
                    seen.append((results, chat.agent, picture(chat.userdata, {})))
        return seen

    assert asyncio.run(play(backend)) == asyncio.run(play("local"))
