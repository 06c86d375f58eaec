"""Whether a real model's turn did what the file scripts and expects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from toolspan.cli.evaluation.matching import ToolRules, WantedCall, pair, wanted_calls, was_refused
from toolspan.cli.evaluation.records import Step
from toolspan.cli.expectations import unmet
from toolspan.cli.scenario import Exchange
from toolspan.cli.terminal import call_text


class Fault(NamedTuple):
    """Why a turn failed, and the step to blame if there is one."""

    reason: str
    step: Step | None = None


class Judge:
    """Judges the turns of one run, in order."""

    def __init__(self, rules: ToolRules) -> None:
        self._rules = rules
        self._was_reordered = False

    def first_fault(
        self, exchange: Exchange, steps: Sequence[Step], seen: dict[str, Any] | None
    ) -> Fault | None:
        """`seen` is as `observed` gives it. Without it, only the calls that were made count."""
        scripted = wanted_calls(exchange.steps, exchange.expect.get("results", ()))
        errors = exchange.expect.get("errors", ())
        wanted = [each for each in scripted if not self._rules.is_expected_refusal(each, errors)]
        made = [each for each in steps if each.kind in ("call", "waiting_call")]
        spare = pair(wanted, made, self._rules)
        if fault := next(self._wrong_calls(wanted, made), None):
            return fault
        if broken := next((each for each in spare if each.is_broken), None):
            return Fault(f"{broken.name} gave an error: {broken.text}", broken)
        if seen is None:
            return None
        if missing := next((each for each in wanted if each.made is None), None):
            tried = next((each for each in spare if each.name == missing.name), None)
            if tried:
                return Fault(f"called {_shown(tried)}, but expected {_shown(missing)}", tried)
            speech = next((each for each in reversed(steps) if each.kind == "speech"), None)
            return Fault(f"did not call {_shown(missing)}", speech)
        refusals = [each for each in scripted if each.made is None]
        reason = next(self._unmet(exchange, wanted, refusals, seen), None)
        return Fault(reason) if reason else None

    def _wrong_calls(self, wanted: list[WantedCall], made: list[Step]) -> Iterator[Fault]:
        """Calls with side effects that the file does not have, or has later."""
        due = [each for each in wanted if not self._rules.only_reads(each.name)]
        for step in made:
            if call := next((each for each in due if each.made is step), None):
                if first := next((e for e in due if e.made and e.batch < call.batch), None):
                    yield Fault(f"called {_shown(step)} before {_shown(first)}", step)
                self._was_reordered |= call is not due[0]
                due = [each for each in due if each is not call]
            elif not (was_refused(step) or self._rules.only_reads(step.name)):
                meant = next((e for e in due if e.name == step.name and e.made is None), None)
                if meant:
                    yield Fault(f"called {_shown(step)}, but expected {_shown(meant)}", step)
                else:
                    is_repeat = any(e.made and _shown(e.made) == _shown(step) for e in wanted)
                    why = " again" if is_repeat else ", which this turn does not script"
                    yield Fault(f"called {_shown(step)}{why}", step)

    def _unmet(
        self,
        exchange: Exchange,
        wanted: list[WantedCall],
        refusals: list[WantedCall],
        seen: dict[str, Any],
    ) -> Iterator[str]:
        """`simulate`'s checks, on the turn as it would be had the model kept to the script."""
        calls = [
            {"name": made.name, "result": made.text, "failed": made.is_error}
            for made in (each.made for each in wanted)
            if made and made.kind == "call"
        ]
        expect, seen = dict(exchange.expect), seen | {"calls": calls}
        if "results" in expect:
            unscripted = expect["results"][len(wanted) + len(refusals) :]
            expect["results"] = [e.result for e in wanted if e.result is not None] + unscripted
        if "errors" in expect:
            expect["errors"] = _without(expect["errors"], [each.name for each in refusals])
        for key in expect.keys() & {"says", "briefing"}:
            expect[key], seen[key] = _folded(expect[key]), _folded(seen[key])
        if self._was_reordered:
            for key in expect.keys() & {"userdata", "events"}:
                seen[key] = _in_order_of(expect[key], seen[key])
        return unmet(expect, seen, is_greeting=exchange.line == 0)


def _shown(call: Step | WantedCall) -> str:
    return call_text(call.name, call.arguments).plain


def _folded(speech: str) -> str:
    return " ".join(speech.lower().replace("’", "'").split())


def _without(names: list[str], dropped: list[str]) -> list[str]:
    left, kept = Counter(dropped), []
    for name in names:
        left[name] -= 1
        if left[name] < 0:
            kept.append(name)
    return kept


def _in_order_of(wanted: Any, got: Any) -> Any:
    """`got`, with the items of each list in the order in which `wanted` has them."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return {key: _in_order_of(wanted.get(key), value) for key, value in got.items()}
    if not (isinstance(wanted, list) and isinstance(got, list)):
        return got
    left, ordered = list(got), []
    for item in wanted:
        if fitting := [index for index, each in enumerate(left) if _fits(item, each)]:
            ordered.append(left.pop(fitting[0]))
    return ordered + left


def _fits(wanted: Any, got: Any) -> bool:
    return not any(unmet({"userdata": wanted}, {"userdata": got, "calls": [], "late_calls": []}))
