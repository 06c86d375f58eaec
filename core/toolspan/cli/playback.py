"""Play one conversation file on one backend, and check what it expects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from pydantic_core import to_jsonable_python

from toolspan.app import App
from toolspan.backends.backend import Backend
from toolspan.chat import Call, Chat, Turn
from toolspan.cli.expectations import has_failed, result_of, unmet
from toolspan.cli.fault_log import FaultLog
from toolspan.cli.scenario import Scenario
from toolspan.model.repair import split_one_off
from toolspan.runtime.plan import Plan
from toolspan.runtime.summary import SUMMARY_TOOL
from toolspan.testing.script import Reply, Request, Step, call
from toolspan.testing.server import ScriptedModel
from toolspan.types.errors import ConfigError, ModelError, StateError, UnsupportedError, suggest

_SILENCE = "(Silence.)"
"""Stands in for a step with no words, because an empty reply would be retried."""


@dataclass
class Run:
    """What one backend made of one conversation file."""

    greeting: str = ""
    turns: list[dict[str, Any]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    skipped: str | None = None


def check_names(scenario: Scenario, plan: Plan) -> None:
    """Refuse a file that names a tool or agent that the app does not declare."""
    known = {"tool": {tool.name for tool in plan.tools}, "agent": set(plan.agents)}
    for kind, name, line in scenario.names:
        if name not in known[kind]:
            advice = suggest(name, known[kind])
            raise ConfigError(f"{scenario.path}, line {line}: unknown {kind} {name!r}. {advice}")


async def play(
    scenario: Scenario, app: App, backend: Backend, settings: Mapping[str, Any] | None = None
) -> Run:
    """Hold the conversation through the backend's real SDK."""
    if lacking := [each for each in scenario.needs if not backend.capabilities.has(each)]:
        return Run(skipped=f"it has no {', '.join(lacking)}")
    run = Run()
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
        options = {**scenario.claims, **(settings or {})}
        async with app.chat(backend, model=model.model, **options) as chat:
            run.greeting, is_settled = _heard(chat.greeting), True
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
                is_settled = (is_settled or line is None) and not has_started
                seen = observed(chat, turn._replace(text=_heard(turn.text)))
                run.turns.append(seen | {"is_settled": is_settled})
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


def observed(chat: Chat, turn: Turn) -> dict[str, Any]:
    """A turn and the state after it, as JSON data."""
    return {
        "says": turn.text,
        **observed_calls(turn.calls),
        "events": [{"name": name, "data": data} for name, data in turn.events],
        "agent": chat.agent,
        "userdata": as_data(chat.userdata),
        **_next_request(chat),
        "ended": chat.ended,
        "transferred_to": chat.transferred_to,
        "briefing": chat.briefing,
        "seconds": {name: round(each, 4) for name, each in chat.last_turn_time._asdict().items()},
    }


def observed_calls(calls: list[Call]) -> dict[str, Any]:
    return {
        "calls": [_as_json(each) for each in calls if not each.is_late],
        "late_calls": [_as_json(each) for each in calls if each.is_late],
    }


def _next_request(chat: Chat) -> dict[str, Any]:
    """What the app would now give the model, before a platform puts it in its own form."""
    if chat.ended:
        return {"prompt": None, "tools": None}
    view = chat._driver.conversation.view()
    prompt, _ = split_one_off(view.instructions)
    return {"prompt": prompt, "tools": [tool.definition() for tool in view.enabled]}


def _as_json(made: Call) -> dict[str, Any]:
    return {
        "name": made.name,
        "arguments": made.arguments,
        "result": result_of(made),
        "is_error": made.is_error,
        "failed": has_failed(made),
    }


def as_data(userdata: Any) -> Any:
    """A snapshot of userdata as JSON data. An ordinary object shows its public attributes."""

    def attributes(value: Any) -> Any:
        public = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"}
        return public if value is userdata else f"<{type(value).__name__}>"

    try:
        return to_jsonable_python(
            userdata, fallback=attributes, bytes_mode="base64", inf_nan_mode="strings"
        )
    except ValueError:  # It holds itself.
        return repr(userdata)
