"""Refuses what is in a class body and cannot be copied for each conversation."""

import dis
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from toolspan.objects.classes import Kind, OwnedByApp, is_library, layout_of
from toolspan.objects.constants import is_constant_table
from toolspan.objects.contents import reachable
from toolspan.objects.copying import mutable_members, own_members
from toolspan.objects.live_data import is_buffer
from toolspan.tools.annotations import innermost
from toolspan.tools.mentions import mentioned
from toolspan.types.errors import DefinitionError

_CONSTRUCTORS = ("__init__", "__post_init__")


def check_no_buffer(cls: type) -> None:
    """Refuse a queue or an array in the class body of an agent, a toolset or the userdata."""
    for name, member in own_members(cls).items() if not is_library(cls.__module__) else ():
        if found := [each for each in reachable(member) if is_buffer(each)]:
            raise DefinitionError(
                f"{cls.__name__}.{name} holds a {type(found[0]).__name__}, which cannot be copied, "
                "so all callers would share it. Name it in capitals to allow that, or use a list."
            )


def check_what_tools_make(functions: Iterable[Any], constructed: Iterable[type]) -> None:
    """Refuse a class with a mutable class attribute if a tool makes an instance of it.

    The tool could change that attribute before toolspan has given the instance its own copy.
    `constructed` are the classes of what the app's constructors make, whose methods tools call.
    """
    methods = [each for cls in constructed for each in _methods(cls, _CONSTRUCTORS)]
    code = [*functions, *methods]
    used = list(_classes_used(code))  # That adds the functions which these ones call.
    names = {getattr(innermost(each), "__module__", None) or "builtins" for each in code}
    names.update(base.__module__ for cls, _ in used for base in cls.__mro__)
    modules = [sys.modules[each] for each in names & sys.modules.keys() if not is_library(each)]
    for cls, user in used:
        _check_nothing_mutable(cls, user, modules)


def may_make_class_members(holders: Iterable[type]) -> bool:
    """Whether these classes can make an object with a mutable class body, on any branch."""
    used = _classes_used([each for cls in holders for each in _methods(cls)])
    return any(mutable_members(cls) for cls, _ in used)


def _classes_used(functions: list[Any]) -> Iterator[tuple[Any, FunctionType]]:
    """The app's classes that these functions use, directly or not, each with its user."""
    seen: set[Any] = set()
    for function in map(innermost, functions):
        if type(function) is not FunctionType or function in seen:
            continue
        seen.add(function)
        for each in () if is_library(function.__module__ or "") else mentioned(function):
            is_class = issubclass(type(each), type)
            cls = each if is_class else type(each)
            if cls is FunctionType:
                functions.append(each)
            elif _is_the_apps(cls) and (cls, is_class) not in seen:
                seen.add((cls, is_class))
                # An agent or a toolset gets copies for itself and for what its constructor makes.
                is_made = is_class and not issubclass(cls, OwnedByApp)
                functions += _methods(cls, () if is_made else _CONSTRUCTORS)
                if is_made:
                    yield cls, function


def _is_the_apps(cls: type) -> bool:
    return not is_library(cls.__module__) and layout_of(cls).kind is Kind.OBJECT


def _check_nothing_mutable(cls: Any, user: FunctionType, modules: list[ModuleType]) -> None:
    layout = layout_of(cls)
    for name, member in mutable_members(cls).items():
        is_copied = layout.is_model and type(member).__hash__ is None  # pydantic copies those.
        is_own = is_copied or _is_set_by_constructor(cls, name)
        if not (is_own or (modules and is_constant_table(name, member, modules))):
            raise DefinitionError(
                f"{cls.__name__}.{name} is mutable and in the class body, so all callers would "
                f"share it through any {cls.__name__} that {user.__name__}() makes. Set it in "
                "__init__ or with a default_factory. To share it, annotate it as ClassVar."
            )


def _is_set_by_constructor(cls: type, name: str) -> bool:
    if name in (layout_of(cls).fields or ()):  # It is set, but to the default that all share.
        return False
    constructors = (each for each in _methods(cls) if each.__name__ in _CONSTRUCTORS)
    steps = (step for each in constructors for step in dis.get_instructions(each))
    return any(step.opname == "STORE_ATTR" and step.argval == name for step in steps)


def _methods(cls: type, besides: tuple[str, ...] = ()) -> Iterator[FunctionType]:
    for base in (each for each in cls.__mro__ if not is_library(each.__module__)):
        for name, member in vars(base).items():
            if type(member) in (property, cached_property):
                member = member.fget if type(member) is property else member.func
            member = member.__func__ if type(member) in (classmethod, staticmethod) else member
            if type(member) is FunctionType and name not in besides:
                yield member
