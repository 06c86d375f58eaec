"""An appointment line: a task identifies the caller, then scheduling or billing takes over."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BaseModel, Field
from records import open_records

from toolspan import (
    Agent,
    App,
    RunContext,
    Task,
    ToolError,
    ToolResult,
    function_tool,
    spoken_confirmation,
)

FRONT_DESK = "+15550199"


@dataclass
class Visit:
    patient: int | None = None
    verified: bool = False
    booked: list[datetime] = field(default_factory=list)
    paid: Decimal = Decimal(0)


class Identity(BaseModel):
    born: date
    patient: int | None = Field(None, description="Only if their phone was not recognised.")


Context = RunContext[Visit]


def look_up_caller(ctx: Context) -> None:
    found = ctx.dependencies.run("SELECT id FROM patients WHERE phone = ?", ctx.session.caller)
    ctx.userdata.patient = found[0] if found else None


def save_summary(ctx: Context) -> None:
    visit = ctx.userdata
    summary = f"patient {visit.patient}: booked {len(visit.booked)}, paid {visit.paid}"
    ctx.dependencies.run("INSERT INTO summaries VALUES (?, ?)", ctx.session.id, summary)


def is_verified(ctx: Context) -> bool:
    return ctx.userdata.verified


@function_tool(enabled=is_verified)
def to_scheduling() -> "Scheduling":
    """Call this when the patient wants an appointment."""
    return Scheduling()


@function_tool(enabled=is_verified)
def to_billing() -> "Billing":
    """Call this when the patient asks about a bill, or wants to pay."""
    return Billing()


@function_tool
async def to_a_person(ctx: Context) -> str:
    """Call this when the caller asks for a person, or when you cannot help."""
    if not ctx.session.can("transfer"):
        raise ToolError(f"This line cannot transfer. Give them the front desk: {FRONT_DESK}.")
    await ctx.session.transfer(FRONT_DESK)
    return "Transferring."


@function_tool
def hang_up(ctx: Context) -> str:
    """Call this when the caller needs nothing more."""
    ctx.session.end()
    return "Say goodbye."


class Identify(Task[Identity]):
    def __init__(self, then: Callable[..., Any]) -> None:
        super().__init__(self.prompt, then=then, tools=[to_a_person])

    def prompt(self, ctx: Context) -> str:
        wanted = "date of birth" if ctx.userdata.patient else "patient number and date of birth"
        return f"Ask for the caller's {wanted}."


class Reception(Agent):
    def __init__(self) -> None:
        tools = [to_scheduling, to_billing, to_a_person, hang_up]
        super().__init__("Find out who is calling, and then route the call.", tools=tools)

    async def on_enter(self) -> None:
        self.session.say("Hello, this is the clinic.")

    @function_tool(enabled=lambda ctx: not is_verified(ctx))
    def identify(self) -> Identify:
        """Call this before anything that concerns a patient."""
        return Identify(then=self.verify)

    def verify(self, ctx: Context, answer: Identity | None) -> ToolResult | str:
        """The answer is only what the caller claims, so it is checked here."""
        if answer is None:
            return "The caller did not say who they are. Offer them a person."
        patient = answer.patient or ctx.userdata.patient
        query = "SELECT id FROM patients WHERE id = ? AND born = ?"
        if not ctx.dependencies.run(query, patient, answer.born.isoformat()):
            return ToolResult("That does not match. Ask again.", handoff=Identify(then=self.verify))
        ctx.userdata.patient, ctx.userdata.verified = patient, True
        return "Verified."


class Scheduling(Agent):
    def __init__(self) -> None:
        super().__init__("Book an appointment.", tools=[to_billing, to_a_person, hang_up])

    @function_tool(filler="Let me check the diary.")
    async def free_times(self, ctx: Context, day: date) -> list[str]:
        """List the free appointments on one day."""
        query = "SELECT substr(starts, 12) FROM slots WHERE date(starts) = ? AND patient IS NULL"
        return await asyncio.to_thread(ctx.dependencies.run, query, day.isoformat())

    @function_tool
    def book(self, ctx: Context, day: date, at: time) -> str:
        """Book one appointment, once the patient has chosen it."""
        starts = datetime.combine(day, at)
        claim = "UPDATE slots SET patient = ? WHERE starts = ? AND patient IS NULL RETURNING 1"
        if not ctx.dependencies.run(claim, ctx.userdata.patient, f"{starts:%Y-%m-%d %H:%M}"):
            raise ToolError(f"{at:%H:%M} is not free. Offer another time.")
        ctx.userdata.booked.append(starts)
        return "Booked."


class Billing(Agent):
    def __init__(self) -> None:
        super().__init__("Settle the bill.", tools=[to_scheduling, to_a_person, hang_up])

    @function_tool
    def balance(self, ctx: Context) -> Decimal:
        """What the patient owes, in dollars."""
        query = "SELECT owes_cents FROM patients WHERE id = ?"
        return Decimal(ctx.dependencies.run(query, ctx.userdata.patient)[0]) / 100

    @function_tool(requires_confirmation=True)
    def pay(self, ctx: Context, dollars: Annotated[Decimal, Field(gt=0, decimal_places=2)]) -> str:
        """Charge the card on file."""
        ctx.disallow_interruptions()
        if dollars > self.balance(ctx):
            raise ToolError("That is more than the patient owes.")
        charge = "INSERT OR IGNORE INTO payments VALUES (?, ?, ?)"
        ctx.dependencies.run(charge, ctx.idempotency_key, ctx.userdata.patient, int(dollars * 100))
        ctx.userdata.paid += dollars
        return "Paid."


app = App(
    Reception,
    instructions="You answer the phone at a clinic. Be brief.",
    userdata=Visit,
    dependencies=open_records,
    on_start=look_up_caller,
    on_end=save_summary,
    resolver=spoken_confirmation(),
)
