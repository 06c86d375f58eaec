"""How a turn's cost grows with the size of the app, in core and through each backend's chat."""

import asyncio
import sys
import time

from harness import race, show

from toolspan import Agent, App, RunContext, function_tool
from toolspan.adapter import Caller, FunctionCall, Host
from toolspan.backends import Backend, Capabilities
from toolspan.testing import ScriptedModel, call

LOCAL = "toolspan_local.adapter:LocalAdapter"
LIVE = Backend("live", LOCAL, Capabilities(handoff="native", live_state="native"))
STORED = Backend("stored", LOCAL, Capabilities(handoff="native"))


async def count(ctx: RunContext, step: int) -> str:
    """Count."""
    ctx.userdata["count"] += step
    return "ok"


def count_in_a_thread(ctx: RunContext, step: int) -> str:
    """Count."""
    ctx.userdata["count"] += step
    return "ok"


async def hand_on(ctx: RunContext, step: int) -> Agent:
    """Go to the next agent."""
    ctx.userdata["count"] += step
    return ctx.session.agents[f"a{ctx.userdata['count'] % len(ctx.session.agents)}"]


async def passing(ctx, request, next):
    return await next(ctx, request)


def app_of(tools=1, agents=1, rows=2, body=count, enabled=None, **options):
    """Each row of userdata is about 50 bytes."""
    listed = [function_tool(body, name=f"t{n}", enabled=enabled) for n in range(tools)]
    first, *others = (Agent("Count.", name=f"a{n}", tools=listed) for n in range(agents))

    def userdata():
        return {
            "count": 0,
            "rows": [{"id": n, "name": "a name of some kind", "on": True} for n in range(rows)],
        }

    return App(first, agents=others, userdata=userdata, **options)


SIZES = {
    "tools": {f"{n:,}:": {"tools": n} for n in (1, 100, 1000)},
    "`enabled=` tools": {
        f"{n:,}:": {"tools": n, "enabled": lambda ctx: True} for n in (1, 100, 1000)
    },
    "a handoff among agents": {f"{n}:": {"agents": n, "body": hand_on} for n in (2, 40)},
    "userdata": {"100 B:": {"rows": 2}, "100 KB:": {"rows": 2000}},
    "kind of call": {
        "async:": {},
        "sync:": {"body": count_in_a_thread},
        "middleware:": {"middleware": [passing]},
    },
}


async def core_step(backend, options):
    """What an adapter asks of core for one call, with opening and storing where state travels."""
    plan = app_of(**options).prepare(backend).plan
    conversation = await plan.open(
        Caller("c"), host := type("Line", (Host,), {"capabilities": backend.capabilities})()
    )
    state = None

    async def step():
        nonlocal conversation, state
        if backend is STORED:
            conversation = await plan.open(Caller("c"), host, state)
        await conversation.begin_turn()
        outcome = await conversation.call(FunctionCall("1", "t0", '{"step": 1}'))
        await conversation.settle()
        if backend is STORED:
            state = conversation.dump()
        return conversation.view() and outcome

    return step


def reply(request):
    return "Done." if request.messages[-1]["role"] == "tool" else call("t0", step=1)


async def chat_turn(backend, options, earlier_turns=1, turns=9):
    """The median CPU time of a turn on the event loop's thread, so without the model server's."""
    with ScriptedModel(otherwise=reply) as model:
        async with app_of(**options).chat(backend, model=model.model) as chat:
            times = []
            for _ in range(earlier_turns + turns):
                began = time.thread_time()
                turn = await chat.send("Count.")
                times.append(time.thread_time() - began)
                assert turn.text == "Done." and not turn.calls[0].is_error
                model.requests.clear()
    return sorted(times[-turns:])[turns // 2]


async def main(names):
    for backend in (LIVE, STORED) if not names else ():
        for work, sizes in SIZES.items():
            steps = {size: await core_step(backend, options) for size, options in sizes.items()}
            times = await race(steps, lambda outcome: not outcome.is_error, rounds=7)
            show(f"Core, {backend.name} state, {work}", times)
    for name in names or ("local", "livekit", "signalwire", "agno", "smallest"):
        for work, sizes in list(SIZES.items())[:4]:
            show(
                f"`chat` on {name}, {work}", {s: await chat_turn(name, o) for s, o in sizes.items()}
            )
        show(
            f"`chat` on {name}, earlier turns",
            {f"{n}:": await chat_turn(name, {}, n) for n in (10, 100, 1000)},
        )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
