"""State that cannot be stored, found without holding a conversation."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any

from toolspan.agents.probe import sample_of
from toolspan.backends.protocol import Finding
from toolspan.context.host import Host
from toolspan.context.session import LiveSession
from toolspan.objects.classes import Kind, layout_of
from toolspan.runtime.plan import Plan
from toolspan.state.classes import field_types
from toolspan.state.envelope import Progress
from toolspan.state.snapshot import StoredInstances
from toolspan.tools.annotations import mentioned_classes
from toolspan.types.context import Caller
from toolspan.types.errors import DefinitionError


def unstorable_state(plan: Plan) -> Iterator[Finding]:
    """State that cannot be stored: in its first value, or by its declared types."""
    session = LiveSession(Caller(""), Host(), None)
    instances = StoredInstances(plan.app_spec.shared, session, plan.app_spec.baselines)
    instances.begin()
    for name, spec in plan.agents.items():
        if not spec.needs_arguments:
            instances.bind(name)
        else:
            with suppress(DefinitionError, AttributeError):  # It cannot be made from blanks.
                sample = sample_of(spec.source, str, int)  # type: ignore[arg-type]
                instances.bound[name] = instances.adopt(sample)
    if error := instances.dump(Progress())[1]:
        yield Finding(str(error), is_error=True)
    recipes = {made.recipe: None for made in instances.recipes.made.values()}
    for recipe in (each for each in recipes if each.is_checked):
        yield Finding(
            f"The constructor of {type(recipe.root).__name__} makes something live, so it runs "
            "again on each request. A cached_property would make that only when it is used."
        )
    if id(session.userdata) not in instances.recipes.made:
        yield from _unstorable_fields(type(session.userdata), "userdata", set())


def _unstorable_fields(cls: type, path: str, seen: set[type]) -> Iterator[Finding]:
    if cls in seen or layout_of(cls).fields is None:
        return
    seen.add(cls)
    for name, hint in field_types(cls).items():
        for each in mentioned_classes(hint):
            is_vague = each in (Any, object, type, UnionType, Annotated) or inspect.isabstract(each)
            if layout_of(each).kind is Kind.LIVE and not is_vague:
                yield Finding(
                    f"{path}.{name} may hold a {each.__name__}, which cannot be stored. Keep live "
                    "objects in App(dependencies=...).",
                    is_error=True,
                )
            yield from _unstorable_fields(each, f"{path}.{name}", seen)
