"""What an app uses that a backend lacks, found without holding a conversation."""

import dataclasses
from collections import abc
from collections.abc import Iterator
from types import CodeType, UnionType
from typing import Annotated, Any

from pydantic import BaseModel

from toolspan.backends.protocol import Finding
from toolspan.context.host import Host
from toolspan.context.session import LiveSession
from toolspan.conversation.agent import Agent
from toolspan.conversation.classes import field_types
from toolspan.conversation.codec import is_data_type
from toolspan.conversation.keeper import Keeper
from toolspan.conversation.plan import Plan
from toolspan.conversation.state import write_contents
from toolspan.conversation.travelling import TravellingCast
from toolspan.tools.annotations import innermost, mentioned_classes
from toolspan.types.capabilities import Capabilities
from toolspan.types.context import Caller
from toolspan.types.errors import StateError

# A name in users' code: the feature behind it, and whether the call fails without that feature.
_USES = {
    "say": ("say", True),
    "generate_reply": ("generate_reply", False),
    "end": ("end", True),
    "transfer": ("transfer", True),
    "media": ("media", False),
    "wait_for_playout": ("playout", False),
    "disallow_interruptions": ("interruption", False),
    "speech_handle": ("interruption", False),
}
_INSTEAD = {
    "greeting": "so it is heard with the first answer",
    "generate_reply": "so at most it steers the answer that follows the tool",
    "media": "so some media cannot be carried",
}


def absent_features(plan: Plan, capabilities: Capabilities) -> Iterator[Finding]:
    """Features in use that are absent. It reads tools and hooks, but not the helpers they call."""
    for where, feature, fails in _uses(plan):
        if not capabilities.has(feature):
            failure = f"so it will fail. Ask session.can({feature!r}) first"
            effect = failure if fails else _INSTEAD.get(feature, "so it is ignored")
            yield Finding(f"{where} uses {feature}, which is absent here, {effect}.", fails)


def _uses(plan: Plan) -> Iterator[tuple[str, str, bool]]:
    for tool in plan.tools:
        yield from _uses_in(f"Tool {tool.name!r}", tool.function)
        if tool.filler:
            yield f"Tool {tool.name!r}", "filler", False
    for name, declared in plan.agents.items():
        agent = declared.sample
        for where, feature, fails in _uses_in(f"on_enter of {name!r}", agent.on_enter):
            if feature in ("say", "generate_reply") and declared is plan.entry:
                yield where, "greeting", False
            if feature != "generate_reply":  # There it only steers the first answer.
                yield where, feature, fails
        yield from _uses_in(f"on_exit of {name!r}", agent.on_exit)
        if agent.model:
            yield f"Agent {name!r}", "agent_model", False
    if plan.blueprint.on_start:
        yield from _uses_in("on_start", plan.blueprint.on_start)


def _uses_in(where: str, function: Any) -> Iterator[tuple[str, str, bool]]:
    code = getattr(innermost(function), "__code__", None)
    words = set(_words(code)) if code else set()
    for word, (feature, fails) in _USES.items():
        on_session = "session" in words or not fails
        if word in words and on_session and not {"can", f"'{feature}'"} <= words:
            yield where, feature, fails


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        else:
            yield from map(repr, constant if isinstance(constant, tuple) else [constant])
        if isinstance(constant, tuple) and "media" in constant:  # The keyword of ToolResult.
            yield "media"


def unstorable_state(plan: Plan) -> Iterator[Finding]:
    """State that cannot travel: in its first value, or by its declared types."""
    session = LiveSession(Caller(""), Host(), None)
    try:
        cast = Keeper(plan.blueprint, session, None).cast
        assert isinstance(cast, TravellingCast)
        for name, declared in plan.agents.items():
            if not declared.needs_arguments:
                cast.member(name)
        write_contents(cast, plan.entry.name)
    except StateError as error:
        yield Finding(str(error), is_error=True)
    yield from _unstorable_fields(type(session.userdata), "userdata", set())


def _unstorable_fields(cls: type, path: str, seen: set[type]) -> Iterator[Finding]:
    if cls in seen or not (dataclasses.is_dataclass(cls) or issubclass(cls, BaseModel)):
        return
    seen.add(cls)
    for name, hint in field_types(cls).items():
        for each in mentioned_classes(hint):
            is_vague = (
                each in (Any, object, UnionType, Annotated) or each.__module__ == abc.__name__
            )
            if not (is_vague or is_data_type(each) or issubclass(each, Agent)):
                yield Finding(
                    f"{path}.{name} may hold a {each.__name__}, which cannot be stored. Keep live "
                    "objects in App(dependencies=...).",
                    is_error=True,
                )
            yield from _unstorable_fields(each, f"{path}.{name}", seen)
