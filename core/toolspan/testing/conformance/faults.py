"""Rules for tools and hooks that raise, cancel or hang."""

import asyncio
from typing import Any

import pytest

from toolspan import Agent, App, RunContext, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import call


class Abort(BaseException):
    """Libraries define such exceptions so that `except Exception` lets them pass."""


async def fail(how: str) -> None:
    if how == "cancel itself":
        asyncio.current_task().cancel()  # type: ignore[union-attr]
        await asyncio.sleep(1)
    raise _ERRORS[how]


_ERRORS = {
    each.__name__: each
    for each in (asyncio.CancelledError, SystemExit, KeyboardInterrupt, GeneratorExit, Abort)
}
WAYS = [*_ERRORS, "cancel itself"]


def fail_in_a_thread(how: str) -> None:
    raise _ERRORS.get(how, StopIteration)


def ping() -> str:
    return "Pong."


class FaultRules(Rules):
    async def test_a_tool_may_raise_anything(self, rig: Rig) -> None:
        """Whatever a tool raises, the model gets a result, the call goes on and `on_end` runs."""
        ended: list[Any] = []
        timed = function_tool(fail, name="timed", timeout=5)
        app = app_with(fail, fail_in_a_thread, timed, ping, on_end=ended.append)
        batches = [
            [call(name, how=how) for how in WAYS] for name in ("fail", "fail_in_a_thread", "timed")
        ]
        async with rig.chat(app, *batches, call("ping"), "Done.") as chat:
            turn = await chat.send("Go.")
        assert (turn.text, turn.calls[-1].text, len(ended)) == ("Done.", "Pong.", 1)
        assert len(list(filter(None, rig.model.last.results))) == 3 * len(WAYS) + 1

    @needs("handoff")
    @pytest.mark.parametrize("how", WAYS)
    async def test_a_hook_may_raise_anything(self, rig: Rig, how: str) -> None:
        """Whatever a hook raises, the conversation goes on, and `on_end` still runs."""
        ran: list[str] = []

        async def hook(name: str) -> None:
            ran.append(name)
            await fail(how)

        class Hooked(Agent):
            async def on_enter(self) -> None:
                await hook("enter")

            async def on_exit(self) -> None:
                await hook("exit")

        class Back(Hooked):
            tools = [ping]  # noqa: RUF012

        class Front(Hooked):
            @function_tool
            def onward(self) -> Back:
                return Back()

        app = App(Front, on_start=lambda _: hook("start"), on_end=lambda _: hook("end"))
        async with rig.chat(app, call("onward"), "Hello.", call("ping"), "Done.") as chat:
            await chat.send("Onward.")
            assert (await chat.send("Ping.")).calls[0].text == "Pong."
        assert ran == ["start", "enter", "exit", "enter", "exit", "end"]

    async def test_middleware_and_enabled_may_raise_anything(self, rig: Rig) -> None:
        """Nor does it matter what `enabled=` or middleware raises."""

        async def middleware(ctx: RunContext, call: Any, next: Any) -> None:
            await next(ctx, call)
            raise SystemExit

        never = function_tool(ping, name="never", enabled=lambda _: fail_in_a_thread("Abort"))
        app = app_with(ping, never, middleware=[middleware])
        async with rig.chat(app, call("ping"), "Done.") as chat:
            assert (await chat.send("Go.")).text == "Done."
        assert "did run" in rig.model.last.results[0]

    @needs("interruption")
    async def test_a_hung_tool_does_not_keep_a_finished_call(self, rig: Rig) -> None:
        """After a hang-up, `on_end` waits for a running tool only for `end_timeout`."""
        started, release, ended = asyncio.Event(), asyncio.Event(), list[Any]()

        async def hang() -> None:
            started.set()
            await release.wait()

        app = app_with(hang, on_end=ended.append, end_timeout=0.1)
        try:
            async with rig.chat(app, call("hang")) as chat:
                await chat.interrupt()  # Where this is absent, it fails at once.
                turn = asyncio.create_task(chat.send("Go."))
                await started.wait()
                await chat.interrupt()
                await turn
            assert len(ended) == 1
        finally:
            release.set()
