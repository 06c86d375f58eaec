"""Whether a turn did what its conversation file expects."""

import re
from collections.abc import Iterator
from typing import Any

from toolspan.cli.terminal import compact


def unmet(expect: dict[str, Any], turn: dict[str, Any]) -> Iterator[str]:
    """One line for each expectation that failed, and for each error that was not expected."""
    yield from _unexpected_errors(expect, turn)
    results = {key: [made["result"] for made in turn[key]] for key in ("calls", "late_calls")}
    found: dict[str, Any] = turn | {
        "results": results["calls"],
        "late_results": results["late_calls"],
    }
    found["errors"] = [made["name"] for made in _failed(turn["calls"] + turn["late_calls"])]
    for key, wanted in expect.items():
        got = found[key]
        if key in ("results", "late_results"):
            is_met = len(got) == len(wanted) and all(map(contains, got, wanted))
        elif key in ("says", "briefing"):
            is_met = contains(got, wanted)
        else:
            is_met = _matches(wanted, got)
        if not is_met:
            yield f"expected {key} {compact(wanted)}, but got {compact(got)}"


def _unexpected_errors(expect: dict[str, Any], turn: dict[str, Any]) -> Iterator[str]:
    for calls, key in (("calls", "results"), ("late_calls", "late_results")):
        if "errors" not in expect and key not in expect:
            for made in _failed(turn[calls]):
                yield (
                    f"{made['name']} gave an error: {made['result']} If that is meant, add "
                    f"`errors: {made['name']}` to the turn's `expect`."
                )


def _failed(calls: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A result that cannot be shown is no error to the model, but it is a fault of the app."""
    return [made for made in calls if made["is_error"] or "(error id)" in made["result"]]


def contains(text: str, wanted: str) -> bool:
    """`6` is not in `16` or `6.50`, nor `paid` in `unpaid`. A word may still be cut short."""
    before = after = ""
    if re.match("[0-9]", wanted):
        before = r"(?<![0-9])(?<![0-9]\.)(?<!(?<!\w)-)"
    elif re.match("[A-Za-z]", wanted):
        before = r"(?<![A-Za-z])"
    if re.search("[0-9]$", wanted):
        after = r"(?![0-9]|\.0*[1-9]|,[0-9]{3}(?![0-9]))"
    return bool(re.search(before + re.escape(wanted) + after, text))


def _matches(wanted: Any, got: Any) -> bool:
    """Keys that are not named may hold anything. A bare number also matches its text."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return all(key in got and _matches(item, got[key]) for key, item in wanted.items())
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(_matches, wanted, got))
    if type(wanted) in (int, float) and isinstance(got, str):
        return bool(re.fullmatch(r"-?\d+(\.\d+)?", got)) and float(got) == wanted
    return bool(wanted == got) and isinstance(wanted, bool) == isinstance(got, bool)
