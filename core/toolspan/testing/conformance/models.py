"""Rules for what real model providers send and refuse.

They hold wherever toolspan's client asks the model. An adapter with its own client skips them.
"""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import pytest

from toolspan import Agent, App, Chat, Model, ModelError, RunContext, Tool, function_tool
from toolspan.testing.conformance.rig import Rig, Rules, app_with, needs
from toolspan.testing.script import Request, ScriptStep, Step, call
from toolspan.testing.server import ScriptedModel

OSLO, ROME = '{"city": "Oslo"}', '{"city": "Rome"}'
SIGNATURE = {"google": {"thought_signature": "signed"}}


def weather(ctx: RunContext, city: str = "home") -> str:
    ctx.userdata.setdefault("asked", []).append(city)
    return f"Sun in {city}."


def piece(arguments: Any, name: str | None = "weather", **fields: Any) -> dict[str, Any]:
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


TWO_CALLS = {
    "no index": [piece(OSLO, id="a"), piece(ROME, id="b")],
    "no index or id": [piece(OSLO), piece(ROME)],
    "one index": [
        piece(OSLO, id="a", index=0),
        piece("", id="b", index=0),
        piece(ROME, None, index=0),
    ],
    "index from one": [piece(OSLO, id="a", index=1), piece(ROME, id="b", index=2)],
    "interleaved": [
        *(piece("", id=id, index=index) for index, id in enumerate("ab")),
        *(piece(text[:5], None, index=index) for index, text in enumerate([OSLO, ROME])),
        *(piece(text[5:], None, index=index) for index, text in enumerate([OSLO, ROME])),
    ],
    "empty ids": [piece(OSLO, id="", index=0), piece(ROME, id="", index=1)],
    "one id": [piece(OSLO, id="a", index=0), piece(ROME, id="a", index=1)],
    "objects": [piece(json.loads(text), id=text, index=0) for text in (OSLO, ROME)],
}


@asynccontextmanager
async def greeted(rig: Rig, app: App, *steps: ScriptStep, **options: Any) -> AsyncIterator[Chat]:
    """A conversation whose first turn has shown that toolspan's client asks the model."""
    async with rig.chat(app, "Hello.", *steps, **options) as chat:
        await chat.send("Hello.")
        if rig.model.last.headers.get("user-agent") != "toolspan":
            pytest.skip("the backend has a model client of its own")
        yield chat


def calls_in(request: Request) -> list[dict[str, Any]]:
    return [each for message in request.messages for each in message.get("tool_calls") or ()]


class ModelRules(Rules):
    async def test_calls_however_they_are_streamed(self, rig: Rig) -> None:
        """However a server splits and numbers its calls, each runs once with its own arguments."""
        async with greeted(rig, app_with(weather)) as chat:
            for turn, (kind, deltas) in enumerate(TWO_CALLS.items(), 1):
                rig.model.add(Step(deltas=deltas), "Done.")
                assert (await chat.send(kind)).text == "Done."
                assert rig.model.last.results == ["Sun in Oslo.", "Sun in Rome."] * turn, kind
            assert len(chat.userdata["asked"]) == 2 * len(TWO_CALLS)

    async def test_any_finish_reason_after_a_whole_call(self, rig: Rig) -> None:
        """A whole call runs, whether the reply then ends with `stop`, `other` or no reason."""
        async with greeted(rig, app_with(weather)) as chat:
            for reason in ("stop", "other", ""):
                rig.model.add(Step(calls=[call("weather", OSLO)], finish_reason=reason), "Done.")
                await chat.send("Go.")
            assert chat.userdata["asked"] == ["Oslo"] * 3

    async def test_only_text_is_said(self, rig: Rig) -> None:
        """Neither a `<think>` block nor a part of another type is said."""
        parts = [{"type": "thinking", "thinking": "A plan."}, {"type": "text", "text": "It is "}]
        pieces = ["<thi", "nk>A plan.</th", "ink>\n\n", parts, "3 < 4."]
        async with greeted(rig, app_with(), Step(deltas=[{"content": e} for e in pieces])) as chat:
            assert (await chat.send("Go.")).text == "It is 3 < 4."

    async def test_an_empty_reply(self, rig: Rig) -> None:
        """After an empty reply the model is asked once more. A second one is a failure."""
        steps = call("weather"), "", "Done.", "", ""
        async with greeted(rig, app_with(weather), *steps) as chat:
            assert (await chat.send("Go.")).text == "Done."
            with pytest.raises(ModelError, match="empty"):
                await chat.send("Again.")

    @needs("end")
    async def test_nothing_to_add_to_a_goodbye(self, rig: Rig) -> None:
        """An empty reply after `end` is no failure, and gets no apology."""

        def hang_up(ctx: RunContext[Any]) -> str:
            ctx.session.end()
            return "Ended."

        steps = Step("Goodbye.", [call("hang_up")]), "", ""
        async with greeted(rig, app_with(hang_up), *steps) as chat:
            assert (await chat.send("Bye.")).text == "Goodbye."

    @needs("handoff", "turns")
    async def test_an_empty_farewell(self, rig: Rig) -> None:
        """If the outgoing agent has nothing to say, the next one still answers."""
        desk = Agent("Desk.", name="desk")
        onward = function_tool(lambda: (desk, "Say bye."), name="onward")
        app = App(Agent(tools=[onward]), agents=[desk])
        async with greeted(rig, app, call("onward"), "", "", "Desk here.") as chat:
            assert ((await chat.send("Go.")).text, chat.agent) == ("Desk here.", "desk")

    async def test_a_passing_failure(self, rig: Rig) -> None:
        """A 429, a 5xx or a dropped connection is retried, and nothing is said or run twice."""
        async with greeted(rig, app_with(weather)) as chat:
            for failure in (Step(status=429), Step(status=503), Step(status=0)):
                rig.model.add(failure, Step("One moment.", [call("weather")]), failure, "Done.")
                assert (await chat.send("Go.")).text == "One moment. Done."
            assert len(chat.userdata["asked"]) == 3

    async def test_retry_after(self, rig: Rig) -> None:
        """`Retry-After` is honoured. If a caller could not sit through it, there is no retry."""
        steps = Step(status=429, retry_after=0.3), "Done.", Step(status=429, retry_after=60)
        async with greeted(rig, app_with(), *steps) as chat:
            began = time.monotonic()
            assert (await chat.send("Go.")).text == "Done."
            assert time.monotonic() - began >= 0.3
            with pytest.raises(ModelError, match="429"):
                await chat.send("Again.")

    async def test_a_providers_own_fields(self, rig: Rig) -> None:
        """A provider's own fields come back to it in later turns, and never go to the fallback."""
        thought = [{"reasoning_content": word} for word in ("Let me ", "look.")]
        signed = Step(deltas=[*thought, piece(OSLO, id="a", index=0, extra_content=SIGNATURE)])
        with ScriptedModel("The other one.") as other:
            rig.model.model.fallback = Model("other", other.url)
            async with greeted(rig, app_with(weather), signed, "Done.", Step(status=401)) as chat:
                await chat.send("Go.")
                assert (await chat.send("Again.")).text == "The other one."
        (message,) = (each for each in rig.model.last.messages if each.get("tool_calls"))
        assert message["reasoning_content"] == "Let me look."
        assert message["tool_calls"][0]["extra_content"] == SIGNATURE
        assert other.last.results == ["Sun in Oslo."]
        assert not any(each in str(other.last.body) for each in ("signed", "look", "scripted-key"))

    async def test_a_providers_demands(self, rig: Rig) -> None:
        """A field that a provider demands, and that another model's call lacks, is supplied."""

        def demanding(request: Request) -> Step:
            if request.body.get("reasoning_effort") != "none":
                return Step("Function tools with reasoning_effort are not supported.", status=400)
            if not all("extra_content" in each for each in calls_in(request)):
                return Step("Function call is missing a thought_signature.", status=400)
            if not all(m.get("reasoning_content") for m in request.messages if m.get("tool_calls")):
                return Step("The reasoning_content must be passed back.", status=400)
            return Step("Done.")

        async with greeted(rig, app_with(weather), call("weather")) as chat:
            rig.model.otherwise = demanding
            assert (await chat.send("Go.")).text == "Done."
            asked = len(rig.model.requests)
            assert (await chat.send("Again.")).text == "Done."
        assert len(rig.model.requests) == asked + 1

    async def test_a_bad_call_spoils_no_later_request(self, rig: Rig) -> None:
        """Broken arguments and illegal names are repaired. A wrong name gets the nearest one."""
        steps = [call("weather", '{"city": "Os'), call("functions.weather", OSLO)], "Sorry.", "Hi."
        async with greeted(rig, app_with(weather), *steps) as chat:
            await chat.send("Go.")
            assert (await chat.send("Again.")).text == "Hi."
            assert not chat.userdata
        assert calls_in(rig.model.last)[0]["function"]["arguments"] == "{}"
        if rig.has("step_control"):  # Otherwise the platform refuses the call by itself.
            assert "Did you mean 'weather'?" in rig.model.last.results[1]

    @needs("turns")
    async def test_history_stays_true(self, rig: Rig) -> None:
        """What is added so that a provider takes a request is not in `session.history`."""

        def silent() -> None: ...

        def recall(ctx: RunContext) -> list[str]:
            return [each.content for each in ctx.session.history]

        async with greeted(
            rig, app_with(silent, recall), call("silent"), call("recall"), "A"
        ) as chat:
            await chat.send("One.")
            await chat.send("Two.")
        assert json.loads(rig.model.last.results[-1]) == ["Hello.", "Hello.", "One.", "Two."]

    async def test_schemas_that_some_providers_refuse(self, rig: Rig) -> None:
        """A union at the root, or an array with no items, is not sent as it is."""
        branches = [{"properties": {name: {"type": "array"}}, "required": [name]} for name in "ab"]
        tool = Tool.from_schema(lambda _, given: given, {"anyOf": branches}, name="pick")
        assert await rig.once(tool, b=[1]) == '{"b":[1]}'

    async def test_a_long_call(self, rig: Rig) -> None:
        """When the context overflows, the oldest turns are left out and a long result is cut."""

        def small(request: Request) -> Step:
            if len(str(request.messages)) > 4000:
                refusals.append(request)
                return Step("The prompt is too long.", status=400)
            is_asked = request.messages[-1]["content"] == "Read it."
            return Step(calls=[call("read")]) if is_asked else Step("word " * 60)

        def read() -> str:
            return "A long page. " * 2000

        refusals: list[Request] = []
        async with greeted(rig, app_with(read)) as chat:
            rig.model.otherwise = small
            for number in range(24):
                assert (await chat.send(f"Line {number}.")).text.startswith("word")
            heard = rig.model.last.texts("user")
            assert heard == [f"Line {number}." for number in range(24 - len(heard), 24)]
            assert len(heard) > 2 >= len(refusals)
            assert (await chat.send("Read it.")).text.startswith("word")
        assert "Help the caller." in rig.model.last.instructions
        assert rig.model.last.results[-1].endswith("because it is too long.)")
