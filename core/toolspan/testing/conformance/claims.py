"""Rules for what a backend says of itself: that it has an SDK, and that a feature is native."""

import cProfile
import json
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from toolspan import RunContext
from toolspan.adapter import TextLoop, ToolLoop
from toolspan.backends.backend import Backend
from toolspan.testing.conformance.rig import Rig, Rules, app_with
from toolspan.testing.script import call

# While a host inherits one of these methods, it is toolspan that provides the features.
EMULATED_BY = {
    ToolLoop._steps: ("handoff", "batches", "step_control", "pause", "speak_up", "history_limit"),
    ToolLoop._speak_up: ("idle",),
    ToolLoop.stream: ("agent_model", "media"),
    ToolLoop.perform: ("generate_reply", "events"),
    TextLoop.perform: ("generate_reply", "events"),
    TextLoop.hang_up: ("end", "transfer", "warm_transfer"),
    TextLoop.speak: (
        *("greeting", "say", "filler", "interruption", "uninterruptible"),
        *("playout", "hints", "pronounce"),
    ),
}


def native_claims(backend: Backend) -> set[str]:
    """`turns` and `live_state` say where a backend runs, so they need no platform."""
    levels = backend.capabilities._asdict()
    return {each for each in levels if levels[each] == "native"} - {"turns", "live_state"}


def files_of(name: str) -> set[Path]:
    """The files of a distribution, if it is installed."""
    try:
        found = distribution(name)
    except PackageNotFoundError:
        return set()
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    if origin.get("dir_info", {}).get("editable"):  # Its record lists only a link to the folder.
        return set(Path(url2pathname(urlsplit(origin["url"]).path)).rglob("*.py"))
    return {Path(str(each.locate())) for each in found.files or ()}


class ClaimRules(Rules):
    async def test_the_sdk_is_used(self, rig: Rig) -> None:
        """A backend that names an SDK or claims a native feature runs that SDK's code in a chat."""
        backend = rig.backend
        needed = [each for each in (*backend.sdk, *backend.requires) if each != "toolspan"]
        if not needed:
            assert not native_claims(backend), "With no sdk=, a feature can only be emulated."
            return
        backend.load()  # Importing an SDK is not using it.
        with cProfile.Profile() as profile:
            assert await rig.once(ping) == "pong"
        ran = {Path(getattr(each.code, "co_filename", "")) for each in profile.getstats()}
        is_used = any(ran & files_of(each) for each in needed)
        assert is_used, f"No code of {' or '.join(needed)} ran."

    async def test_native_is_not_emulated(self, rig: Rig) -> None:
        """A feature that toolspan's own loop provides is declared as emulated, not as native."""
        if not (claims := native_claims(rig.backend)):
            pytest.skip("the backend claims nothing as native")
        hosts: list[type] = []

        def look(ctx: RunContext[Any]) -> str:
            hosts.append(type(ctx.session.host))  # type: ignore[attr-defined]
            return "Seen."

        async with rig.chat(app_with(look), call("look"), "Done.") as chat:
            await chat.send("Go.")
        emulated = {
            feature
            for method, features in EMULATED_BY.items()
            if getattr(hosts[0], method.__name__, None) is method
            for feature in features
        }
        untrue = sorted(claims & emulated)
        assert not untrue, f"These are toolspan's, not the platform's: {', '.join(untrue)}."


def ping() -> str:
    return "pong"
