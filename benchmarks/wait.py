"""How long the caller waits: each platform's own agent against an app, both with their defaults.

Name some of `turns`, `tail` and `cache`, or some platforms, to run only those.
"""

import asyncio
import functools
import gc
import importlib
import itertools
import logging
import random
import statistics
import sys
import time

import harness  # noqa: F401  It turns the SDKs' telemetry off.
import httpx
from loguru import logger
from phone.desk import FILLER, TOOL_SECONDS
from phone.model import ANSWER, CALLS, FIRST_TOKEN, answer_deltas, call_deltas, paced_model
from phone.model import seconds_for as streaming

from toolspan import Model

PLATFORMS = ("livekit", "smallest", "pipecat", "agno")
SIDES = ("plain", "toolspan")
TURNS = {
    "answer": "No tool",
    "lookup": "One lookup",
    "batch": "A `read_only` lookup and two quick calls",
    "outage": "One 503",
    "filler": "First sound, with a filler",
    "stall": "One request stalls for 6 s",
    "handoff": "A handoff",
}
ROUNDS, CALLS_IN_ROUND = 2, 5
TAIL_CALLS, TAIL_AT_ONCE = 100, 6
PAUSE = 0.3

numbers = itertools.count()
model_at = functools.cache(Model)


class Heard:
    """What reaches the caller after a line, and when the first of it does."""

    def __init__(self):
        self.text, self.first_at = "", None

    def add(self, text):
        self.first_at = self.first_at or time.monotonic()
        self.text += text

    async def until_answered(self):
        async with asyncio.timeout(30):
            while not (self.first_at and self.text.strip().endswith(ANSWER)):
                await asyncio.sleep(0.05)
        await asyncio.sleep(PAUSE)


async def waits_in_call(platform, side, url, key, lines, cue=lambda: asyncio.sleep(0)):
    """The seconds after each line, which is said once `cue()` is over. Every reply is checked."""
    # LiveKit gives each call a process, which knows nothing of how fast the model was for others.
    name = f"paced-{next(numbers)}" if platform == "livekit" else "paced"
    dial = getattr(importlib.import_module(f"phone.on_{platform}"), side)
    heard, waits = Heard(), []
    async with dial(model_at(name, url, key), heard) as say:
        for line in lines:
            await cue()
            heard.text, heard.first_at, began = "", None, time.monotonic()
            await say(line)
            await heard.until_answered()
            assert heard.text.strip().startswith(FILLER if "filler" in line else ANSWER), heard.text
            waits.append(heard.first_at - began)
    return waits


def floor(platform, kind):
    """The time that the model and the tools need. LiveKit also waits for the end of the line."""
    reply, earliest = FIRST_TOKEN, 0.0
    if platform == "livekit":  # Its TTS takes a whole sentence.
        earliest = importlib.import_module("phone.on_livekit").ENDPOINTING
        reply = streaming(answer_deltas())
    if kind not in CALLS or kind == "filler":
        return max(earliest, FIRST_TOKEN if kind == "filler" else reply)
    first, whole = (max(earliest, streaming(call_deltas(CALLS[kind][:n]))) for n in (1, None))
    return max(whole, first + (0 if kind == "handoff" else TOOL_SECONDS)) + reply


async def turns(platform, url):
    async def place_call(side, place):
        async def cue():  # The calls keep in step, and take turns so that none slows another.
            await everyone.wait()
            await asyncio.sleep(place * 0.23)

        lines = [f"{kind} {next(numbers)}" for kind in ("hello", *TURNS)]
        waits = await waits_in_call(platform, side, url, side, lines, cue)
        calls[side].append(dict(zip(TURNS, waits[1:], strict=True)))

    calls, everyone = {side: [] for side in SIDES}, asyncio.Barrier(2 * CALLS_IN_ROUND)
    for number in range(ROUNDS):
        sides = SIDES[:: -1 if number % 2 else 1] * CALLS_IN_ROUND
        await asyncio.gather(*map(place_call, sides, itertools.count()))
    for kind, title in TURNS.items():
        plain, ours = (statistics.median(call[kind] for call in calls[side]) for side in SIDES)
        times = (f"{each:.2f} s" for each in (floor(platform, kind), plain, ours))
        row(platform, title, *times, f"{ours / plain:.2f}")


async def tail(platform, url):
    def cue():  # Otherwise the sides stay in step, and one always waits for the other's CPU time.
        return asyncio.sleep(random.uniform(0, PAUSE))

    async def place_call(side, number):
        async with lines_free[side]:
            lines = [f"tail {number} {turn}" for turn in range(10)]
            return await waits_in_call(platform, side, url, f"tail-{platform}-{side}", lines, cue)

    async def calls_of(side):
        calls = await asyncio.gather(*(place_call(side, n) for n in range(TAIL_CALLS)))
        cuts = statistics.quantiles(itertools.chain(*calls), n=100)
        return cuts[49], cuts[98], (await counts(url, f"tail-{platform}-{side}"))["requests"]

    lines_free = {side: asyncio.Semaphore(TAIL_AT_ONCE) for side in SIDES}
    plain, ours = await asyncio.gather(*map(calls_of, SIDES))
    for n, title in enumerate(("Long tail, median", "Long tail, 99th percentile")):
        times = (f"{each[n]:.2f} s" for each in (plain, ours))
        row(platform, title, "", *times, f"{ours[n] / plain[n]:.2f}")
    row(platform, "Long tail, requests", "", plain[2], ours[2], f"{ours[2] / plain[2]:.3f}")


async def cache(platform, url):
    async def share(side):
        kinds = ["answer", "lookup", "answer", "batch", "filler", "handoff", "lookup"]
        kinds += ["answer"] * 3
        key = f"cache-{platform}-{side}"
        await waits_in_call(platform, side, url, key, [f"{k} {n}" for n, k in enumerate(kinds)])
        characters = await counts(url, key)
        return characters["cached"] / characters["sent"]

    plain, ours = await asyncio.gather(*map(share, SIDES))
    row(platform, "Cached share of ten turns", "", f"{plain:.1%}", f"{ours:.1%}", "")


async def counts(url, key):
    async with httpx.AsyncClient(trust_env=False) as http:
        return (await http.get(f"{url}/counts/{key}")).json()


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


async def main(url, names):
    runs = [each for each in (turns, tail, cache) if each.__name__ in names]
    row("Platform", "Turn", "Floor", "Plain", "toolspan", "Ratio")
    for platform in [each for each in PLATFORMS if each in names] or PLATFORMS:
        importlib.import_module(f"phone.on_{platform}")
        logger.remove()
        gc.freeze()  # The SDKs' own modules would make every collection slow.
        for run in runs or (turns, tail, cache):
            await run(platform, url)


if __name__ == "__main__":
    logging.getLogger("livekit").setLevel(logging.ERROR)
    with paced_model() as model_url:
        asyncio.run(main(model_url, sys.argv[1:]))
