"""Resolve annotations one at a time, so that one unresolvable name spoils no other."""

import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from toolspan.tools.mentions import closure_values
from toolspan.types.context import RunContext

_CONTEXT_TEXT = re.compile(
    r"""(None *\| *)?([\w.]*(Optional|Annotated)\[)?['"]?[\w.]*RunContext\b"""
)


def innermost(function: Callable[..., Any]) -> Any:
    """What was written with `def` or `class`, under any partials, wrappers and bound methods."""
    while True:
        function = inspect.unwrap(function)
        if isinstance(function, partial):
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            return function


class Scope:
    """The names that a function's annotations can refer to."""

    def __init__(self, function: Callable[..., Any], owner: type | None = None) -> None:
        inner = innermost(function)
        if not inspect.isroutine(inner) and not inspect.isclass(inner):
            owner, inner = type(inner), innermost(type(inner).__call__)
        module = sys.modules.get(getattr(inner, "__module__", ""))
        self._globals = getattr(inner, "__globals__", getattr(module, "__dict__", {}))
        # Only classes: a method named `date` or `list` must not hide the type.
        self._locals: dict[str, Any] = {
            name: value
            for cls in reversed(owner.__mro__ if owner else ())
            for name, value in [(cls.__name__, cls), *vars(cls).items()]
            if isinstance(value, type)
        }
        if inspect.isfunction(inner):
            self._locals |= closure_values(inner)

    def resolve(self, annotation: Any, **extra: Any) -> Any:
        """The annotation with all its strings evaluated."""
        holder = SimpleNamespace(__annotations__={"value": annotation})
        names = self._locals | extra
        return typing.get_type_hints(holder, self._globals, names, include_extras=True)["value"]

    def classes_in(self, annotation: Any) -> Iterator[type]:
        """Every class that the annotation mentions and that can be resolved."""
        missing: dict[str, Any] = {}
        while True:
            try:
                return mentioned_classes(self.resolve(annotation, **missing))
            except NameError as error:
                if not error.name or error.name in missing:
                    return iter(())
                missing[error.name] = Any
            except (TypeError, AttributeError, SyntaxError):
                return iter(())


def mentioned_classes(annotation: Any) -> Iterator[type]:
    """Every class in a resolved annotation, at any depth."""
    if isinstance(cls := get_origin(annotation) or annotation, type):
        yield cls
    for argument in get_args(annotation):
        yield from mentioned_classes(argument)


def is_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    """Whether the function's parameter is annotated with `RunContext`, or with an alias of it."""
    if looks_like_context(parameter.annotation):
        return True
    try:
        return looks_like_context(Scope(function).resolve(parameter.annotation))
    except (NameError, AttributeError, TypeError, SyntaxError):
        return False


def looks_like_context(annotation: Any) -> bool:
    """Whether an annotation names `RunContext`. One in quotes is judged by its text alone."""
    text = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(text, str):
        return bool(_CONTEXT_TEXT.match(text))
    return context_class(annotation) is RunContext or any(
        map(looks_like_context, _alternatives(annotation))
    )


def context_class(annotation: Any) -> type | None:
    """The `RunContext` class that an annotation stands for, be it ours or a platform's."""
    annotation = getattr(annotation, "__value__", annotation)  # A `type` statement's alias.
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and RunContext in cls.__mro__:
        return RunContext
    if getattr(cls, "__name__", None) == "RunContext":
        return typing.cast(type, cls)
    return next(filter(None, map(context_class, _alternatives(annotation))), None)


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[:1]
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()
