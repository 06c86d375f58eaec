"""A conversation's own copies of the toolsets that existed before it began."""

import copy
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

from toolspan.agents.agent import Agent
from toolspan.state.codec import is_data
from toolspan.tools.holder import CONTAINERS, SEARCH_DEPTH, ToolHolder, holder_of
from toolspan.tools.tool import Tool

H = TypeVar("H", bound=ToolHolder)


class Copier:
    """Whatever was constructed before `born` is a template. What is in `kept` is never copied."""

    def __init__(
        self, born: int, kept: dict[int, Any], on_copy: Callable[[ToolHolder, ToolHolder], None]
    ) -> None:
        self._born, self._kept, self._on_copy = born, kept, on_copy
        self._copies: dict[int, Any] = {}

    def own(self, holder: H) -> H:
        """The conversation's copy of a template. Any other holder is its own already."""
        if getattr(holder, "shared", False) is True or id(holder) in self._kept:
            return holder
        if holder._born > self._born:
            return self.localised(holder)
        if id(holder) not in self._copies:
            self._copies[id(holder)] = own = type(holder).__new__(type(holder))
            self._fill(own, holder)
            self._on_copy(holder, self.localised(own))
        return self._copies[id(holder)]  # type: ignore[no-any-return]

    def localised(self, holder: H) -> H:
        """Point the holder's tools and attributes away from templates, once."""
        if not holder._is_local:
            holder._is_local = True
            for name, value in (("_given", holder._given), *holder._attributes().items()):
                if (local := self.local(value)) is not value:
                    vars(holder)[name] = local
        return holder

    def local(self, value: Any, depth: int = SEARCH_DEPTH) -> Any:
        """The value with toolsets, and tools bound to them, swapped for the conversation's."""
        if type(value) in CONTAINERS:
            if not depth or id(value) in self._kept:
                return value
            old = list(value.values() if type(value) is dict else value)
            new = [self.local(item, depth - 1) for item in old]
            if all(map(lambda one, other: one is other, old, new)):
                return value
            return dict(zip(value, new, strict=True)) if type(value) is dict else type(value)(new)
        holder = holder_of(value)
        if holder is None or isinstance(value, Agent):  # A handoff gives each caller their own.
            return value
        if (own := self.own(holder)) is holder:
            return value
        if isinstance(value, Tool):
            return value.rebound(own)
        return own if value is holder else MethodType(value.__func__, own)

    def renewed(self, agent: Agent) -> Agent:
        """An agent like this one, for this conversation alone."""
        own = type(agent).__new__(type(agent))
        if type(agent) is Agent:
            own._given = agent._given
            vars(own).update(self._copied(agent._attributes(), dict(self._kept)))
        else:  # It may have served another caller, so only its arguments count.
            own._construct(*self._arguments(agent, dict(self._kept)))
        return own

    def _fill(self, own: ToolHolder, template: ToolHolder) -> None:
        """The constructor runs again, so that tools bind to the copy. Then data is copied over."""
        memo = dict(self._kept)
        own._construct(*self._arguments(template, memo))
        for name, value in template._attributes().items():
            if name in own._defaults and not value:  # The class's may have been filled since.
                continue
            made = vars(own).get(name)
            if made is None or (_is_only_data(value) and made != value):
                vars(own)[name] = self._copied(value, memo)
        if not own._given:  # They may have come from an iterator that is now spent.
            own._given = list(template._given)

    def _arguments(self, holder: ToolHolder, memo: dict[int, Any]) -> Any:
        def as_given(value: Any) -> Any:
            is_kept = id(value) in self._kept
            return self._copied(value if is_kept else holder._snapshots.get(id(value), value), memo)

        args, kwargs = holder._arguments
        return map(as_given, args), {name: as_given(value) for name, value in kwargs.items()}

    def _copied(self, value: Any, memo: dict[int, Any]) -> Any:
        """Data is copied, and the live objects in it are shared."""
        if type(value) is str:  # Every request copies an agent's name and instructions.
            return value
        if id(value) in memo:
            return memo[id(value)]
        if type(value) is dict:
            return {key: self._copied(item, memo) for key, item in value.items()}
        if type(value) in CONTAINERS:
            return type(value)(self._copied(item, memo) for item in value)
        try:
            return copy.deepcopy(value, memo) if is_data(value) else self.local(value)
        except TypeError:  # A record that holds a connection is a live object.
            return value


def _is_only_data(value: Any) -> bool:
    if type(value) in CONTAINERS:
        return all(map(_is_only_data, value.values() if type(value) is dict else value))
    return is_data(value)
