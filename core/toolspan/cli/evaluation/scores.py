"""Pass rates, latency and tokens over the runs of one file on one model."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from toolspan.cli.evaluation.records import RunRecord, Status, TurnRecord
from toolspan.cli.scenario import Scenario

Verdict = Literal["passed", "failed", "inconclusive"]

_Z = 1.96  # For 95% confidence.


@dataclass
class Rate:
    """Outages are left out of `rate` and `interval`, which are None if nothing else is left."""

    passed: int
    failed: int
    outages: int
    rate: float | None
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        if self.rate is None or self.interval is None:
            return "no answer" if self.outages else "not reached"
        low, high = self.interval
        return f"{self.passed}/{self.passed + self.failed} {self.rate:.0%} ({low:.0%}-{high:.0%})"


@dataclass
class TurnScore:
    """Turn 0 is the greeting. Seconds and tokens are medians, without the turns of an outage."""

    turn: int
    line: int | None
    caller: str
    rate: Rate
    seconds: float | None
    slowest_seconds: float | None
    first_word_seconds: float | None
    input_tokens: float | None
    output_tokens: float | None
    failures: dict[str, int]
    """How many runs first went wrong in each way, the commonest first."""
    outages: dict[str, int]


@dataclass
class Score:
    """`rate` is that of whole conversations. The tokens are the sums over all runs."""

    file: str
    model: str
    verdict: Verdict
    rate: Rate
    answered_by: list[str]
    input_tokens: int | None
    output_tokens: int | None
    turns: list[TurnScore]
    runs: list[RunRecord]


def score(
    scenario: Scenario, file: str, model: str, runs: list[RunRecord], threshold: float
) -> Score:
    rate = rate_of(run.status for run in runs)
    played = [turn for run in runs for turn in run.turns]
    lines = [(None, "(greeting)"), *((e.line, e.caller or "(silence)") for e in scenario.turns)]
    turns = [
        _turn_score(index, *line, [run.turns[index] for run in runs if index < len(run.turns)])
        for index, line in enumerate(lines)
    ]
    models = {step.name for turn in played for step in turn.steps if step.kind == "model"}
    return Score(
        file,
        model,
        _verdict(rate, threshold),
        rate,
        sorted(filter(None, models)),
        _total(turn.input_tokens for turn in played),
        _total(turn.output_tokens for turn in played),
        turns,
        runs,
    )


def rate_of(statuses: Iterable[Status]) -> Rate:
    """With Wilson's interval, which stays honest for few runs and at 0% or 100%."""
    counts = Counter(statuses)
    passed, failed, outages = counts["passed"], counts["failed"], counts["outage"]
    if not (total := passed + failed):
        return Rate(0, 0, outages, None, None)
    centre = (passed + _Z**2 / 2) / (total + _Z**2)
    spread = _Z * math.sqrt(passed * failed / total + _Z**2 / 4) / (total + _Z**2)
    interval = max(0.0, round(centre - spread, 4)), min(1.0, round(centre + spread, 4))
    return Rate(passed, failed, outages, passed / total, interval)


def _verdict(rate: Rate, threshold: float) -> Verdict:
    total = rate.passed + rate.failed + rate.outages
    if (total - rate.failed) / total < threshold:  # Even if every lost run had passed.
        return "failed"
    is_met = rate.passed / total >= threshold  # Even if every lost run had failed.
    return "passed" if is_met and rate.rate is not None else "inconclusive"


def _turn_score(
    index: int, line: int | None, caller: str, turns: Sequence[TurnRecord]
) -> TurnScore:
    answered = [each for each in turns if each.status != "outage"]
    timed = answered if index else []  # The greeting's time is mostly the process's start.
    first_words = [next((s.start for s in e.steps if s.kind == "speech"), None) for e in timed]

    def reasons(status: Status) -> dict[str, int]:
        return dict(Counter(each.reason for each in turns if each.status == status).most_common())

    return TurnScore(
        index,
        line,
        caller,
        rate_of(each.status for each in turns),
        _median(each.seconds for each in timed),
        max((each.seconds for each in timed), default=None),
        _median(first_words),
        _median(each.input_tokens for each in answered),
        _median(each.output_tokens for each in answered),
        reasons("failed"),
        reasons("outage"),
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return median(known) if known else None


def _total(counts: Iterable[int | None]) -> int | None:
    known = [each for each in counts if each is not None]
    return sum(known) if known else None
