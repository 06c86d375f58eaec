"""Play one conversation file on one backend, and check what it expects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from toolspan.app import App
from toolspan.backends.backend import Backend
from toolspan.cli.conversation_files import check_names
from toolspan.cli.expectations import unmet
from toolspan.cli.fault_log import FaultLog
from toolspan.cli.observation import observed, observed_calls
from toolspan.cli.scenario import Scenario
from toolspan.runtime.summary import SUMMARY_TOOL
from toolspan.testing.script import Reply, Request, Step, call
from toolspan.testing.server import ScriptedModel
from toolspan.types.errors import ModelError, StateError, UnsupportedError

_SILENCE = "(Silence.)"
"""Stands in for a step with no words, because an empty reply would be retried."""


@dataclass
class Playback:
    """What one backend made of one conversation file."""

    greeting: str = ""
    turns: list[dict[str, Any]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skipped: str | None = None


async def play(
    scenario: Scenario, app: App, backend: Backend, settings: Mapping[str, Any] | None = None
) -> Playback:
    """Hold the conversation through the backend's real SDK."""
    if lacking := [each for each in scenario.needs if not backend.capabilities.has(each)]:
        return Playback(skipped=f"it has no {', '.join(lacking)}")
    run = Playback()
    greeting = _audible(scenario.greeting) if backend.capabilities.has("greeting") else []
    # A file need not script a greeting, but it must script every turn.
    with (
        ScriptedModel(*greeting, otherwise=None if greeting else _SILENCE) as model,
        _Failures(run.failures, model) as failures,
        FaultLog(failures.add_logged) as log,
    ):
        plan = app.prepare(backend, settings, model=model.model, text_chat=True).plan
        check_names(scenario, plan)
        declared = {tool.name for tool in plan.tools}
        options = {**scenario.caller_details, **(settings or {})}
        async with app.chat(backend, model=model.model, **options) as chat:
            run.greeting, no_background_pending = _heard(chat.greeting), True
            log.note_checked(chat.greeting_calls)
            if greeting:
                seen = observed_calls(chat.greeting_calls)
                failures.add(*unmet(scenario.greeting_expect, seen, is_greeting=True))
            for exchange in scenario.turns:
                failures.move_to(f"line {exchange.line}")
                steps, line = _audible(exchange.steps), exchange.caller
                model.add(*(partial(_as_offered, each, declared) for each in steps))
                # Only some backends speak in a silence, so a file need not script that.
                model.otherwise = partial(_unscripted, scenario.summary, line is None and not steps)
                turn = await (chat.wait() if line is None else chat.send(line))
                log.note_checked(turn.calls)
                has_started = any(each.in_background for each in turn.calls)
                no_background_pending = (no_background_pending or line is None) and not has_started
                seen = observed(chat, turn._replace(text=_heard(turn.text)))
                run.turns.append(seen | {"no_background_pending": no_background_pending})
                failures.add(*unmet(exchange.expect, seen))
            failures.move_to("after the last turn")
        failures.add(*log.unchecked(chat.closing_calls))
    return run


class _Failures:
    """Notes what goes wrong, with its place in the file."""

    def __init__(self, lines: list[str], model: ScriptedModel) -> None:
        self._lines, self._model, self._place = lines, model, "the greeting"

    def add(self, *faults: object) -> None:
        lines = (f"{self._place}: {each}" for each in faults)
        self._lines += [each for each in lines if each not in self._lines]

    def move_to(self, place: str) -> None:
        if left := len(self._model.steps):
            self.add(f"the turn ended with {left} of the model's steps unused")
        self._model.steps.clear()
        self._place = place

    def add_logged(self, text: str, error: BaseException | None) -> None:
        """What follows from a fault in the script is left out, as that fault is reported."""
        if not self._model.faults:
            self.add(text)
        elif SUMMARY_TOOL in self._model.last.tools:
            self.add("the app asks for a summary. Add `summary:` to the file")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if is_known := isinstance(error, ModelError | StateError | UnsupportedError):
            self.add(self._model.faults[0] if self._model.faults else error)
        elif error is None and self._model.faults and not self._lines:
            self.add(self._model.faults[0])
        return is_known


def _unscripted(summary: Any, may_speak: bool, request: Request) -> Reply | None:
    """What the model gives once a turn's steps are used up."""
    if SUMMARY_TOOL in request.tools and summary is not None:
        return call(SUMMARY_TOOL, summary=summary)
    return _SILENCE if may_speak else None


def _audible(steps: list[Step]) -> list[Step]:
    return [each if each.calls or each.text.strip() else Step(_SILENCE) for each in steps]


def _heard(text: str) -> str:
    return " ".join(filter(None, map(str.strip, text.split(_SILENCE))))


def _as_offered(step: Step, declared: set[str], request: Request) -> Step:
    """A platform may show a tool under an alias, which is what a real model would call."""

    def shown(name: str) -> str:
        alias = re.compile(rf"_?{re.escape(name.replace('-', '_'))}(_\d+)?")
        aliases = [each for each in request.tools.keys() - declared if alias.fullmatch(each)]
        return aliases[0] if len(aliases) == 1 and name not in request.tools else name

    return replace(step, calls=[each._replace(name=shown(each.name)) for each in step.calls])
