"""A conversation's own copies of the agents, toolsets and toolkits that existed before it."""

import copy
import threading
from collections.abc import Callable, Container
from functools import partial
from types import MethodType
from typing import Any, TypeVar

from toolspan.agents.agent import Agent
from toolspan.agents.shared import SharedObjects
from toolspan.objects.building import set_attributes
from toolspan.objects.classes import Kind, is_holder, is_toolkit, layout_of
from toolspan.objects.contents import attributes_of, holds_live, is_mutable, is_only_data, same
from toolspan.objects.copying import Copier, copy_class_members, rebound
from toolspan.objects.scalars import JSON_SCALARS
from toolspan.tools.holder import CONTAINERS, SEARCH_DEPTH, ToolHolder, holder_of
from toolspan.tools.tool import Tool

T = TypeVar("T")


class Templates:
    """Makes each copy when it is first needed, and tells `on_copy` of it and its template."""

    def __init__(
        self,
        shared: SharedObjects,
        dependency_ids: Container[int],
        on_copy: Callable[[Any, Any], None],
    ) -> None:
        self._shared, self._dependency_ids, self._on_copy = shared, dependency_ids, on_copy
        self.lock = threading.RLock()
        """Held while an agent or a copy is made, since the sync tools of a batch run in threads."""
        self.copies: dict[int, Any] = {}
        """Each copy, by the id of its template."""
        self.originals: dict[int, Any] = {}
        """Each template, by the id of its copy."""

    def add(self, template: Any, own: T) -> T:
        """Take `own` for the conversation's copy of the template."""
        self.copies[id(template)], self.originals[id(own)] = own, template
        return own

    def own(self, holder: Any) -> Any:
        """The conversation's copy of a template. Anything else is its own already."""
        if getattr(holder, "shared", False) is True or id(holder) in self._dependency_ids:
            return holder
        with self.lock:
            if not self.is_template(holder):
                return self.localised(holder)
            if id(holder) not in self.copies:
                self._make_copy(holder)
            return self.copies[id(holder)]

    def _make_copy(self, template: Any) -> None:
        cls: Any = type(template)
        if is_toolkit(template):
            own = self.add(template, object.__new__(cls))
            set_attributes(own, self.copied(attributes_of(template), template, own))
        else:
            own = self.add(template, cls.__new__(cls))
            self._construct_like(own, template)
        self._on_copy(self.localised(own), template)

    def is_template(self, holder: Any) -> bool:
        """Whether it existed before any conversation."""
        if is_toolkit(holder):
            return id(holder) in self._shared.by_id
        return not holder._is_local and holder._serial < self._shared.registry.serial

    def localised(self, holder: T) -> T:
        """Point the holder's tools and attributes away from templates, once."""
        if is_toolkit(holder):
            copy_class_members(holder)
        elif isinstance(holder, ToolHolder) and not holder._is_local:
            holder._is_local = True
            copy_class_members(holder)  # A dataclass's constructor puts the class's own back.
            self._shared.unshare(holder, self._dependency_ids)
            for name, value in attributes_of(holder).items():
                # Among the tools a toolkit stays, so that it need not be imported again.
                own = self.with_own_toolsets(value, toolkits=name != "_given")
                if own is not value:
                    object.__setattr__(holder, name, own)
        return holder

    def with_own_toolsets(
        self, value: Any, depth: int = SEARCH_DEPTH, *, toolkits: bool = False
    ) -> Any:
        """The value with toolsets, and tools bound to them, swapped for the conversation's."""
        if type(value) in CONTAINERS:
            if not depth or id(value) in self._dependency_ids:
                return value
            old = list(value.values() if type(value) is dict else value)
            new = [self.with_own_toolsets(item, depth - 1, toolkits=toolkits) for item in old]
            if all(map(lambda one, other: one is other, old, new)):
                return value
            return dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)
        if is_toolkit(value):
            return self.own(value) if toolkits or not self.is_template(value) else value
        holder = holder_of(value)
        if holder is None or isinstance(value, Agent):  # An agent is copied at the handoff.
            return value
        if (own := self.own(holder)) is holder:
            return value
        if isinstance(value, Tool):
            return value.rebound(own)
        return own if value is holder else MethodType(value.__func__, own)

    def on_own_toolkit(self, tool: Tool) -> Tool:
        """An imported tool that works on this conversation's copy of its toolkit."""
        template = self.originals.get(id(tool.toolkit), tool.toolkit)
        if template is None or (toolkit := self.own(template)) is template:
            return tool
        own = copy.copy(tool)
        # A function may hold a part of the toolkit directly, as `self.cart.add` does.
        for data, copied in _with_copies(template, toolkit):
            own.function = rebound(own.function, data, copied)
        return own

    def new_agent_like(self, agent: Agent) -> Agent:
        """An agent like this one, for this conversation alone."""
        if type(agent) is not Agent:  # It may have served another caller, so only arguments count.
            return self.first_call(agent, self.with_own_toolsets)()  # type: ignore[no-any-return]
        own, attributes = Agent.__new__(Agent), attributes_of(agent)
        own._given = attributes.pop("_given")
        vars(own).update(self.copied(attributes, agent, own))
        return own

    def copied(self, attributes: dict[str, Any], old: Any, new: Any) -> dict[str, Any]:
        """Attributes of the template `old`, for its copy `new`."""
        if JSON_SCALARS.issuperset(map(type, attributes.values())):
            return attributes

        def substitute(value: Any) -> Any:
            is_global = id(value) in self._shared.global_ids and not is_holder(value)
            if is_global and (is_toolkit(old) or _is_shared_not_copied(value)):
                return value
            if holder_of(value) is old or (type(value) is MethodType and value.__self__ is old):
                return value.rebound(new) if isinstance(value, Tool) else None
            local = partial(self.with_own_toolsets, toolkits=is_toolkit(old))
            return self._substitute(value, local)

        copier = Copier(substitute)
        copier.pair(old, new)
        copies = {name: copier.copy(each) for name, each in attributes.items()}
        return {k: rebound(v, old, new) for k, v in copies.items()} if is_toolkit(old) else copies

    def first_call(self, holder: ToolHolder, local: Callable[[Any], Any]) -> partial[Any]:
        """The call that constructed it, with the data among its arguments copied."""
        copier = Copier(lambda v: v if _is_shared_not_copied(v) else self._substitute(v, local))
        for given, as_given in holder._lists_given:
            if id(given) not in self._dependency_ids:
                copier.pair(given, copier.copy(as_given))
        call = holder._call
        return partial(call.func, *copier.copy(call.args), **copier.copy(dict(call.keywords)))

    def _substitute(self, value: Any, local: Callable[[Any], Any]) -> Any:
        if id(value) in self._dependency_ids:
            return value
        if callable(value) or is_holder(value):
            return local(value)
        return None

    def _construct_like(self, own: ToolHolder, template: ToolHolder) -> None:
        """Run the constructor, so that tools bind to the copy, and then copy later changes."""
        call = self.first_call(template, self.with_own_toolsets)
        type(own).__init__(own, *call.args, **call.keywords)
        own._call, own._lists_given = template._call, template._lists_given
        made, changed = attributes_of(own), {}
        for name, value in attributes_of(template).items():
            if made.get(name) is None and _is_shared_not_copied(value):
                vars(own)[name] = value
            elif made.get(name) is None or (is_only_data(value) and not same(made[name], value)):
                changed[name] = value
        if made.keys() & changed.keys():
            # What differs between any two, such as a new id, is not a change to the template.
            again = attributes_of(self.first_call(template, lambda value: value)())
            changed = {k: v for k, v in changed.items() if same(made.get(k), again.get(k))}
        for name, value in self.copied(changed, template, own).items():
            # Skip an empty value if the class body has since given the copy one that is not empty.
            if value or not made.get(name) or not hasattr(type(own), name):
                object.__setattr__(own, name, value)
        own._given = own._given or list(template._given)  # They may have come from an iterator.


def _with_copies(template: Any, own: Any) -> list[tuple[Any, Any]]:
    """The template and what its attributes lead to, each with its counterpart in the copy."""
    pairs, seen = [(template, own)], {id(template)}
    for old, new in pairs:
        copies = attributes_of(new)
        for name, data in attributes_of(old).items():
            copied = copies.get(name, data)
            is_copy = copied is not data and type(copied) is type(data) and is_mutable(data)
            if is_copy and id(data) not in seen:
                seen.add(id(data))
                pairs.append((data, copied))
    return pairs


def _is_shared_not_copied(value: Any) -> bool:
    """Whether a template's copies all share this object, as they do a client but not data."""
    layout = layout_of(type(value))
    if layout.kind not in (Kind.OBJECT, Kind.LIBRARY) or is_holder(value):
        return False
    return (layout.fields is None and layout.base is None) or holds_live(value)
