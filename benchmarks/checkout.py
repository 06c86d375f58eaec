"""The app of the fault run, its ledger, and the model that drives it."""

import asyncio
import json
import os
import random
from typing import NamedTuple

from toolspan import Agent, App, RunContext

CHARGED, UNKNOWN, FAILED = "charged", "unknown", "failed"
UNSAVED = "unsaved"  # Charged, with a warning that the tool's write may be missing.
LIST_ORDERS = "What have I paid for?"


class Charge(NamedTuple):
    """A line of the ledger, which stands for the payment provider."""

    order: str
    key: str
    pid: int


def read_ledger(path):
    whole_lines = path.read_text().split("\n")[:-1]
    return [Charge(*json.loads(line)) for line in whole_lines]


async def charge(ctx: RunContext, order: str) -> str:
    """Charge the card for an order."""
    # It has no guard of its own, so only toolspan stands between a retry and a second charge.
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(json.dumps(Charge(order, ctx.idempotency_key, os.getpid())) + "\n")
    # The slow ones are still running when a store comes back from a short outage.
    await asyncio.sleep(random.Random(order).choices([0.02, 0.2, 1.5], [10, 9, 1])[0])
    ctx.userdata.setdefault("paid", []).append(order)
    return f"Charged {order}."


async def list_orders(ctx: RunContext) -> list[str]:
    """List the orders that are paid."""
    return ctx.userdata.get("paid", [])


app = App(Agent("Take payments.", name="checkout", tools=[charge, list_orders]))


def outcomes(messages):
    """What a history shows of each order that may have been charged."""
    orders, shown = {}, {}
    for message in messages:
        for each in message.get("tool_calls") or ():
            orders[each["id"]] = json.loads(each["function"]["arguments"]).get("order")
        if message["role"] == "tool":
            order, result = orders[message["tool_call_id"]], message["content"]
            if f"Charged {order}." in result:
                shown[order] = UNSAVED if "could not be saved" in result else CHARGED
            elif "unknown" in result or "may have taken effect" in result:
                shown.setdefault(order, UNKNOWN)
    return shown


def next_step(messages):
    """The model, which knows only the history. It gives text, or calls as (name, arguments).

    The caller names some orders. It charges each one, unless the history shows that charge as done
    or of unknown outcome, and then it reports on them all in JSON.
    """
    said = next(each["content"] for each in reversed(messages) if each["role"] == "user")
    has_called = messages[-1]["role"] == "tool"
    if said == LIST_ORDERS:
        return messages[-1]["content"] if has_called else [("list_orders", {})]
    shown = outcomes(messages)
    unpaid = [order for order in said.split() if order not in shown]
    if unpaid and not has_called:
        return [("charge", {"order": order}) for order in unpaid]
    return json.dumps({order: shown.get(order, FAILED) for order in said.split()})
