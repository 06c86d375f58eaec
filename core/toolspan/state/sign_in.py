"""Tells whether the app's wrapper of a client fetches its access token again when it has none."""

import ast
import inspect
import re
import textwrap
from contextlib import suppress
from functools import lru_cache
from types import FunctionType

from toolspan.objects.classes import is_library

ACCESS_TOKEN = re.compile(r"_*((access|auth|api|bearer|oauth)_?token|jwt)", re.IGNORECASE)
"""Names that mean a sign-in. A plain `token` may as well be a cart's or a booking's."""

_Method = ast.FunctionDef | ast.AsyncFunctionDef


@lru_cache(maxsize=1024)
def is_fetched_on_demand(cls: type, name: str) -> bool:
    """Whether the attribute is an access token that the class fetches whenever it is missing.

    No method that sets it may take arguments, since those could be the caller's password. Each
    method that reads it must first test it and fetch it, or call a method that does.
    """
    is_plain_token = name.strip("_") == "token"
    methods = _methods_of(cls) if is_plain_token or ACCESS_TOKEN.fullmatch(name) else []
    if is_plain_token and not any("Bearer" in ast.unparse(each) for each in methods):
        return False
    setters = [each for each in methods if name in _attributes(each, ast.Store)]
    if any(ast.unparse(each.args) != "self" for each in setters):
        return False
    fetchers = {each.name for each in setters if _fetches(each, name)}
    guards = {e.name for e in methods if _tests(e, name) and fetchers & {e.name, *_attributes(e)}}
    readers = [each for each in methods if name in _attributes(each)]
    is_used = any(guards & _attributes(each) for each in methods) or bool(guards - fetchers)
    return is_used and all(guards & {each.name, *_attributes(each)} for each in readers)


def _methods_of(cls: type) -> list[_Method]:
    """The app's methods and properties, apart from constructors. Empty if any has no source."""
    bases = (base for base in cls.__mro__ if not is_library(base.__module__))
    members = (each for base in bases for name, each in vars(base).items() if name != "__init__")
    parts = (p for e in members for p in ((e.fget, e.fset) if type(e) is property else (e,)))
    with suppress(OSError, SyntaxError):
        sources = [textwrap.dedent(inspect.getsource(p)) for p in parts if type(p) is FunctionType]
        return [
            each for text in sources for each in ast.parse(text).body if isinstance(each, _Method)
        ]
    return []


def _attributes(node: ast.AST, use: type[ast.expr_context] = ast.Load) -> set[str]:
    """The attributes that the code reads, or with `ast.Store` those that it sets."""
    return {e.attr for e in ast.walk(node) if isinstance(e, ast.Attribute) and type(e.ctx) is use}


def _tests(method: _Method, name: str) -> bool:
    return any(name in _attributes(each.test) for each in ast.walk(method) if type(each) is ast.If)


def _fetches(method: _Method, name: str) -> bool:
    """Whether it sets the attribute to more than a constant, which signing out does not."""
    assignments = (each for each in ast.walk(method) if type(each) is ast.Assign)
    values = (each.value for each in assignments if name in _attributes(each, ast.Store))
    return any(type(each) is not ast.Constant for each in values)
