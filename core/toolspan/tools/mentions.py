"""What a function's code refers to, found without running or importing anything."""

import dis
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple


class _References(NamedTuple):
    dotted_names: list[list[str]]
    """Each global or closure name, with the attributes that are read from it in a row."""
    imports: list[tuple[str, str]]
    """The module and the name of each `from module import name`."""


def closure_values(function: FunctionType) -> dict[str, Any]:
    """The function's closure variables, apart from those that are not assigned yet."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def mentioned(function: FunctionType) -> Iterator[Any]:
    """The globals and closure values that it uses, with attributes of modules and classes followed.

    `Menu.prices` gives the prices and not `Menu`, but a class or static method gives its class.
    """
    closure = closure_values(function)
    for name, *attributes in _references(function.__code__).dotted_names:
        value = closure.get(name, function.__globals__.get(name))
        for attribute in attributes:
            if not issubclass(type(value), type | ModuleType):  # isinstance would wake a proxy.
                break
            member = inspect.getattr_static(value, attribute, None)
            if type(member) in (classmethod, staticmethod):
                break
            value = member
        if value is not None:
            yield value


def imported_by(function: FunctionType) -> Iterator[Any]:
    """What its own `from module import name` statements give, if the module is loaded already."""
    for module, name in _references(function.__code__).imports:
        with suppress(ImportError, KeyError):
            package = function.__globals__.get("__package__")
            yield vars(sys.modules[resolve_name(module, package)])[name]


def names_in(function: Any) -> list[str]:
    """The global and attribute names in a function's code."""
    codes = code_objects(function.__code__) if inspect.isfunction(function) else []
    return list(dict.fromkeys(name for code in codes for name in code.co_names))


def code_objects(code: CodeType) -> list[CodeType]:
    """The code, and that of the functions and comprehensions in it."""
    for each in (codes := [code]):
        codes += filter(inspect.iscode, each.co_consts)
    return codes


@lru_cache(4096)
def _references(code: CodeType) -> _References:
    found = _References([], [])
    steps = [step for each in code_objects(code) for step in dis.get_instructions(each)]
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    dotted_name, module = list[str](), ""
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            found.dotted_names.append(dotted_name := [step.argval])
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            dotted_name.append(step.argval)
        else:
            dotted_name = []
        if step.opname == "IMPORT_NAME":  # The number of leading dots is loaded two steps before.
            module = "." * steps[index - 2].argval + step.argval
        elif step.opname == "IMPORT_FROM":
            found.imports.append((module, step.argval))
    return found
