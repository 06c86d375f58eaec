"""Whether a turn did what its conversation file expects."""

import re
from collections.abc import Iterator
from typing import Any

from toolspan.cli.terminal import compact

_LETTER = "[A-Za-zÀ-ÖØ-öø-ӿ]"  # Latin, Greek and Cyrillic. Some scripts put no space between words.


def unmet(expect: dict[str, Any], turn: dict[str, Any], is_greeting: bool = False) -> Iterator[str]:
    """One line for each expectation that failed, and for each error that was not expected."""
    failed = [made for made in turn["calls"] + turn["late_calls"] if made["failed"]]
    if failed and "errors" not in expect:
        names = ", ".join(made["name"] for made in failed)
        fix = "`greeting_errors: [{}]` to the file" if is_greeting else "`errors: [{}]` to `expect`"
        told = " ".join(f"{made['name']} gave an error: {made['result']}" for made in failed)
        yield f"{told} If that is meant, add {fix.format(names)}."
    results = {key: [made["result"] for made in turn[key]] for key in ("calls", "late_calls")}
    found: dict[str, Any] = turn | {
        "results": results["calls"],
        "late_results": results["late_calls"],
    }
    found["errors"] = [made["name"] for made in failed]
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


def contains(text: str, wanted: str) -> bool:
    """Only whole numbers and words match: `6` is not in `16` or `6.50`, nor `can` in `cannot`."""
    before = after = ""
    if re.match("[0-9]", wanted):
        before = r"(?<![0-9])(?<![0-9]\.)(?<!(?<!\w)-)"
        if re.match("[0-9]{3}(?![0-9])", wanted):  # It could follow a thousands separator.
            before += "(?<![0-9],)"
    elif re.match(_LETTER, wanted):
        before = f"(?<!{_LETTER})"
    if re.match("[0-9]", wanted[-1:]):
        after = r"(?![0-9]|\.0*[1-9]|,[0-9]{3}(?![0-9]))"
    elif re.match(_LETTER, wanted[-1:]):
        after = rf"(?!{_LETTER}|['’]t\b)"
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
