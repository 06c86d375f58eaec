"""Rules for calls that need a yes, more input, or a result from elsewhere."""

import json
from typing import Annotated, Any

import pytest
from pydantic import Field

from toolspan import (
    RunContext,
    Tool,
    ToolCall,
    UnsupportedError,
    function_tool,
    spoken_confirmation,
)
from toolspan.context.context import new_id
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import call


def payment(paid: list[Any], **options: Any) -> Tool:
    def pay(amount: int, pin: int = 0) -> str:
        paid.append((amount, pin))
        return "Paid."

    return function_tool(pay, **options)


def charging(*totals: int) -> Any:
    """Middleware that sets the amount, to each of these in turn."""
    left = list(totals)

    async def set_total(ctx: RunContext, request: ToolCall, next: Any) -> Any:
        request.arguments["amount"] = left.pop(0)
        return await next(ctx, request)

    return set_total


class ApprovalRules(Rules):
    async def test_resolver_decides(self, rig: Rig) -> None:
        """Only what the resolver approves runs. If it fails, nothing does."""
        paid: list[Any] = []

        async def resolver(ctx: RunContext, request: ToolCall) -> bool:
            return bool(100 // request.arguments["amount"] > 10)

        app = app_with(payment(paid, requires_confirmation=True), resolver=resolver)
        batch = [call("pay", amount=amount) for amount in ("5", 50, 0)]
        async with rig.chat(app, batch, "Done.") as chat:
            turn = await chat.send("Pay.")
        assert paid == [(5, 0)]
        assert sorted(each.is_error for each in turn.calls) == [False, True, True]

    async def test_user_input(self, rig: Rig) -> None:
        """Fields that the user supplies are hidden from the model, which cannot set them."""
        paid: list[Any] = []
        tool = payment(paid, requires_user_input=["pin"])
        app = app_with(tool, resolver=lambda ctx, request: {"pin": "1234", "amount": 999})
        async with rig.chat(app, call("pay", amount=5, pin=1), call("pay", amount=5), "A") as chat:
            await chat.send("Pay.")
        assert paid == [(5, 1234)]
        assert list(rig.model.last.tools["pay"]["parameters"]["properties"]) == ["amount"]
        assert "1234" not in str(rig.model.last.messages)

    async def test_external_execution(self, rig: Rig) -> None:
        """The resolver's answer is the result, and the body does not run."""
        paid: list[Any] = []
        tool = payment(paid, external_execution=True)
        app = app_with(tool, resolver=lambda ctx, request: request.arguments)
        async with rig.chat(app, call("pay", amount=5), "Done.") as chat:
            await chat.send("Pay.")
        assert (paid, rig.model.last.results) == ([], ['{"amount":5,"pin":0}'])

    @needs("turns")
    async def test_spoken_confirmation(self, rig: Rig) -> None:
        """Exactly what was asked about runs, once, and only after the caller has spoken again."""
        paid: list[Any] = []
        app = app_with(payment(paid, requires_confirmation=True), resolver=spoken_confirmation())
        five, six = call("pay", amount=5), call("pay", amount=6)
        async with rig.chat(app, five, five, "Five?", six, "Six?", six, six, "Done.") as chat:
            await chat.send("Pay five.")
            await chat.send("No, six.")
            assert not paid
            await chat.send("Yes.")
        assert paid == [(6, 0)]

    @needs("pause")
    async def test_native_pause(self, rig: Rig) -> None:
        """With no resolver the turn pauses. Approval runs the call once, and a replay nothing."""
        paid: list[Any] = []
        app = app_with(payment(paid, requires_confirmation=True))
        async with rig.chat(app, [call("pay", amount=5), call("pay", amount=6)], "Done.") as chat:
            five, six = (await chat.send("Pay.")).pending
            assert (five.arguments["amount"], five.needs, paid) == (5, "confirmation", [])
            assert (await chat.resume({five.id: True, six.id: False})).text == "Done."
            with pytest.raises(UnsupportedError):
                await chat.resume({five.id: True, six.id: True})
        assert paid == [(5, 0)]

    @needs("turns")
    async def test_a_confirmed_call_is_not_asked_about_again(self, rig: Rig) -> None:
        """A repeat of a call that has just run is told so, and the next turn cannot run it."""
        paid: list[Any] = []
        app = app_with(payment(paid, requires_confirmation=True), resolver=spoken_confirmation())
        five = call("pay", amount=5)
        async with rig.chat(app, five, "Five?", five, five, "Done.", five, "Twice?") as chat:
            for said in ("Pay five.", "Yes.", "Yes, I said."):
                await chat.send(said)
            assert paid == [(5, 0)]
            assert all("already" in each for each in rig.model.last.results[2:])
            rig.model.add(five, "Done.")
            await chat.send("Yes, twice.")
        assert paid == [(5, 0)] * 2

    @needs("turns")
    async def test_consent_covers_what_middleware_set(self, rig: Rig) -> None:
        """If middleware changes the arguments after the question, the caller is asked again."""
        paid: list[Any] = []
        app = app_with(
            payment(paid, requires_confirmation=True),
            middleware=[charging(5, 505, 505)],
            resolver=spoken_confirmation(),
        )
        pay = call("pay", amount=0)
        async with rig.chat(app, pay, "Five?", pay, "505?", pay, "Done.") as chat:
            await chat.send("Pay.")
            await chat.send("Yes, and add the lobster.")
            assert not paid
            await chat.send("Yes.")
        assert paid == [(505, 0)]

    @needs("pause")
    async def test_a_pause_covers_what_middleware_set(self, rig: Rig) -> None:
        """A pause shows the arguments after middleware, and its approval runs no others."""
        paid: list[Any] = []
        tool = payment(paid, requires_confirmation=True)
        app = app_with(tool, middleware=[charging(5, 505, 505, 505)])
        async with rig.chat(app, call("pay", amount=0), call("pay", amount=0), "Done.") as chat:
            (first,) = (await chat.send("Pay.")).pending
            (second,) = (await chat.resume({first.id: True})).pending
            assert (first.arguments["amount"], second.arguments["amount"], paid) == (5, 505, [])
            await chat.resume({second.id: True})
        assert paid == [(505, 0)]

    async def test_a_tool_disabled_during_approval(self, rig: Rig) -> None:
        """A tool that is disabled by the time of its approval does not run."""
        paid: list[Any] = []

        def resolver(ctx: RunContext, request: ToolCall) -> bool:
            ctx.userdata["cancelled"] = True
            return True

        tool = payment(paid, requires_confirmation=True, enabled=lambda ctx: not ctx.userdata)
        async with rig.chat(app_with(tool, resolver=resolver), call("pay", amount=5), "A") as chat:
            (made,) = (await chat.send("Pay.")).calls
        assert (paid, made.is_error) == ([], True)

    @needs("pause")
    async def test_an_approved_call_runs_with_what_was_shown(self, rig: Rig) -> None:
        """An approved call runs with exactly the arguments shown, generated defaults included."""

        @function_tool(requires_confirmation=True)
        def refund(reference: Annotated[str, Field(default_factory=new_id)], key: str = "") -> Any:
            return [reference, key]

        async def add_key(ctx: RunContext, call: ToolCall, next: Any) -> Any:
            call.arguments["key"] = ctx.idempotency_key
            return await next(ctx, call)

        app = app_with(refund, middleware=[add_key])
        async with rig.chat(app, call("refund"), "Done.") as chat:
            (asked,) = (await chat.send("Refund it.")).pending
            (ran,) = (await chat.resume({asked.id: True})).calls
        assert json.loads(ran.text) == [asked.arguments["reference"], asked.arguments["key"]]
