"""One conversation's runs, and how they differ."""

import difflib
import json
from collections.abc import Callable, Iterator
from typing import Any

from rich.table import Table

from toolspan.cli.scenario import Scenario
from toolspan.cli.simulate.playback import Playback
from toolspan.cli.terminal import call_text, console, event_text, line, plain, result_text

_DIFF_STYLES = {"+": "green", "-": "red"}


class Comparison:
    """Every backend that played is compared with the first. Speech is not: its timing differs."""

    def __init__(
        self, scenario: Scenario, runs: dict[str, Playback], again: Playback | None = None
    ) -> None:
        """`again` repeats the first run, to tell which prompts change by themselves."""
        self.scenario = scenario
        self.runs = runs
        self._played = {name: run for name, run in runs.items() if not run.skipped}
        self._again = again
        self.differences = list(self._differences())
        self.skipped = not self._played
        failed = any(run.failures for run in runs.values())
        self.passed = not (self.skipped or self.differences or failed)

    def _differences(self) -> Iterator[str]:
        names = list(self._played)
        for name in names[1:]:
            pairs = zip(self.runs[names[0]].turns, self.runs[name].turns, strict=False)
            for number, pair in enumerate(pairs, 1):
                keys = self._compared(pair[0], number)
                one, other = ({key: turn[key] for key in keys} for turn in pair)
                if _lines(one) != _lines(other):
                    labels = f"{names[0]}, turn {number}", f"{name}, turn {number}"
                    diff = difflib.unified_diff(_lines(one), _lines(other), *labels, lineterm="")
                    yield "\n".join(diff)
                    break  # Later turns would only repeat it.

    def _compared(self, turn: dict[str, Any], number: int) -> list[str]:
        if not turn[
            "no_background_pending"
        ]:  # What a background tool has written depends on the clock.
            return ["calls", "agent"]
        repeated = self._again.turns[number - 1 : number] if self._again else []
        steady = [key for key in ("prompt", "tools") if all(e[key] == turn[key] for e in repeated)]
        return ["calls", "agent", "userdata", *steady]

    def show(self) -> None:
        """Print the transcript, and whatever went wrong."""
        console.rule(plain(self.scenario.path.name, "bold"), align="left")
        if self._played:
            self._show_transcript(next(iter(self._played.values())))
            console.print()
        for reason, names in self._backends_by(lambda run: [run.skipped] if run.skipped else []):
            line(plain(f"Skipped on {names}: {reason}.", "dim"))
        for failure, names in self._backends_by(lambda run: run.failures):
            line(plain(f"{names}:", "bold red"), f"{self.scenario.path.name}, {failure}")
        for each in "\n".join(self.differences).splitlines():
            line(plain(each, _DIFF_STYLES.get(each[:1], "")))
        if self.passed:
            line(
                plain(
                    f"✓ The same calls, state, prompts and tools on {', '.join(self._played)}.\n",
                    "green",
                )
            )

    def _backends_by(self, texts: Callable[[Playback], list[str]]) -> Iterator[tuple[str, str]]:
        """Each text once, with the backends that it holds for."""
        names: dict[str, list[str]] = {}
        for name, run in self.runs.items():
            for text in texts(run):
                names.setdefault(text, []).append(name)
        return ((text, ", ".join(each)) for text, each in names.items())

    def _show_transcript(self, run: Playback) -> None:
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
            for call in (*turn["late_calls"], *turn["calls"]):
                table.add_row(
                    "",
                    call_text(call["name"], call["arguments"])
                    + result_text(call["result"], call["failed"]),
                )
            for event in turn["events"]:
                table.add_row(plain("page", "blue"), event_text(**event))
            if turn["says"]:
                table.add_row(plain(turn["agent"], "magenta"), plain(turn["says"]))
        console.print(table)


def _lines(data: Any) -> list[str]:
    return json.dumps(data, indent=2, ensure_ascii=False, sort_keys=True).splitlines()
