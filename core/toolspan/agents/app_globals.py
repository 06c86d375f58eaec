"""Finds the objects that an app's code can reach by name."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

from toolspan.objects.classes import is_library, package_of
from toolspan.objects.paths import children
from toolspan.tools.annotations import innermost
from toolspan.tools.holder import ToolHolder
from toolspan.tools.mentions import closure_values


def source_of(value: Any) -> Any:
    """The function or class that the app's author wrote."""
    value = innermost(value) if callable(value) else value
    return value if isinstance(value, type | FunctionType) else type(value)


def uses_toolspan(module: str) -> bool:
    """Whether the module imports toolspan, which a library that merely supplies a tool does not."""
    members = list(vars(sys.modules[module]).values())  # isinstance would wake a lazy proxy.
    sources = (each for each in members if issubclass(type(each), type | FunctionType))
    is_imported = any(each is sys.modules["toolspan"] for each in members)
    return is_imported or any(package_of(each.__module__ or "") == "toolspan" for each in sources)


def globals_of(code: list[Any]) -> Iterator[tuple[str, Any]]:
    """What these functions and classes can reach by name: in modules, classes and closures."""
    scopes: dict[str, dict[str, Any]] = {}
    for each in code:
        if type(each) is partial:
            scopes[f"partial{len(scopes)}"] = children(each.args) | each.keywords
    waiting = list(dict.fromkeys(map(source_of, code)))
    for source in waiting:
        if is_library(module := source.__module__ or "builtins") or module not in sys.modules:
            continue
        own = scopes.setdefault(f"{_stable_name(module)}.{source.__qualname__}", {})
        scopes.setdefault(_stable_name(module), dict(vars(sys.modules[module])))
        if isinstance(source, type):
            own |= {k: v for k, v in vars(source).items() if not hasattr(ToolHolder, k)}
            members = [*source.__bases__, *filter(callable, vars(source).values())]
            waiting += [each for each in map(source_of, members) if each not in waiting]
            continue
        for name, value in closure_values(source).items():
            own[name + "+" * sum(key.rstrip("+") == name for key in own)] = value
    for scope, values in scopes.items():
        for name, value in values.items():
            if not name.startswith("__"):
                yield f"{scope}.{name}", value


def _stable_name(module: str) -> str:
    """The module's name, or for a script the name that it would have if it were imported."""
    is_script = module in ("__main__", "__mp_main__")
    return Path(getattr(sys.modules[module], "__file__", module)).stem if is_script else module
