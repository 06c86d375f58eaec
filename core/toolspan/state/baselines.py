"""What an object looks like in today's program, before any conversation has changed it.

Settings and secrets that are as the baseline has them are not stored, and an attribute that a
deploy adds comes from there.
"""

from collections.abc import Container, Mapping
from types import FunctionType, MappingProxyType
from typing import Any, NamedTuple

from toolspan.agents.agent import Agent
from toolspan.agents.probe import Blank, BlankNumber
from toolspan.agents.shared import SharedObjects
from toolspan.objects.classes import Kind, is_toolkit, layout_of
from toolspan.objects.contents import (
    FIELDS_SET,
    attributes_of,
    holds_live,
    is_live,
    reachable,
    same,
)
from toolspan.objects.copying import Copier, mutable_members
from toolspan.objects.labels import labelled
from toolspan.objects.secrets import (
    contains_secret,
    is_secret,
    loads_secrets,
    may_name_secret,
    text_looks_like_key,
)
from toolspan.state.classes import Classes
from toolspan.tools.annotations import innermost
from toolspan.tools.holder import ToolHolder
from toolspan.tools.toolset import Toolset

AGENT_SETTINGS = ("name", "instructions", "model", "options", "history_limit")
_TOOLSET_SETTINGS = ("id", "include", "exclude")
_MAX_FOR_A_CLASS = 16


class Baseline(NamedTuple):
    name: str | None
    """Its name among the samples. With none, it is what a constructor made when it ran again."""
    attributes: Mapping[str, Any]
    settings: frozenset[str]
    """The attributes that are left out while they are unchanged."""
    tools: Mapping[str, Any] = MappingProxyType({})
    """What an agent or toolset was given, by label."""
    closures: frozenset[str] = frozenset()
    """The attributes and tools with closures. They may refer to the sample, so are not copied."""
    fixed: list[Any] | None = None
    """An agent's given tools, if all conversations share that very list."""


NO_BASELINE = Baseline(None, {}, frozenset())


def baseline_hiding_keys(value: Any, name: str | None = None) -> Baseline:
    """A baseline for an object with a client in it. Any text like a key counts as a setting."""
    attributes = attributes_of(value)
    keys = {
        key for key, each in attributes.items() if any(map(text_looks_like_key, reachable(each)))
    }
    return Baseline(
        name, attributes, frozenset((keys | _secret_attributes(attributes)) - {FIELDS_SET})
    )


def _secret_attributes(attributes: dict[str, Any]) -> set[str]:
    """The names of the attributes that are secrets, or containers with one at any depth."""
    found = set()
    for name, value in attributes.items():
        parts = list(reachable(value)) if type(value) in (dict, list, tuple) else [value]
        has_key = may_name_secret(name) and any(map(text_looks_like_key, parts))
        dicts = (each for each in parts if type(each) is dict)
        if has_key or is_secret(name, value) or any(map(contains_secret, dicts)):
            found.add(name)
    return found


def _of_sample(name: str, value: Any, global_ids: Container[int]) -> Baseline:
    is_holder = isinstance(value, ToolHolder)
    if is_toolkit(value) or (not is_holder and name != "userdata" and holds_live(value)):
        return baseline_hiding_keys(value, name)
    cls: Any = type(value)
    attributes, members = attributes_of(value), mutable_members(cls)
    settings = _secret_attributes(attributes)
    if is_holder:
        settings.update(AGENT_SETTINGS if isinstance(value, Agent) else _TOOLSET_SETTINGS)
    if layout_of(cls).fields is None:
        settings.update(members)
        if not is_holder:  # Only a conversation's instance is given its own.
            attributes = Copier(lambda _: None).copy(members) | attributes
    known = {k: each for k, each in attributes.items() if not isinstance(each, Blank | BlankNumber)}
    tools = labelled(known.pop("_given")) if is_holder else {}
    made = {} if type(value) in (Agent, Toolset) else known | tools
    closures = frozenset(key for key, each in made.items() if _holds_closure(each, global_ids))
    return Baseline(name, known, frozenset(settings & known.keys()), tools, closures)


def _holds_closure(value: Any, global_ids: Container[int]) -> bool:
    if id(value) in global_ids or isinstance(value, ToolHolder):
        return False
    functions = (innermost(each) for each in reachable(value) if callable(each))
    return any(type(each) is FunctionType and each.__closure__ for each in functions)


class Baselines:
    """A baseline for each object in the samples and templates, shared by all conversations."""

    def __init__(self, shared: SharedObjects) -> None:
        self.classes = Classes()
        self.by_name: dict[str, Baseline] = {}
        self.by_class: dict[type, list[Baseline]] = {}
        self.samples, self.origins = shared.samples, shared.origins
        self.current_name = shared.toolsets.current
        for name, value in shared.samples.items():
            self.classes.learn(cls := type(value))
            if layout_of(cls).kind in (Kind.OBJECT, Kind.LIBRARY) and not is_live(value):
                others = self.by_class.setdefault(cls, [])
                if len(others) < _MAX_FOR_A_CLASS or isinstance(value, ToolHolder):
                    self.by_name[name] = _of_sample(name, value, shared.global_ids)
                    others.append(self.by_name[name])
        for spec in shared.registry.agents.values():
            name = shared.by_id[id(spec.sample)]
            if not self.by_name[name].closures:
                self.by_name[name] = self.by_name[name]._replace(fixed=spec.fixed)
        for value in shared.by_name.values():
            if issubclass(type(value), type) and "<locals>" in value.__qualname__:
                self.classes.learn(value)  # No import would find it.

    def is_plain_record(self, cls: type) -> bool:
        """Whether it is a dataclass or model of the app's whose instances are just their fields."""
        layout = layout_of(cls)
        if layout.kind is not Kind.OBJECT or layout.fields is None or layout.base or layout.cached:
            return False
        has_settings = any(each.settings for each in self.by_class.get(cls, ()))
        return not (has_settings or loads_secrets(cls) or issubclass(cls, ToolHolder))

    def nearest(self, cls: type, attributes: Mapping[str, Any]) -> Baseline:
        """The sample of that class whose settings these attributes share most."""

        def likeness(baseline: Baseline) -> int:
            shared = sum(same(attributes.get(k), baseline.attributes[k]) for k in baseline.settings)
            return shared + (labelled(attributes.get("_given", [])).keys() == baseline.tools.keys())

        known = self.by_class.get(cls) or [NO_BASELINE]
        return max(known, key=likeness) if len(known) > 1 else known[0]

    def find(self, cls: type, name: str | None) -> Baseline:
        """The baseline of that name, or if a deploy has moved it, the only one of that class."""
        name = name and self.current_name(name)
        if name in self.by_name and type(self.samples[name]) is cls:
            return self.by_name[name]
        known = self.by_class.get(cls) or [NO_BASELINE]
        return known[0] if name is None or len(known) == 1 else NO_BASELINE
