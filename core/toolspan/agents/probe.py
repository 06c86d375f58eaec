"""Construct an agent before any conversation has given it arguments."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from toolspan.agents.agent import Agent
from toolspan.types.errors import DefinitionError


class Blank(str):
    """Stands in for a constructor argument that only a running conversation has."""

    def __getattr__(self, name: str) -> "Blank":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> "Blank":
        return self

    def __call__(self, *args: object, **kwargs: object) -> "Blank":
        return self

    def __format__(self, spec: str) -> str:
        return ""


class BlankNumber(int):
    """Stands in for such an argument if it is annotated as a number."""


def required_parameters(factory: Callable[..., Any]) -> list[inspect.Parameter]:
    """What a class or factory cannot be called without."""
    target = factory.__init__ if isinstance(factory, type) else factory  # type: ignore[misc]
    parameters = list(inspect.signature(target).parameters.values())[isinstance(factory, type) :]
    return [
        each
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def sample_of(
    factory: Callable[..., Agent], text: type[str] = Blank, number: type[int] = BlankNumber
) -> Agent:
    """An instance to learn the name and tools from. Its arguments are of those two types."""
    required = required_parameters(factory)
    numbers = (int, float, "int", "float")
    blanks = {each.name: number() if each.annotation in numbers else text() for each in required}
    args = [blanks.pop(each.name) for each in required if each.kind is each.POSITIONAL_ONLY]
    try:
        agent = factory(*args, **blanks)
    except Exception as error:
        if not (required and isinstance(factory, type)):
            name = getattr(factory, "__name__", factory)
            raise DefinitionError(f"The agent {name} cannot be constructed: {error!r}") from error
        agent = factory.__new__(factory)  # type: ignore[call-overload]  # Its methods still show.
    if not isinstance(agent, Agent):
        raise DefinitionError(f"The factory {factory!r} gave {agent!r}, which is not an Agent.")
    return agent


def named_in_constructor(cls: type) -> Iterator[Any]:
    """The globals and closure values that a constructor mentions, on whichever branch."""
    for base in cls.__mro__:
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            with contextlib.suppress(ValueError):  # A closure's cell is not assigned yet.
                found = inspect.getclosurevars(constructor)
                for value in (*found.globals.values(), *found.nonlocals.values()):
                    yield from value if isinstance(value, list | tuple) else [value]
