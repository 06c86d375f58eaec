"""Play one conversation file on one backend, and check what it expects."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic_core import to_jsonable_python

from toolspan.app import App
from toolspan.backends.backend import Backend
from toolspan.chat import Call, Chat, Turn
from toolspan.cli.scenario import Scenario
from toolspan.cli.terminal import compact
from toolspan.runtime.background import STARTED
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
    run, place = Run(), "the greeting"
    greeting = _audible(scenario.greeting) if backend.capabilities.has("greeting") else []
    # A file need not script a greeting, but it must script every turn.
    with ScriptedModel(*greeting, otherwise=None if greeting else _SILENCE) as model:
        plan = app.prepare(backend, settings, model=model.model, text_chat=True).plan
        check_names(scenario, plan)
        declared = {tool.name for tool in plan.tools}
        options = {**scenario.claims, **(settings or {})}
        try:
            async with app.chat(backend, model=model.model, **options) as chat:
                run.greeting = _heard(chat.greeting)
                running = 0
                for exchange in scenario.turns:
                    run.failures += _unused(model, place)
                    place = f"line {exchange.line}"
                    steps = _audible(exchange.steps)
                    model.add(*(partial(_as_offered, each, declared) for each in steps))
                    # Only some backends speak in a silence, so a file need not script that.
                    may_speak = exchange.caller is None and not steps
                    model.otherwise = partial(_unscripted, scenario.summary, may_speak)
                    waits = exchange.caller is None
                    turn = await (
                        chat.wait() if exchange.caller is None else chat.send(exchange.caller)
                    )
                    running = 0 if waits else running + sum(e.text == STARTED for e in turn.calls)
                    seen = observed(chat, turn._replace(text=_heard(turn.text)))
                    run.turns.append(seen | {"is_settled": not running})
                    run.failures += [
                        f"{place}: {e}" for e in _unmet(exchange.expect, run.turns[-1])
                    ]
                run.failures += _unused(model, place)
        except (ModelError, StateError, UnsupportedError) as error:
            run.failures.append(f"{place}: {model.faults[0] if model.faults else error}")
    return run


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


def _unused(model: ScriptedModel, place: str) -> list[str]:
    left = len(model.steps)
    model.steps.clear()
    return [f"{place}: the turn ended with {left} of the model's steps unused"] if left else []


def observed(chat: Chat, turn: Turn) -> dict[str, Any]:
    """A turn and the state after it, as JSON data."""
    return {
        "says": turn.text,
        "calls": [_as_json(each) for each in turn.calls if not each.is_late],
        "late_results": [_as_json(each)["result"] for each in turn.calls if each.is_late],
        "events": [{"name": name, "data": data} for name, data in turn.events],
        "agent": chat.agent,
        "userdata": as_data(chat.userdata),
        "ended": chat.ended,
        "transferred_to": chat.transferred_to,
        "briefing": chat.briefing,
        "seconds": {name: round(each, 4) for name, each in chat.last_turn_time._asdict().items()},
    }


def _as_json(made: Call) -> dict[str, Any]:
    return {
        "name": made.name,
        "arguments": made.arguments,
        "result": re.sub(r"\(error id \w+\)", "(error id)", made.text),  # It is random.
        "is_error": made.is_error,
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


def _unmet(expect: dict[str, Any], turn: dict[str, Any]) -> Iterator[str]:
    for made in turn["calls"] if "results" not in expect else ():
        if "(error id)" in made["result"]:
            yield f"tool {made['name']} met an internal error. If that is meant, expect its results"
    if "late_results" not in expect and "(error id)" in "".join(turn["late_results"]):
        yield "a background tool met an internal error. If that is meant, expect its late_results"
    for key, wanted in expect.items():
        got = [made["result"] for made in turn["calls"]] if key == "results" else turn[key]
        if key in ("results", "late_results"):
            met = len(got) == len(wanted) and all(map(str.__contains__, got, wanted))
        else:
            met = wanted in got if key in ("says", "briefing") else _matches(wanted, got)
        if not met:
            yield f"expected {key} {compact(wanted)}, but got {compact(got)}"


def _matches(wanted: Any, got: Any) -> bool:
    """Keys that are not named may hold anything. A bare number also matches its text."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        return all(key in got and _matches(item, got[key]) for key, item in wanted.items())
    if isinstance(wanted, list) and isinstance(got, list):
        return len(wanted) == len(got) and all(map(_matches, wanted, got))
    if type(wanted) in (int, float) and isinstance(got, str):
        return bool(re.fullmatch(r"-?\d+(\.\d+)?", got)) and float(got) == wanted
    return bool(wanted == got) and isinstance(wanted, bool) == isinstance(got, bool)
