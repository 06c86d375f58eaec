"""Time contenders side by side: interleaved, in one process, by CPU time, answers checked first."""

import gc
import inspect
import os
import statistics
import time

os.environ.update(DO_NOT_TRACK="1", SMALLESTAI_TELEMETRY="0", AGNO_TELEMETRY="false")

ROUNDS = 15
ROUND_SECONDS = 0.04


async def attempt(contender):
    answer = contender()
    return await answer if inspect.isawaitable(answer) else answer


async def timed(contender, repeats, clock):
    gc.collect()
    began = clock()
    for _ in range(repeats):
        answer = contender()
        if hasattr(answer, "__await__"):
            await answer
    return (clock() - began) / repeats


async def race(contenders, check, *, rounds=ROUNDS, clock=time.process_time):
    """Median seconds per run of each contender, a function of no arguments, sync or async.

    `check(answer)` must hold for each one before any is timed.
    """
    repeats = {}
    for name, contender in contenders.items():
        answer = await attempt(contender)
        assert check(answer), f"{name} gave a wrong answer: {answer!r}"
        once = await timed(contender, 2, clock)
        repeats[name] = max(1, round(ROUND_SECONDS / max(once, 1e-6)))
    samples = {name: [] for name in contenders}
    gc.freeze()  # The SDKs' own modules would make every collection slow.
    for turn in range(rounds):
        for name in list(contenders)[:: -1 if turn % 2 else 1]:
            samples[name].append(await timed(contenders[name], repeats[name], clock))
    return {name: statistics.median(times) for name, times in samples.items()}


def duration(seconds):
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:,.1f} µs"


def report(work, times, ours, theirs):
    """Print one row, with our time as a multiple of theirs."""
    print(
        f"| {work} | {ours} {duration(times[ours])} | {theirs} {duration(times[theirs])} "
        f"| {times[ours] / times[theirs]:.2f} |",
        flush=True,
    )


def show(work, times):
    """Print one row of times that have no rival, such as one job at several sizes."""
    print(f"| {work} | {' | '.join(f'{k} {duration(v)}' for k, v in times.items())} |", flush=True)
