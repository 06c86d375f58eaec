"""What can be told of an object from its class: whether it is data, and where it keeps that."""

import dataclasses
import enum
import sys
from abc import ABC
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from random import Random
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any, Generic, NamedTuple, Protocol

from pydantic import BaseModel, RootModel

from toolspan.objects.scalars import JSON_SCALARS, SCALARS

METHODS = (MethodType, BuiltinMethodType)
IMMUTABLE_BASES = (tuple, frozenset, str, int, float, partial, *METHODS)
_BASES = (OrderedDict, dict, list, set, deque, bytearray, *IMMUTABLE_BASES)
BUILT_IN: tuple[type, ...] = (*_BASES, Counter, defaultdict, SimpleNamespace, Random)
_NEUTRAL_BASES = {*BUILT_IN, object, ABC, Generic, Protocol, BaseModel, RootModel}

_RESOURCE_METHODS = ("close", "aclose", "__enter__", "__aenter__", "__del__", "__call__")
PROCESS_PACKAGES = {"asyncio", "_asyncio", "concurrent", "logging", "queue", "threading"}
"""Their objects belong to a thread or a loop, though some are written in plain Python."""

_C_SLOTS: dict[type, tuple[str, ...]] = {
    defaultdict: ("default_factory",),
    deque: ("maxlen",),
    CellType: ("cell_contents",),
    FunctionType: ("__defaults__", "__kwdefaults__"),
}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

# These are listed, since an app's own module may have a name such as `toolspan_demo`.
_INTEGRATIONS = (
    "agno langgraph livekit local mcp openai_agents otel pipecat pydantic_ai redis relay "
    "signalwire smallest"
)
TOOLSPAN_PACKAGES = {"toolspan", *(f"toolspan_{name}" for name in _INTEGRATIONS.split())}

_app_packages: set[str] = set()
TOOLKITS: set[type] = set()


class Kind(enum.Enum):
    VALUE = enum.auto()
    """Immutable, and holds nothing that is not."""
    CONTAINER = enum.auto()
    """One of Python's own, such as a list. A bound method and a partial count too."""
    OBJECT = enum.auto()
    """An instance of one of the app's classes."""
    LIBRARY = enum.auto()
    """An instance of a library's class. It is data unless it turns out to be a client."""
    LIVE = enum.auto()
    """A lock, a connection, a function, or anything else that cannot be taken apart."""


class OwnedByApp:
    """Marks those of toolspan's classes whose instances hold the app's data."""

    _transient: frozenset[str] = frozenset()
    """Attributes that are not data."""


class Layout(NamedTuple):
    kind: Kind
    base: Any
    """The built-in type that holds its items, if it has any."""
    slots: tuple[str, ...]
    transient: frozenset[str]
    cached: frozenset[str]
    """Its `cached_property` names."""
    has_dict: bool
    is_model: bool
    fields: frozenset[str] | None
    """What a dataclass, pydantic model or named tuple declares."""


def class_members(cls: type) -> dict[str, Any]:
    """What is in the bodies of a class and its bases, without running any descriptor."""
    return {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items()}


def _layout_of(cls: type) -> Layout:
    members = class_members(cls)
    slots = [name for base in cls.__mro__ for name in _C_SLOTS.get(base, ())]
    slots += [
        name
        for name, each in members.items()
        if type(each) is MemberDescriptorType
        and _is_written_in_python(each.__objclass__)
        and each.__objclass__ is not BaseModel
    ]
    return Layout(
        _kind_of(cls),
        next((base for base in _BASES if issubclass(cls, base)), None),
        tuple(slots),
        cls._transient if issubclass(cls, OwnedByApp) else frozenset({"__orig_class__"}),
        frozenset(name for name, each in members.items() if isinstance(each, cached_property)),
        "__dict__" in members and cls is not FunctionType,
        issubclass(cls, BaseModel),
        _fields_of(cls),
    )


_cached_layout = lru_cache(maxsize=4096)(_layout_of)
layout_of: Callable[[type], Layout] = _cached_layout


def _kind_of(cls: type) -> Kind:
    if cls in JSON_SCALARS or cls in SCALARS or issubclass(cls, enum.Enum):
        return Kind.VALUE
    # A bare RootModel is used when stored state names a `RootModel[X]` that does not exist yet.
    if cls is RootModel:
        return Kind.OBJECT
    if cls in BUILT_IN:
        return Kind.CONTAINER
    bases = [base for base in cls.__mro__ if base not in _NEUTRAL_BASES]
    if not bases or not all(map(_is_written_in_python, bases)) or hasattr(cls, "get_secret_value"):
        return Kind.LIVE
    if issubclass(cls, OwnedByApp) or cls in TOOLKITS:
        return Kind.LIVE if getattr(cls, "shared", False) is True else Kind.OBJECT
    # The abstract collections hold nothing, so a subclass of one is still the app's.
    libraries = {b.__module__ for b in bases if is_library(b.__module__)} - {"collections.abc"}
    if not libraries - {"collections"} and not is_library(cls.__module__):
        return Kind.OBJECT
    is_resource = _fields_of(cls) is None and any(name in dir(cls) for name in _RESOURCE_METHODS)
    if is_resource or any(package_of(each) in PROCESS_PACKAGES for each in libraries):
        return Kind.LIVE
    return Kind.LIBRARY


def _is_written_in_python(cls: type) -> bool:
    if cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return False
    return type(vars(cls).get("__new__")) is not BuiltinMethodType


def _fields_of(cls: Any) -> frozenset[str] | None:
    if issubclass(cls, BaseModel):
        return frozenset([*cls.model_fields, *getattr(cls, "__private_attributes__", ())])
    if dataclasses.is_dataclass(cls):
        return frozenset(field.name for field in dataclasses.fields(cls))
    return frozenset(cls._fields) if issubclass(cls, tuple) and hasattr(cls, "_fields") else None


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_library(module: str) -> bool:
    """Whether a module is Python's or an installed package's, and not the app's own."""
    package = package_of(module)
    if package in _app_packages:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    if package in TOOLSPAN_PACKAGES or (package in sys.stdlib_module_names and _is_pythons(file)):
        return not module.startswith("toolspan.testing.conformance")
    return "site-packages" in (file or "") or "dist-packages" in (file or "")


def _is_pythons(file: str | None) -> bool:
    return file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix))


def note_app_module(module: str) -> None:
    """Count a module's package as the app's own, though it is installed like a library."""
    package = package_of(module)
    if (
        is_library(module)
        and package not in TOOLSPAN_PACKAGES
        and package not in sys.stdlib_module_names
    ):
        _app_packages.add(package)
        _cached_layout.cache_clear()


def note_toolkit(cls: type) -> None:
    """Count a library's class as a toolkit, whose instances hold a conversation's data."""
    if cls not in TOOLKITS:
        TOOLKITS.add(cls)
        _cached_layout.cache_clear()


def is_toolkit(value: Any) -> bool:
    return type(value) in TOOLKITS


def is_holder(value: Any) -> bool:
    """Whether it is an agent, a toolset or a platform's toolkit."""
    return issubclass(type(value), OwnedByApp) or type(value) in TOOLKITS
