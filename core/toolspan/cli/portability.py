"""State that cannot travel, found without holding a conversation."""

import dataclasses
from collections import abc
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any

from pydantic import BaseModel

from toolspan.agents.agent import Agent
from toolspan.backends.protocol import Finding
from toolspan.context.host import Host
from toolspan.context.session import LiveSession
from toolspan.runtime.plan import Plan
from toolspan.state.classes import field_types
from toolspan.state.codec import is_data, is_data_type
from toolspan.state.keeper import Keeper
from toolspan.state.records import write_contents
from toolspan.state.travelling import TravellingCast
from toolspan.tools.annotations import mentioned_classes
from toolspan.tools.holder import ToolHolder
from toolspan.types.context import Caller
from toolspan.types.errors import StateError


def unstorable_state(plan: Plan) -> Iterator[Finding]:
    """State that cannot travel: in its first value, or by its declared types."""
    session = LiveSession(Caller(""), Host(), None)
    try:
        cast = Keeper(plan.app_spec, session, None).cast
        assert isinstance(cast, TravellingCast)
        for name, declared in plan.agents.items():
            if not declared.needs_arguments:
                cast.member(name)
        write_contents(cast, plan.entry.name)
        for entry in cast.directory.by_id.values():
            for name, value in entry.rebuilt.items():
                if not (callable(value) or is_data(value) or hasattr(Agent, name)):
                    yield Finding(
                        f"{type(entry.holder).__name__}.{name} is not plain data, so each request "
                        "gets a new one. Changes to it do not last."
                    )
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
            if not (is_vague or is_data_type(each) or issubclass(each, ToolHolder)):
                yield Finding(
                    f"{path}.{name} may hold a {each.__name__}, which cannot be stored. Keep live "
                    "objects in App(dependencies=...).",
                    is_error=True,
                )
            yield from _unstorable_fields(each, f"{path}.{name}", seen)
