"""A conversation's own copy of an agent or toolset that was made before it began."""

import copy
from typing import Any

from toolspan.conversation.agent import Agent
from toolspan.conversation.codec import is_data
from toolspan.tools.holder import BOOKKEEPING
from toolspan.tools.toolset import Toolset


def renewed_agent(agent: Agent) -> Agent:
    """A template is copied. A subclass is constructed again, as it may have been used."""
    if type(agent) is not Agent:
        args, kwargs = agent._constructed_with
        return type(agent)(*args, **kwargs)
    own = Agent()
    own._given = agent._given
    for name, value in vars(agent).items():
        if name not in BOOKKEEPING:
            vars(own)[name] = value if name == "options" else _data_copy(value)
    return own


def renewed_toolset(toolset: Toolset) -> Toolset:
    """The constructor runs again, so that tools bind to the copy. Then the data is copied over."""
    args, kwargs = toolset._constructed_with
    own = type(toolset)(*args, **kwargs)
    for name, value in vars(toolset).items():
        is_bookkeeping = name in BOOKKEEPING or name in toolset._methods
        if not is_bookkeeping and (vars(own).get(name) is None or _is_all_data(value)):
            vars(own)[name] = _data_copy(value)
    if not own._given:  # They may have come from an iterator that is now spent.
        own._given = list(toolset._given)
    return own


def _is_all_data(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_all_data, value.values() if isinstance(value, dict) else value))
    return is_data(value)


def _data_copy(value: Any) -> Any:
    """Data is copied, and the live objects in it are shared."""
    if type(value) is dict:
        return {key: _data_copy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_data_copy, value))
    try:
        return copy.deepcopy(value) if is_data(value) else value
    except TypeError:  # A record that holds a connection is a live object.
        return value
