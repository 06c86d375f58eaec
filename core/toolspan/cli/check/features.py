"""Which features an app uses, read from the code of its tools and hooks."""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType
from typing import Any

from toolspan.agents.continuation import begins_task, continuations
from toolspan.backends.protocol import Finding
from toolspan.runtime.plan import Plan
from toolspan.tools.annotations import innermost
from toolspan.tools.mentions import code_objects
from toolspan.types.capabilities import Capabilities

# What users write, and the feature behind it. `f(keyword=)` is a call with that keyword.
_FEATURES = {
    "session.say": "say",
    "session.generate_reply": "generate_reply",
    "session.end": "end",
    "session.transfer": "transfer",
    "ctx.media": "media",
    "context.media": "media",
    "ToolResult(media=)": "media",
    "session.send_event": "events",
    "transfer(briefing=)": "warm_transfer",
    "say(interruptible=)": "uninterruptible",
    "wait_for_playout": "playout",
    "disallow_interruptions": "interruption",
    "speech_handle": "interruption",
}
_FAILING = ("say", "end", "transfer", "warm_transfer")
_INSTEAD = {
    "greeting": "so it is heard with the first answer",
    "generate_reply": "so at most it steers the answer that follows the tool",
    "media": "so some media cannot be carried",
    "events": "so no page receives them",
    "speak_up": "so its result is not reported until the next request",
    "uninterruptible": "so the caller may cut it off",
    "history_limit": "so it is shown the whole history",
}


def absent_features(plan: Plan, capabilities: Capabilities) -> Iterator[Finding]:
    """Features in use that are absent. The functions that tools and hooks call are not read."""
    for where, feature in _uses(plan):
        if not capabilities.has(feature):
            effect = _INSTEAD.get(feature, "so it is ignored")
            if fails := feature in _FAILING:
                effect = f"so it will fail. Ask session.can({feature!r}) first"
            yield Finding(f"{where} uses {feature}, which is absent here, {effect}.", fails)
    for where, function in app_functions(plan):
        words = names_used_by(function)
        if "session.summarize" in words and plan.model is None:
            yield Finding(f"{where} uses summarize, which needs [model] in toolspan.toml.", True)
        if "ToolResult(native=)" in words and "session.backend" not in words:
            yield Finding(
                f"{where} returns a native action, which is an error on any backend but its own. "
                "Look at session.backend first."
            )


def app_functions(plan: Plan) -> Iterator[tuple[str, Any]]:
    """The app's tools, what follows their tasks, and its hooks, each with its name in words."""
    owners = {tool: type(spec.sample) for spec in plan.agents.values() for tool in spec.tools}
    for tool in plan.tools:
        yield f"Tool {tool.name!r}", tool.function
        if begins_task(tool.signature.targets):
            later = continuations(tool.function, owners.get(tool))
            yield from ((f"Function {each.__name__!r}", each) for each in later)
    for name in ("on_start", "on_message", "on_end"):
        if hook := getattr(plan.app_spec, name):
            yield name, hook


def _uses(plan: Plan) -> Iterator[tuple[str, str]]:
    for where, function in app_functions(plan):
        yield from ((where, feature) for feature in _features_in(function))
    for tool in plan.tools:
        if tool.filler:
            yield f"Tool {tool.name!r}", "filler"
        if tool.background:
            yield f"Background tool {tool.name!r}", "speak_up"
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
        if agent.history_limit is not None:
            yield f"Agent {name!r}", "history_limit"
    for feature in ("idle", "hints", "pronounce"):
        if getattr(plan.app_spec, feature):
            yield "The app", feature


def _features_in(function: Any) -> list[str]:
    """The features that it uses, except those that it asks about with `session.can`."""
    words = names_used_by(function)
    return [f for word, f in _FEATURES.items() if word in words and f"can.{f}" not in words]


def names_used_by(function: Any) -> set[str]:
    code = getattr(innermost(function), "__code__", None)
    return {word for each in code_objects(code) for word in _words(each)} if code else set()


def instructions_of(function: Any) -> list[dis.Instruction]:
    code = getattr(function, "__code__", None)
    found = (
        each for part in (code_objects(code) if code else ()) for each in dis.get_instructions(part)
    )
    return [each for each in found if each.opname != "EXTENDED_ARG"]


def _words(code: CodeType) -> Iterator[str]:
    """Each name, each pair such as `session.say`, each `f(keyword=)`, and `userdata=` if set."""
    loads = (each.argval for each in dis.get_instructions(code) if "LOAD" in each.opname)
    names = [each[-1] if isinstance(each, tuple) and each else each for each in loads]
    yield from code.co_names
    stores = (each for each in dis.get_instructions(code) if each.opname == "STORE_ATTR")
    yield from (f"{each.argval}=" for each in stores if each.argval == "userdata")
    yield from (f"{one}.{other}" for one, other in pairwise(names))
    yield from _keyword_calls(code)


def _keyword_calls(code: CodeType) -> Iterator[str]:
    """Each `f(keyword=)`. A call's instruction has the same start in the source as `f` has."""
    name_at: dict[object, str] = {}
    for each, following in pairwise(dis.get_instructions(code)):
        start = each.positions and (each.positions.lineno, each.positions.col_offset)
        if each.opname == "KW_NAMES" or following.opname == "CALL_KW":  # The latter since 3.13.
            yield from (f"{name_at.get(start)}({key}=)" for key in code.co_consts[each.arg or 0])
        elif "LOAD" in each.opname and isinstance(each.argval, str):
            name_at[start] = each.argval
