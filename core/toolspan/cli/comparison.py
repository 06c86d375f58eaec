"""One conversation's runs, side by side."""

import difflib
import json
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from toolspan.cli.playback import Run
from toolspan.cli.scenario import Scenario
from toolspan.cli.terminal import compact, console, line, plain

_RESERVED_COLUMNS = 38  # For the turn and the first backend's values.
_DIFF_STYLES = {"+": "green", "-": "red"}


class Comparison:
    """Every backend that played is compared with the first. Speech is not: its timing differs."""

    def __init__(self, scenario: Scenario, runs: dict[str, Run]) -> None:
        self.scenario = scenario
        self.runs = runs
        self._played = {name: run for name, run in runs.items() if not run.skipped}
        self.differences = list(self._differences())
        self.skipped = not self._played
        failed = any(run.failures for run in runs.values())
        self.passed = not (self.skipped or self.differences or failed)

    def _differences(self) -> Iterator[str]:
        names = list(self._played)
        for name in names[1:]:
            pairs = zip(self.runs[names[0]].turns, self.runs[name].turns, strict=False)
            for number, pair in enumerate(pairs, 1):
                one, other = (_compared(turn) for turn in pair)
                if _lines(one) != _lines(other):
                    labels = f"{names[0]}, turn {number}", f"{name}, turn {number}"
                    diff = difflib.unified_diff(_lines(one), _lines(other), *labels, lineterm="")
                    yield "\n".join(diff)
                    break  # Later turns would only repeat it.

    def show(self) -> None:
        """Print the transcript, the table, and whatever went wrong."""
        console.rule(plain(self.scenario.path.name, "bold"), align="left")
        if self._played:
            self._show_transcript(next(iter(self._played.values())))
            console.print("", self._table(), "")
        for name, run in self.runs.items():
            if run.skipped:
                line(plain(f"Skipped on {name}: {run.skipped}.", "dim"))
            for failure in run.failures:
                line(plain(f"{name}:", "bold red"), f"{self.scenario.path.name}, {failure}")
        for each in "\n".join(self.differences).splitlines():
            line(plain(each, _DIFF_STYLES.get(each[:1], "")))
        if self.passed:
            line(plain(f"✓ The same on {', '.join(self._played)}.\n", "green"))

    def _show_transcript(self, run: Run) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(justify="right", no_wrap=True)
        table.add_column(overflow="fold")
        if run.greeting:
            table.add_row(plain("greeting", "magenta"), plain(run.greeting))
        for exchange, turn in zip(self.scenario.turns, run.turns, strict=False):
            is_silent = exchange.caller is None
            said = (
                plain("(says nothing)", "dim") if is_silent else plain(str(exchange.caller), "bold")
            )
            table.add_row(plain("caller", "bold"), said)
            for result in turn["late_results"]:
                table.add_row("", result_text(result, is_error=False))
            for call in turn["calls"]:
                table.add_row(
                    "",
                    call_text(call["name"], call["arguments"])
                    + result_text(call["result"], call["is_error"]),
                )
            for event in turn["events"]:
                table.add_row(plain("page", "blue"), event_text(**event))
            if turn["says"]:
                table.add_row(plain(turn["agent"], "magenta"), plain(turn["says"]))
        console.print(table)

    def _table(self) -> Table:
        reference, *others = self._played
        table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, show_edge=False, pad_edge=False)
        table.add_column("turn", no_wrap=True)
        table.add_column(plain(reference), overflow="fold")
        room = max(4, (console.width - _RESERVED_COLUMNS) // max(1, len(others)) - 1)
        fits = sum(len(name) + 2 for name in others) <= console.width - _RESERVED_COLUMNS
        for name in others:
            table.add_column(
                plain(name), overflow="fold", width=len(name) if fits else min(len(name), room)
            )
        for number, turns in enumerate(
            zip_longest(*(run.turns for run in self._played.values())), 1
        ):
            first, *rest = cells = [dict(_cells(turn)) if turn else {} for turn in turns]
            for row, key in enumerate(dict.fromkeys(key for each in cells for key in each)):
                value = first.get(key, "(none)")
                shown = plain(f"{key[1]}: ", "cyan") + plain(
                    value if isinstance(value, str) else compact(value)
                )
                marks = [_mark(each, first, key) for each in rest]
                table.add_row("" if row else str(number), shown, *marks)
        return table


def _compared(turn: dict[str, Any]) -> dict[str, Any]:
    """While a background tool may be running, userdata depends on the clock."""
    keys = ("calls", "agent", "userdata") if turn["is_settled"] else ("calls", "agent")
    return {key: turn[key] for key in keys}


def call_text(name: str, arguments: Any) -> Text:
    """A call as it would be typed."""
    if isinstance(arguments, dict):
        arguments = ", ".join(f"{key}={compact(value)}" for key, value in arguments.items())
    return plain(f"{name}({arguments})", "cyan")


def event_text(name: str, data: Any) -> Text:
    """What was sent to the caller's page."""
    return plain(f"{name} {compact(data)}", "blue")


def result_text(result: str, is_error: bool) -> Text:
    """What a call gave, to follow `call_text`."""
    return plain(f" {'✗' if is_error else '→'} {result}", "yellow" if is_error else "dim")


def _mark(cells: dict[Any, Any], reference: dict[Any, Any], key: object) -> Text:
    if not cells:
        return plain("FAIL", "bold red")
    if not reference:
        return plain("ran", "dim")
    is_same = _lines(cells.get(key)) == _lines(reference.get(key))
    return plain("same", "green") if is_same else plain("DIFF", "bold red")


def _cells(turn: dict[str, Any]) -> Iterator[tuple[tuple[int, str], Any]]:
    for position, call in enumerate(turn["calls"]):
        yield (position, call["name"]), call["result"]
    yield (-1, "agent"), turn["agent"]
    if turn["is_settled"]:
        yield (-1, "userdata"), turn["userdata"]


def _lines(data: Any) -> list[str]:
    return json.dumps(data, indent=2, ensure_ascii=False, sort_keys=True).splitlines()
