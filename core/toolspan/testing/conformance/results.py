"""Rules for running a tool and reporting its result."""

import asyncio
import contextvars
import threading
from datetime import date
from decimal import Decimal
from typing import Any

import pytest

from toolspan import Media, ModelError, RunContext, ToolCall, ToolError, ToolResult, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import Step, call

RESULTS = {
    "text": ('Say "é"\n${x} {y}', 'Say "é"\n${x} {y}'),
    "rich": ({"on": date(2030, 1, 2), "fee": Decimal("9.50")}, '{"on":"2030-01-02","fee":"9.50"}'),
    "zero": (0, "0"),
    "empty-list": ([], "[]"),
    "false": (False, "false"),
}

TRACE = contextvars.ContextVar("trace", default="unset")


class ResultRules(Rules):
    @pytest.mark.parametrize("case", RESULTS)
    async def test_result_text(self, rig: Rig, case: str) -> None:
        """Text goes as it is, and everything else as compact JSON."""
        value, text = RESULTS[case]
        result = await rig.once(function_tool(lambda: value, name="get"))
        # A platform that expands templates may need a mark between the two signs.
        assert result.replace("\u2060", "") == text

    async def test_turn_lists_its_calls(self, rig: Rig) -> None:
        """A turn reports its text and its calls, and a `ToolError` reaches the model."""

        def book(hour: int) -> str:
            if hour == 9:
                raise ToolError("Nine is taken.")
            return "Booked."

        steps = call("book", hour=9), call("book", hour=10), "Ten it is."
        async with rig.chat(app_with(book), *steps) as chat:
            turn = await chat.send("Book me in.")
        assert turn.text == "Ten it is."
        assert [each[:4] for each in turn.calls] == [
            ("book", {"hour": 9}, "Nine is taken.", True),
            ("book", {"hour": 10}, "Booked.", False),
        ]
        assert rig.model.last.results == ["Nine is taken.", "Booked."]

    async def test_text_beside_a_call(self, rig: Rig) -> None:
        """What the model says before a call is heard, and stays in the history."""
        app = app_with(function_tool(lambda: "9", name="look"))
        async with rig.chat(app, Step("Let me look.", [call("look")]), "Nine.") as chat:
            assert (await chat.send("When?")).text == "Let me look. Nine."
        assert "Let me look." in rig.model.last.texts("assistant")

    async def test_exception_is_masked(self, rig: Rig, caplog: pytest.LogCaptureFixture) -> None:
        """An unexpected exception is logged with an id. The model sees only that id."""

        async def broken() -> str:
            raise KeyError("password-hunter2")

        result = await rig.once(broken)
        assert "hunter2" not in str(rig.model.last.body)
        (record,) = [each for each in caplog.records if each.name == "toolspan" and each.exc_info]
        assert vars(record)["error_id"] in result

    async def test_unshowable_result(self, rig: Rig) -> None:
        """A tool that ran is not reported as failed when its result cannot be shown."""
        app = app_with(function_tool(lambda: threading.Lock(), name="pay"))
        async with rig.chat(app, call("pay"), "Paid.") as chat:
            assert not (await chat.send("Pay.")).calls[0].is_error
        assert "did run" in rig.model.last.results[0]

    @needs("turns")
    async def test_none_asks_for_no_reply(self, rig: Rig) -> None:
        """A batch of nothing but None gets no reply, and is recorded as empty text."""
        app = app_with(function_tool(lambda: None, name="note"))
        async with rig.chat(app, [call("note"), call("note")], "Hello.") as chat:
            assert (await chat.send("Note this.")).text == ""
            assert len(rig.model.requests) == 1
            assert (await chat.send("Hello?")).text == "Hello."
        assert rig.model.last.results == ["", ""]

    async def test_none_beside_a_result(self, rig: Rig) -> None:
        """One result in a batch is enough for a reply."""
        tools = function_tool(lambda: None, name="note"), function_tool(lambda: 1, name="count")
        async with rig.chat(app_with(*tools), [call("count"), call("note")], "One.") as chat:
            assert (await chat.send("Go.")).text == "One."

    @needs("turns")
    async def test_result_without_reply(self, rig: Rig) -> None:
        """`reply=False` records a value and asks for no reply."""
        app = app_with(function_tool(lambda: ToolResult("Noted.", reply=False), name="note"))
        async with rig.chat(app, call("note"), "Hello.") as chat:
            assert (await chat.send("Note this.")).text == ""
            await chat.send("Hello?")
        assert rig.model.last.results == ["Noted."]

    async def test_sync_tools_run_together_off_the_loop(self, rig: Rig) -> None:
        """Sync tools run in threads, and the calls of a batch run at the same time."""
        both = threading.Barrier(2, timeout=10)

        def meet(who: int) -> str:
            both.wait()
            with pytest.raises(RuntimeError):
                asyncio.get_running_loop()
            return "met"

        batch = [call("meet", who=1), call("meet", who=2)]
        async with rig.chat(app_with(meet), batch, "Done.") as chat:
            await chat.send("Go.")
        assert rig.model.last.results == ["met", "met"]

    async def test_timeout(self, rig: Rig) -> None:
        """A timeout says that the outcome is unknown."""

        @function_tool(timeout=0.05)
        async def pay() -> str:
            await asyncio.sleep(0.5)
            return "Paid."

        assert "unknown" in await rig.once(pay)

    async def test_idempotency_keys_differ(self, rig: Rig) -> None:
        """Two real calls with the same arguments both run, each with its own key."""

        def pay(ctx: RunContext) -> str:
            return ctx.idempotency_key

        async with rig.chat(app_with(pay), call("pay"), call("pay"), "Done.") as chat:
            await chat.send("Pay twice.")
        assert len(set(rig.model.last.results)) == 2

    async def test_middleware(self, rig: Rig) -> None:
        """Middleware sees validated arguments, can change or refuse, and shares its context."""

        async def cap(ctx: RunContext, request: ToolCall, next: Any) -> Any:
            if request.arguments["amount"] < 0:
                raise ToolError("No refunds.")
            TRACE.set("traced")
            request.arguments["amount"] = min(request.arguments["amount"], 50)
            return await next(ctx, request)

        def pay(amount: int) -> str:
            return f"{amount} {TRACE.get()}"

        steps = call("pay", amount="80"), call("pay", amount=-1), "Done."
        async with rig.chat(app_with(pay, middleware=[cap]), *steps) as chat:
            await chat.send("Pay.")
        assert rig.model.last.results == ["50 traced", "No refunds."]

    @needs("media")
    async def test_media(self, rig: Rig) -> None:
        """A tool sees what the caller attached, and the model sees what the tool returns."""
        sent, drawn = Media("image/png", b"sent"), Media("image/png", b"drawn")

        def redraw(ctx: RunContext) -> ToolResult:
            return ToolResult([(each.mime_type, each.data) for each in ctx.media], media=[drawn])

        async with rig.chat(app_with(redraw), call("redraw"), "Done.") as chat:
            await chat.send("Look.", media=[sent])
        assert rig.model.last.results == ['[["image/png","sent"]]']
        assert sent.as_url() in str(rig.model.last.body)
        assert drawn.as_url() in str(rig.model.last.body)

    @pytest.mark.parametrize("status", [429, 500])
    async def test_model_failure(self, rig: Rig, status: int) -> None:
        """A model's failure ends the turn with a clear error. A call made before it is kept."""
        app = app_with(function_tool(lambda: "Paid.", name="pay"))
        rig.model.otherwise = Step(status=status)
        async with rig.chat(app, call("pay")) as chat:
            with pytest.raises(ModelError):
                await chat.send("Pay.")
            rig.model.add("Yes, it went through.")
            assert (await chat.send("Did it work?")).text == "Yes, it went through."
        assert rig.model.last.results == ["Paid."]
