"""The desk's prompts and tools, and the toolspan app that is made of them."""

import asyncio
import functools

from toolspan import Agent, App, function_tool

TOOL_SECONDS = 0.3
FILLER = "One moment, please."
GREETING = "Greet the caller, and say who you are."
RULES = "Speak in short sentences, and never promise a date that no tool gave you. " * 40
FRONT, BILLING = f"You are the shop's front desk. {RULES}", f"You handle billing. {RULES}"


async def find_order(order: str, postcode: str, surname: str) -> str:
    """Find an order."""
    await asyncio.sleep(TOOL_SECONDS)
    return "It was sent today."


async def check_stock(order: str, postcode: str, surname: str) -> str:
    """See whether an order's items are in stock."""
    await asyncio.sleep(TOOL_SECONDS)
    return "All are in stock."


async def track_parcel(order: str, postcode: str, surname: str) -> str:
    """Ask the carrier where a parcel is."""
    await asyncio.sleep(TOOL_SECONDS)
    return "It is in the van."


async def add_note(text: str) -> str:
    """Add a note to the caller's record."""
    return "Noted."


async def send_text(text: str) -> str:
    """Send the caller a text message."""
    return "Sent."


SHARED_TOOLS = [find_order, check_stock, add_note, send_text]


class Billing(Agent):
    instructions = BILLING
    tools = (find_order,)

    def on_enter(self):
        self.session.generate_reply(instructions=GREETING)


class Front(Agent):
    instructions = FRONT
    tools = (
        find_order,
        function_tool(check_stock, read_only=True),
        add_note,
        send_text,
        function_tool(track_parcel, filler=FILLER),
    )

    def on_enter(self):
        self.session.generate_reply(instructions=GREETING)

    @function_tool
    async def to_billing(self) -> Billing:
        """Pass the caller to billing."""
        return Billing()


app = App(Front)


@functools.cache
def built(backend, model):
    """Once for all calls, as a server does."""
    return app.build(backend, model=model)
