"""Read a function once: what the model fills, what toolspan fills, and what it may return."""

import inspect
import re
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Annotated, Any, NamedTuple, Optional

from pydantic import Field, PydanticUserError
from pydantic.fields import FieldInfo

from toolspan.tools.annotations import Scope, context_class, innermost, looks_like_context
from toolspan.tools.arguments import Arguments, TypedArguments
from toolspan.tools.docstring import split_docstring
from toolspan.tools.typed_dicts import with_known_typed_dicts
from toolspan.types.calls import HandoffTarget
from toolspan.types.context import RunContext
from toolspan.types.errors import DefinitionError, suggest

_FRAMEWORK_NAMES = ("ctx", "context", "run_context", "agent", "team")


class Signature(NamedTuple):
    """What a tool call needs to know about the function."""

    description: str
    arguments: Arguments
    contexts: Sequence[str] = ()
    positional: Sequence[str] = ()
    targets: Sequence[type] = ()


# Cached, since a constructor may define the same tool for each conversation.
_signatures: dict[object, tuple[Signature, Any, Any]] = {}
_MAX_REMEMBERED = 4096


def read_signature(
    function: Callable[..., Any],
    *,
    owner: type | None,
    user_supplied: Sequence[str],
    injected: Collection[str],
) -> Signature:
    """Read a function. `owner` is its class, if it is a method that is not bound yet.

    The `user_supplied` parameters come from the user, and the `injected` ones from a platform.
    """
    plain = getattr(function, "__func__", function)
    if (function_key := _cache_key(plain)) is None:
        return _inspect(function, owner, user_supplied, injected)
    key = (function_key, plain is function, owner is None, *user_supplied, None, *injected)
    if key not in _signatures:
        if len(_signatures) >= _MAX_REMEMBERED:
            _signatures.clear()
        # The code and its module are kept, so that their ids are not used again.
        _signatures[key] = (
            _inspect(function, owner, user_supplied, injected),
            plain.__code__,
            plain.__globals__,
        )
    return _signatures[key][0]


def _cache_key(function: Any) -> object:
    """A key that alike closures of one `def` share, or None if this cannot be cached."""
    if not inspect.isfunction(function):
        return None
    code, annotations = function.__code__, tuple(function.__annotations__.items())
    # A wrapper's signature is another function's, and a name in quotes may be a closure's.
    if vars(function) or any(
        re.search(rf"\b{name}\b", str(annotations)) for name in code.co_freevars
    ):
        return weakref.ref(function)
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items())
    function_key = (
        id(code),
        id(function.__globals__),
        function.__doc__,
        annotations,
        defaults,
        repr(defaults),
    )
    try:
        hash(function_key)
    except TypeError:
        return weakref.ref(function)
    return function_key


def _inspect(
    function: Callable[..., Any],
    owner: type | None,
    user_supplied: Sequence[str],
    injected: Collection[str],
) -> Signature:
    signature = inspect.signature(function)
    scope = Scope(function, type(function.__self__) if inspect.ismethod(function) else owner)
    inner = innermost(function)
    bound = bound_keywords(function)
    parameters = [
        each
        for each in list(signature.parameters.values())[bool(owner) :]
        if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        and each.name not in bound
    ]
    doc = function.__doc__ if inspect.isroutine(function) else None
    if not inspect.isroutine(inner) and not inspect.isclass(inner):
        doc = "\n\n".join(filter(None, (inner.__doc__, innermost(inner.__call__).__doc__)))
    names = {*signature.parameters, *inspect.signature(inner).parameters}
    description, docs = split_docstring(doc or inner.__doc__, names)

    fields: dict[str, Any] = {}
    contexts = []
    for parameter in parameters:
        if parameter.name in injected:
            continue
        if (kind := _type_of(parameter, scope)) is RunContext:
            contexts.append(parameter.name)
        else:
            fields[parameter.name] = _field(kind, parameter.default, docs.get(parameter.name))
    for name in user_supplied:
        if name not in fields:
            raise DefinitionError(
                f"it has no parameter {name!r} to ask for. {suggest(name, fields)}"
            )

    returned = scope.classes_in(signature.return_annotation)
    return Signature(
        description,
        _arguments(fields, user_supplied),
        contexts,
        [each.name for each in parameters if each.kind is Parameter.POSITIONAL_ONLY],
        [each for each in returned if issubclass(each, HandoffTarget)],
    )


def bound_keywords(function: Any) -> set[str]:
    """A partial's keywords stay in its signature, but the model must not override them."""
    function = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    if isinstance(function, partial):
        return {*function.keywords, *bound_keywords(function.func)}
    return set()


def _type_of(parameter: Parameter, scope: Scope) -> Any:
    name, default = parameter.name, parameter.default
    if parameter.annotation is Parameter.empty:
        if name in _FRAMEWORK_NAMES:
            raise DefinitionError(
                f"the model would fill its parameter {name!r}, which has no annotation. Write "
                f"`{name}: RunContext` to get the context, or `{name}: str` to ask the model."
            )
        has_type = default not in (Parameter.empty, None) and not isinstance(default, FieldInfo)
        return type(default) if has_type else str
    try:
        kind = scope.resolve(parameter.annotation)
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        if looks_like_context(parameter.annotation):
            return RunContext
        raise DefinitionError(
            f"the type of its parameter {name!r} cannot be resolved ({error}). Define or import "
            "it at the top of the module, outside TYPE_CHECKING."
        ) from None
    context = context_class(kind)
    if context not in (None, RunContext):
        raise DefinitionError(
            f"its parameter {name!r} is the RunContext of {context.__module__}. Change the import "
            "to `from toolspan import RunContext`."
        )
    return context or with_known_typed_dicts(kind)


def _field(kind: Any, default: Any, doc: str | None) -> Any:
    extras = [default] if isinstance(default, FieldInfo) else []
    given = [e for e in (*getattr(kind, "__metadata__", ()), *extras) if isinstance(e, FieldInfo)]
    if doc:
        texts = [each.description for each in given if each.description not in (None, doc)]
        extras.append(Field(description="\n".join(map(str, [*texts, doc]))))
    if default is None:
        kind = Optional[kind]  # noqa: UP045  (`|` fails on some annotations)
    if default is not Parameter.empty and not isinstance(default, FieldInfo):
        extras.append(Field(default))  # Pydantic copies a mutable one for each call.
    return Annotated[(kind, *extras)] if extras else kind


def _arguments(fields: Mapping[str, Any], user_supplied: Sequence[str]) -> Arguments:
    try:
        return TypedArguments(fields, user_supplied)
    except PydanticUserError as error:
        if len(fields) == 1:
            raise DefinitionError(
                f"its parameter {next(iter(fields))!r} has a type that JSON cannot carry "
                f"({error.message.split('. ')[0]}). Use a type that pydantic validates, and put "
                "live objects in App(dependencies=...)."
            ) from None
        for name, kind in fields.items():
            _arguments({name: kind}, ())
        raise
