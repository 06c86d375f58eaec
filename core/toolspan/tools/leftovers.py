"""Finds a platform's names in a function that toolspan runs, where they would mean nothing."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial, reduce
from types import CodeType, FunctionType, MappingProxyType
from typing import Any, NamedTuple

from toolspan.tools.annotations import Scope, innermost
from toolspan.tools.mentions import closure_values
from toolspan.tools.signature import bound_keywords
from toolspan.types.calls import HandoffTarget
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError

_NONE: Mapping[str, str] = MappingProxyType({})

# Cached, since a constructor may define the same tool for each conversation. The code is kept, so
# that its id is not used again.
_accepted: dict[tuple[str, int], CodeType] = {}


class Leftovers(NamedTuple):
    """A platform's names that do not work in toolspan's tools, each with a sentence on the fix.

    A class is named as `module.Class`, and stands for its subclasses too.

    Attributes:
        importer: The module whose wrappers make these names work in an imported tool.
        classes: Exceptions and results that the function, or a helper beside it, makes.
        attributes: What it reads from `ctx`, such as `session.current_agent`.
        parameters: The classes of parameters that the platform would fill.
        bare_parameters: The names of such parameters, where they have no annotation.
    """

    importer: str
    classes: Mapping[str, str] = _NONE
    attributes: Mapping[str, str] = _NONE
    parameters: Mapping[str, str] = _NONE
    bare_parameters: Mapping[str, str] = _NONE

    def refuse(self, source: Any) -> None:
        """Raise a `DefinitionError` if the source is a function that uses one of them."""
        code = getattr(getattr(source, "__func__", source), "__code__", None)
        if (self.importer, id(code)) in _accepted:
            return
        if not (inspect.isroutine(source) or isinstance(source, partial)):
            source = source.__call__ if callable(source) and not inspect.isclass(source) else None
        if source and inspect.isfunction(function := innermost(source)):
            # An imported tool may use its platform's names, but not on toolspan's context.
            is_imported = self._is_imported(source)
            names = Leftovers(self.importer, attributes=self.attributes) if is_imported else self
            faults = [*names._in_parameters(source), *names._in_body(function, set())]
            if faults:
                raise DefinitionError(f"{function.__qualname__} cannot work: {faults[0]}")
            if code is function.__code__:
                _accepted[self.importer, id(code)] = code

    def _is_imported(self, source: Any) -> bool:
        def is_wrapper(function: Any) -> bool:
            return bool(getattr(function, "__globals__", {}).get("__name__") == self.importer)

        return is_wrapper(inspect.unwrap(source, stop=is_wrapper))

    def _in_parameters(self, source: Callable[..., Any]) -> Iterator[str]:
        if not (self.bare_parameters or _is_loaded(self.parameters)):
            return
        for name, parameter in inspect.signature(source).parameters.items():
            if name in bound_keywords(source) or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            fixes = []
            if parameter.annotation is parameter.empty:
                fixes.append(self.bare_parameters.get(name))
            elif _is_loaded(self.parameters):
                classes = Scope(source).classes_in(parameter.annotation)
                fixes += [self.parameters.get(each) for cls in classes for each in _names(cls)]
            for fix in filter(None, fixes):
                yield f"the model would fill its parameter {name!r}. {fix}"

    def _in_body(self, function: FunctionType, seen: set[FunctionType]) -> Iterator[str]:
        seen.add(function)
        body = _read(function.__code__)
        for attribute, fix in self.attributes.items():
            for root, *path in body.reads:
                if ".".join(path) == attribute and _is_ours(root, path[0], function):
                    yield f"toolspan has no {root}.{attribute}. {fix}"
        for path in body.calls:
            called = _look_up(path, function, body.imports)
            if isinstance(called, type):
                for name in filter(self.classes.__contains__, _names(called)):
                    yield f"it uses {name}, which toolspan does not read. {self.classes[name]}"
            elif inspect.isfunction(called) and called not in seen:
                is_beside = called.__globals__ is function.__globals__
                yield from self._in_body(called, seen) if is_beside else ()


class _Body(NamedTuple):
    """The dotted names that a function calls or raises, reads, and imports."""

    calls: list[list[str]]
    reads: list[list[str]]
    imports: dict[str, str]


@lru_cache(4096)
def _read(code: CodeType) -> _Body:
    body = _Body([], [], {})
    with suppress(OSError, SyntaxError):  # It has no source, or is a lambda in a longer line.
        source = inspect.getsource(code)
        for node in ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source)):
            match node:
                case ast.Call(func=made) | ast.Raise(exc=made) if path := _path(made):
                    body.calls.append(path)
                case ast.Attribute() if path := _path(node):
                    body.reads.append(path)
                case ast.ImportFrom(module=str(module), names=names):
                    body.imports.update({e.asname or e.name: f"{module}.{e.name}" for e in names})
    return body


def _path(node: ast.AST | None) -> list[str]:
    if isinstance(node, ast.Attribute) and (start := _path(node.value)):
        return [*start, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


def _look_up(path: list[str], function: FunctionType, imports: Mapping[str, str]) -> Any:
    """What a dotted name stands for, found without running any code."""
    root, *rest = path
    found = function.__globals__.get(root)
    if root in imports:
        module, _, name = imports[root].rpartition(".")
        found, rest = sys.modules.get(module), [name, *rest]
    elif root == "self":
        found = function.__globals__.get(function.__qualname__.rpartition(".")[0])
    else:
        found = closure_values(function).get(root, found)
    return reduce(lambda owner, name: inspect.getattr_static(owner, name, None), rest, found)


def _is_ours(root: str, attribute: str, function: FunctionType) -> bool:
    """Whether a name is toolspan's context, or an agent whose `session` is read."""
    if root == "self":
        owner = _look_up([root], function, {})
        is_agent = isinstance(owner, type) and issubclass(owner, HandoffTarget)
        return is_agent and attribute == "session"
    return RunContext in Scope(function).classes_in(function.__annotations__.get(root))


def _names(cls: type) -> list[str]:
    return [f"{each.__module__}.{each.__name__}" for each in cls.__mro__]


def _is_loaded(classes: Mapping[str, str]) -> bool:
    return any(name.rpartition(".")[0] in sys.modules for name in classes)
