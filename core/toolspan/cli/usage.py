"""Which features an app uses, read from the code of its tools and hooks."""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

from toolspan.backends.protocol import Finding
from toolspan.runtime.plan import Plan
from toolspan.tools.annotations import innermost
from toolspan.types.capabilities import Capabilities

# What users write, and the feature behind it. `keyword=` stands for a keyword argument.
_FEATURES = {
    "session.say": "say",
    "session.generate_reply": "generate_reply",
    "session.end": "end",
    "session.transfer": "transfer",
    "ctx.media": "media",
    "context.media": "media",
    "media=": "media",
    "wait_for_playout": "playout",
    "disallow_interruptions": "interruption",
    "speech_handle": "interruption",
}
_FAILING = ("say", "end", "transfer")
_INSTEAD = {
    "greeting": "so it is heard with the first answer",
    "generate_reply": "so at most it steers the answer that follows the tool",
    "media": "so some media cannot be carried",
}


def absent_features(plan: Plan, capabilities: Capabilities) -> Iterator[Finding]:
    """Features in use that are absent. The functions that tools and hooks call are not read."""
    for where, feature in _uses(plan):
        if not capabilities.has(feature):
            effect = _INSTEAD.get(feature, "so it is ignored")
            if fails := feature in _FAILING:
                effect = f"so it will fail. Ask session.can({feature!r}) first"
            yield Finding(f"{where} uses {feature}, which is absent here, {effect}.", fails)


def _uses(plan: Plan) -> Iterator[tuple[str, str]]:
    for tool in plan.tools:
        for feature in (*_features_in(tool.function), *(["filler"] if tool.filler else [])):
            yield f"Tool {tool.name!r}", feature
    for name, declared in plan.agents.items():
        agent = declared.sample
        for feature in _features_in(agent.on_enter):
            if feature in ("say", "generate_reply") and declared is plan.entry:
                yield f"on_enter of {name!r}", "greeting"
            if feature != "generate_reply":  # There it only steers the first answer.
                yield f"on_enter of {name!r}", feature
        yield from ((f"on_exit of {name!r}", feature) for feature in _features_in(agent.on_exit))
        if agent.model:
            yield f"Agent {name!r}", "agent_model"
    if on_start := plan.app_spec.on_start:
        yield from (("on_start", feature) for feature in _features_in(on_start))


def _features_in(function: Any) -> list[str]:
    """Not those that it asks about with `session.can` first."""
    code = getattr(innermost(function), "__code__", None)
    words = set(_words(code)) if code else set()
    return [f for word, f in _FEATURES.items() if word in words and f"can.{f}" not in words]


def _words(code: CodeType) -> Iterator[str]:
    """Each name, each pair of neighbours such as `session.say`, and each keyword."""
    loads = (each.argval for each in dis.get_instructions(code) if "LOAD" in each.opname)
    names = [each[-1] if isinstance(each, tuple) and each else each for each in loads]
    yield from code.co_names
    yield from (f"{one}.{other}" for one, other in pairwise(names))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, tuple):
            yield from (f"{each}=" for each in constant)
