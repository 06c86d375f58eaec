"""An ordering line: the counter fills a cart, a task takes the address, and checkout charges."""

import json
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from shop import open_shop

from toolspan import (
    Agent,
    App,
    Choices,
    Idle,
    RunContext,
    Task,
    ToolError,
    function_tool,
    spoken_confirmation,
)

MANAGER = "+15550199"
DELIVERY_ZIP_CODES = ("94110", "94114")


class Address(BaseModel):
    street: str
    zip_code: str = Field(pattern=r"^\d{5}$")


class Summary(BaseModel):
    outcome: Literal["ordered", "complaint", "no_order"]
    note: str


@dataclass
class Order:
    menu: dict[str, int] = field(default_factory=dict)
    cart: dict[str, int] = field(default_factory=dict)
    address: Address | None = None
    is_paid: bool = False

    @property
    def cents(self) -> int:
        return sum(self.menu[dish] * count for dish, count in self.cart.items())


Context = RunContext[Order]
Dish = Annotated[str, Choices(lambda ctx: ctx.userdata.menu)]


async def load_menu(ctx: Context) -> None:
    ctx.userdata.menu = ctx.dependencies.menu()


async def save_summary(ctx: Context) -> None:
    summary = await ctx.session.summarize(Summary, "Keep the note to one sentence.")
    ctx.dependencies.save_call(ctx.session.id, ctx.session.end_reason, summary.model_dump_json())


def has_items(ctx: Context) -> bool:
    return bool(ctx.userdata.cart)


@function_tool
async def to_the_manager(ctx: Context, reason: str) -> str:
    """Call this for a complaint, or when the caller asks for a person.

    Args:
        reason: One sentence that tells the manager what the call is about.
    """
    if not ctx.session.can("transfer"):
        raise ToolError(f"This line cannot transfer. Give them the manager's number: {MANAGER}.")
    await ctx.session.transfer(MANAGER, briefing=reason if ctx.session.can("warm_transfer") else "")
    return "Transferring."


@function_tool
def hang_up(ctx: Context) -> str:
    """Call this when the caller needs nothing more."""
    ctx.session.end()
    return "Say goodbye."


class GetAddress(Task[Address]):
    instructions = "Get the delivery address, and read it back."
    history_limit = 4


class Counter(Agent):
    def __init__(self) -> None:
        super().__init__(self.prompt, tools=[to_the_manager, hang_up])

    def prompt(self, ctx: Context) -> str:
        prices = ", ".join(
            f"{dish} ${cents / 100:.2f}" for dish, cents in ctx.userdata.menu.items()
        )
        return f"Take the order, then ask if it is for delivery or pickup. Today we have {prices}."

    async def on_enter(self) -> None:
        self.session.say("Hello, this is the takeaway. Calls are recorded.", interruptible=False)

    @function_tool
    async def set_quantity(
        self, ctx: Context, dish: Dish, count: Annotated[int, Field(ge=0, le=20)]
    ) -> str:
        """Put that many of a dish in the cart. Zero takes it out."""
        order = ctx.userdata
        order.cart = {name: each for name, each in (order.cart | {dish: count}).items() if each}
        ctx.session.send_event("cart", {"items": order.cart, "cents": order.cents})
        return f"The total is ${order.cents / 100:.2f}."

    @function_tool(background=True, read_only=True, enabled=has_items, timeout=60)
    async def ask_the_kitchen(self, ctx: Context) -> str:
        """Find out how long the dishes in the cart will take."""
        return f"{await ctx.dependencies.minutes_for(list(ctx.userdata.cart))} minutes."

    @function_tool(enabled=has_items)
    def deliver(self) -> GetAddress:
        """Call this when the order is complete, and is for delivery."""
        return GetAddress(then=self.check_address)

    def check_address(self, ctx: Context, answer: Address | None) -> "Checkout | str":
        if answer is None or answer.zip_code not in DELIVERY_ZIP_CODES:
            return "We cannot deliver there. Offer pickup."
        ctx.userdata.address = answer
        return Checkout()

    @function_tool(enabled=has_items)
    def pick_up(self, ctx: Context) -> "Checkout":
        """Call this when the order is complete, and is for pickup."""
        ctx.userdata.address = None
        return Checkout()


class Checkout(Agent):
    def __init__(self) -> None:
        super().__init__(self.prompt, tools=[to_the_manager, hang_up])

    def prompt(self, ctx: Context) -> str:
        return f"Take the payment. The total is ${ctx.userdata.cents / 100:.2f}."

    @function_tool(
        requires_confirmation=True,
        enabled=lambda ctx: not ctx.userdata.is_paid,
        filler=["One moment.", "Just a second."],
    )
    async def pay(self, ctx: Context) -> str:
        """Charge the card on file, and send the order to the kitchen."""
        ctx.disallow_interruptions()
        order = ctx.userdata
        address = order.address.model_dump_json() if order.address else None
        key, items = ctx.idempotency_key, json.dumps(order.cart)
        ctx.dependencies.charge_and_order(key, items, address, order.cents)
        order.is_paid = True
        ctx.session.send_event("paid", {"cents": order.cents})
        return "Paid."


app = App(
    Counter,
    instructions="You answer the phone at a takeaway. Be brief, and say prices in words.",
    userdata=Order,
    dependencies=open_shop,
    on_start=load_menu,
    on_end=save_summary,
    resolver=spoken_confirmation(),
    idle=Idle(after=8, instructions="Ask if the caller is still there.", hang_up_after=15),
    hints=["biryani", "dal", "naan", "kulfi"],
    pronounce={"dal": "daal"},
)
