"""Tells a table in a class body, which the code only reads, from data that it changes."""

import ast
import inspect
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any

from toolspan.objects.classes import Kind, layout_of
from toolspan.objects.contents import is_frozen, is_value, items_of, reachable

_CHANGING_METHOD = re.compile(
    r"append|extend|insert|add|remove|discard|pop|popitem|clear|sort|reverse|setdefault|\w*update"
)
_CHANGING_FUNCTIONS = {"shuffle", "insort", "heappush", "heappop", "heapify"}


def is_constant_table(name: str, value: Any, modules: Iterable[ModuleType]) -> bool:
    """Whether it is filled with plain values, and these modules change nothing of that name."""
    if not all(map(_may_be_constant, reachable(value))):
        return False
    try:
        nodes = [node for module in modules for node in _nodes_of(module)]
    except (OSError, TypeError):  # There is no source to read.
        return False
    is_nested = not all(map(is_value, items_of(value)))
    names, bindings = {name}, list(_bindings(nodes))
    while aliases := {k for k, v in bindings if names & _names_in(v, is_nested)} - names:
        names |= aliases
    return not any(names & _names_in(each, is_nested) for each in _changed(nodes))


def _may_be_constant(part: Any) -> bool:
    """An empty list is there to be filled, and an object of the app's may change itself."""
    if type(part) in (list, dict, set):
        return bool(part)
    is_fixed = type(part) in (tuple, frozenset) or is_frozen(type(part))
    return is_fixed or layout_of(type(part)).kind in (Kind.VALUE, Kind.LIVE, Kind.LIBRARY)


@lru_cache(maxsize=64)
def _nodes_of(module: ModuleType) -> list[ast.AST]:
    return list(ast.walk(ast.parse(inspect.getsource(module))))


def _names_in(node: ast.AST | None, is_nested: bool = False) -> set[str]:
    """The last name of `a.b`. If what it gives may be a part of another, those before it too."""
    match node:
        case ast.Name(id=name):
            return {name}
        case ast.Attribute(value=owner, attr=name):
            return {name} | (_names_in(owner, is_nested) if is_nested else set())
        case ast.Call(func=ast.Name(id="enumerate" | "zip" | "next" | "list" | "dict" | "sorted")):
            inside = node.args if is_nested else []
        case ast.Call(func=function):
            inside = [function]
        case ast.Subscript(value=owner):
            inside = [owner] if is_nested else []
        case ast.BoolOp(values=choices):
            inside = choices
        case ast.IfExp(body=one, orelse=other):
            inside = [one, other]
        case _:
            inside = []
    return {name for each in inside for name in _names_in(each, is_nested)}


def _bindings(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.AST | None]]:
    """Each variable, parameter and function, with what it is given or returns."""
    functions = [each for each in nodes if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
    for function in functions:
        returns = (each for each in ast.walk(function) if isinstance(each, ast.Return))
        yield from ((function.name, each.value) for each in returns)
    for node in nodes:
        match node:
            case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target, value=value):
                yield from ((name, value) for name in _names_in(target))
            case ast.For(target=target, iter=rows):
                row = ast.Subscript(rows, rows)
                yield from ((name, row) for each in ast.walk(target) for name in _names_in(each))
            case ast.Call(func=called, args=arguments, keywords=keywords):
                for function in (each for each in functions if each.name in _names_in(called)):
                    names = [a.arg for a in function.args.args if a.arg not in ("self", "cls")]
                    yield from zip(names, arguments, strict=False)
                    yield from ((each.arg or "", each.value) for each in keywords)


def _changed(nodes: list[ast.AST]) -> Iterator[ast.AST]:
    """The expressions whose values are changed in place."""
    for node in nodes:
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()):
                yield node.value
            case ast.AugAssign(target=ast.Attribute() as target):
                yield target
            case ast.Call(func=ast.Attribute(owner, name)) if _CHANGING_METHOD.fullmatch(name):
                yield owner
            case ast.Call(func=f, args=[first, *_]) if _names_in(f) & _CHANGING_FUNCTIONS:
                yield first
