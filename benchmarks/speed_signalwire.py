"""A SignalWire webhook through `get_app()`: a built app against a plain `AgentBase`.

Both keep a counter and a note in `global_data`, and each request carries the last reply's data,
so every one is a new call. Requests go straight to the ASGI app, with credentials and a token.
"""

import asyncio
import base64
import json
import logging
import random
from urllib.parse import urlsplit

from harness import race, report, show
from signalwire import AgentBase, FunctionResult

from toolspan import Agent, App, RunContext, export_tools, function_tool

AUTH = ("bench", "mark")
HEADERS = [
    (b"host", b"localhost"),
    (b"authorization", b"Basic " + base64.b64encode(":".join(AUTH).encode())),
    (b"content-type", b"application/json"),
]
ARGUMENTS = {"city": "Oslo", "days": 3, "metric": True}
PARAMETERS = {
    "city": {"type": "string"},
    "days": {"type": "integer"},
    "metric": {"type": "boolean"},
}


async def post(app, url, body):
    sent = []

    async def receive():
        if pending:
            return pending.pop()
        return await asyncio.Future()

    async def send(message):
        sent.append(message.get("body", b""))

    pending = [{"type": "http.request", "body": json.dumps(body).encode()}]
    scope = {
        "type": "http",
        "method": "POST",
        "scheme": "http",
        "path": url.path,
        "query_string": url.query.encode(),
        "headers": HEADERS,
    }
    await app(scope, receive, send)
    return json.loads(b"".join(sent))


async def caller(agent, function="forecast_0", arguments=ARGUMENTS, turns=0):
    """A function that makes the next webhook of one call, and gives its response."""
    app = agent.get_app()
    swml = await post(app, urlsplit("/"), {"call": {"call_id": "call"}})
    ai = swml["sections"]["main"][-1]["ai"]
    (url,) = [
        urlsplit(f["web_hook_url"]) for f in ai["SWAIG"]["functions"] if f["function"] == function
    ]
    data = dict(ai.get("global_data", {}))
    body = {
        "function": function,
        "call_id": "call",
        "argument": {"raw": json.dumps(arguments), "parsed": [arguments]},
        "global_data": data,
    }
    if turns:
        lines = [{"role": role, "content": "A short sentence."} for role in ("user", "assistant")]
        body["call_log"] = lines * turns

    async def webhook():
        reply = await post(app, url, body)
        for action in reply.get("action", ()):
            data.update(action.get("set_global_data", {}))
        return reply["response"]

    return webhook


def forecast(ctx: RunContext, city: str, days: int, metric: bool) -> str:
    """Get the forecast."""
    ctx.userdata["calls"] = ctx.userdata.get("calls", 0) + 1
    return f"Sunny in {city}."


async def async_forecast(ctx: RunContext, city: str, days: int, metric: bool) -> str:
    """Get the forecast."""
    return forecast(ctx, city, days, metric)


def plain_forecast(args, body):
    calls = body["global_data"].get("calls", 0) + 1
    return FunctionResult(f"Sunny in {args['city']}.").update_global_data({"calls": calls})


async def async_plain_forecast(args, body):
    return plain_forecast(args, body)


def tools(count, sync=False, **options):
    body = forecast if sync else async_forecast
    return [function_tool(body, name=f"forecast_{n}", **options) for n in range(count)]


def built(given, note="", **options):
    app = App(Agent("Help.", tools=given), userdata=lambda: {"note": note}, **options)
    return app.build("signalwire", basic_auth=AUTH, secret="bench")


def hand_built(definitions, note=""):
    agent = AgentBase("plain", basic_auth=AUTH)
    agent.set_prompt_text("Help.")
    agent.set_global_data({"note": note})
    for each in definitions:
        agent.define_tool(**each)
    return agent


def plain(count, sync=False, note=""):
    handler = plain_forecast if sync else async_plain_forecast
    same = {"description": "Get the forecast.", "parameters": PARAMETERS, "handler": handler}
    return hand_built([{"name": f"forecast_{n}", **same} for n in range(count)], note)


def is_sunny(answer):
    return answer == "Sunny in Oslo."


async def compare(work, ours, theirs, **call):
    contenders = {"toolspan": await caller(ours, **call), "plain": await caller(theirs, **call)}
    report(work, await race(contenders, is_sunny), "toolspan", "plain")


async def handoffs(count):
    def onward(ctx: RunContext):
        return ctx.session.agents[f"desk_{(int(ctx.agent.name[5:]) + 1) % count}"]

    desks = [Agent("Help.", name=f"desk_{n}", tools=[onward, *tools(1)]) for n in range(count)]
    agent = App(desks[0], agents=desks[1:]).build("signalwire", basic_auth=AUTH)
    return await caller(agent, "onward", {})


async def main():
    for count in (1, 100, 1000):
        await compare(f"SignalWire webhook, {count} tools", built(tools(count)), plain(count))
    await compare("The same, a sync tool", built(tools(1, sync=True)), plain(1, sync=True))
    for turns in (10, 1000):
        await compare(f"The same, a log of {turns} turns", built(tools(1)), plain(1), turns=turns)
    words = random.Random(0).choices([f"word{n}" for n in range(1000)], k=12_700)
    note = " ".join(words)[:100_000]
    await compare("The same, 100 KB of userdata", built(tools(1), note), plain(1, note=note))
    exported = hand_built(export_tools(tools(1), "signalwire"))
    await compare("The same, exported to a plain agent", exported, plain(1))

    gated = {f"{n} tools": built(tools(n, enabled=lambda ctx: True)) for n in (10, 100, 1000)}
    contenders = {name: await caller(agent) for name, agent in gated.items()}
    show("SignalWire webhook, each tool with enabled=", await race(contenders, is_sunny))
    contenders = {f"{count} agents": await handoffs(count) for count in (2, 40)}
    show("SignalWire handoff", await race(contenders, lambda text: text.startswith("Transferred")))
    refusal = {"toolspan": await caller(built(tools(1)), arguments={"days": "many"})}
    show("SignalWire refusal", await race(refusal, lambda text: "days" in text))


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # Each plain agent warns that it checks no signatures.
    asyncio.run(main())
