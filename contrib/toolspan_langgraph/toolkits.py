"""Which object holds an imported tool's data, so that each conversation can have a copy."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.tools import BaseTool, BaseToolkit

from toolspan import DefinitionError
from toolspan.adapter.helpers import is_mutable


def functions_of(tool: BaseTool) -> dict[str, Any]:
    """The functions that a tool was made from, by field. A subclass with methods has none."""
    return {name: each for name in ("func", "coroutine") if (each := getattr(tool, name, None))}


def owner_of(
    source: BaseTool, toolkit: BaseToolkit | None, functions: dict[str, Any]
) -> tuple[Any, Callable[[], BaseTool]]:
    """What holds the tool's data, and a function that gives the tool which works on that.

    Core replaces the partial's arguments with this conversation's copies.
    """
    held = [*_attributes(source).values(), *(e for f in functions.values() for e in _held_by(f))]
    toolkit = toolkit or next((each for each in held if isinstance(each, BaseToolkit)), None)
    if toolkit is not None:
        # A function tool can be rebound to the toolkit's copy. A BaseTool subclass cannot, so it
        # is taken from get_tools() on the copy.
        linked = {*_data_of(toolkit)} if functions else {*_data_of(toolkit), id(toolkit)}
        if linked & set(map(id, held)):
            return toolkit, partial(_member, toolkit, source.name)
    return toolkit if functions else source, partial(_with_functions, source, **functions)


def _held_by(function: Any) -> Iterator[Any]:
    """The objects that a method, a partial or a closure works on."""
    function = inspect.unwrap(function, stop=inspect.ismethod)
    if inspect.ismethod(function):
        yield function.__self__
    elif isinstance(function, partial):
        yield from (*_held_by(function.func), *function.args, *function.keywords.values())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is empty.
            yield cell.cell_contents


def _attributes(model: Any) -> dict[str, Any]:
    """The attributes of a tool or toolkit, less the fields that every BaseTool has."""
    attributes = vars(model) | (model.__pydantic_private__ or {})
    return {name: each for name, each in attributes.items() if name not in BaseTool.model_fields}


def _with_functions(source: BaseTool, **functions: Any) -> BaseTool:
    is_same = all(getattr(source, name) is each for name, each in functions.items())
    return source if is_same else source.model_copy(update=functions)


def _member(toolkit: BaseToolkit, name: str) -> BaseTool:
    return next(each for each in toolkit.get_tools() if each.name == name)


def _data_of(model: Any) -> dict[int, str]:
    """The name of each attribute that holds changeable data, by the id of that data."""
    return {
        id(value): name
        for name, value in _attributes(model).items()
        if isinstance(value, BaseToolkit) or is_mutable(value)
    }


def refuse_loose_data(toolkit: BaseToolkit, members: list[BaseTool]) -> None:
    """A toolkit's data is copied whole, so it must not be split between it and its tools."""
    kept, seen = {id(toolkit), *_data_of(toolkit)}, set[int]()
    for member in members:
        data = _data_of(member)
        loose = data.keys() - kept
        uses_toolkit_data, shared_with_others = data.keys() & kept, loose & seen
        if split := loose if uses_toolkit_data else shared_with_others:
            raise DefinitionError(
                f"Tool {member.name!r} has data in `{data[min(split)]}` that its toolkit does not "
                f"hold, so a conversation could not keep it. Make it a field of "
                f"{type(toolkit).__name__}, and pass it to the tool in get_tools()."
            )
        seen |= loose
        for function in functions_of(member).values():
            if any(_is_container(each) and id(each) not in kept for each in _held_by(function)):
                raise DefinitionError(
                    f"Tool {member.name!r} works on data that its toolkit does not hold, so all "
                    f"callers would share it. Make it a field of {type(toolkit).__name__}."
                )


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict | set)
