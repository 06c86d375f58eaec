"""Users' data classes in stored state: naming them, taking them apart and rebuilding them."""

import dataclasses
import enum
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, get_type_hints

from pydantic import BaseModel

from toolspan.tools.annotations import mentioned_classes
from toolspan.tools.holder import ToolHolder

_SET = "$set"  # Which fields of a pydantic model were given, if not all.


class Classes:
    """The data classes that stored state may name."""

    def __init__(self) -> None:
        self._by_name: dict[str, type] = {}
        self._names: dict[type, str] = {}

    def learn(self, cls: type) -> None:
        """Know a class and those of its fields by their bare names, so modules can move."""
        if cls in self._names or not _is_storable(cls):
            return
        self._register(cls, cls.__name__)
        for hint in field_types(cls).values() if is_data_class(cls) else ():
            for each in mentioned_classes(hint):
                self.learn(each)

    def name(self, cls: type) -> str:
        return self._names.get(cls) or self._register(cls, _full_name(cls))

    def find(self, name: str) -> Any:
        if name in self._by_name:
            return self._by_name[name]
        module, _, path = name.partition(":")
        path = path.partition("[")[0]  # `Page[Item]` has no name until it is used. `Page` is equal.
        found: Any = None
        with suppress(ImportError):  # A tool may import it, and not have run in this process.
            found = import_module(module)
        for part in path.split("."):
            found = getattr(found, part, None)
        if not isinstance(found, type):
            found = self._by_name.get(path.rpartition(".")[2])
        if not (isinstance(found, type) and _is_storable(found)):
            raise ValueError(f"it holds a {name}, which this program does not define")
        return found

    def _register(self, cls: type, name: str) -> str:
        if self._by_name.setdefault(name, cls) is not cls:
            name = _full_name(cls)
            self._by_name[name] = cls
        self._names[cls] = name
        return name


def _full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _is_storable(cls: type) -> bool:
    return is_data_class(cls) or issubclass(cls, ToolHolder)


def is_data_class(cls: type) -> bool:
    """Whether it is a dataclass, a pydantic model, an enum or a named tuple."""
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return is_named_tuple or dataclasses.is_dataclass(cls) or issubclass(cls, enum.Enum | BaseModel)


def fields_of(value: Any) -> Mapping[str, Any]:
    """All that an instance holds."""
    if isinstance(value, BaseModel):
        fields, given = vars(value) | (value.model_extra or {}), value.model_fields_set
        marks = {_SET: sorted(given)} if len(given) < len(fields) else {}
        return fields | (value.__pydantic_private__ or {}) | marks
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined,no-any-return]
    return attributes_of(value)


def attributes_of(value: Any) -> dict[str, Any]:
    """A copy of an object's `__dict__`, with a dataclass's slots."""
    has_slots = hasattr(value, "__slots__") and dataclasses.is_dataclass(value)
    names = [field.name for field in dataclasses.fields(value)] if has_slots else []
    slots = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return slots | getattr(value, "__dict__", {})


def instance_of(cls: Any, stored: Any) -> Any:
    """Validators and `__post_init__` do not run again. A field added since gets its default."""
    if issubclass(cls, enum.Enum):
        return cls(stored)
    if issubclass(cls, tuple):
        return cls(**stored)
    if issubclass(cls, BaseModel):
        missing = [
            n for n, field in cls.model_fields.items() if field.is_required() and n not in stored
        ]
        private = {name: stored.pop(name) for name in cls.__private_attributes__ if name in stored}
        given = set(stored.pop(_SET) if _SET in stored else stored)
        value = cls.model_construct(_fields_set=given, **stored)
        vars(value).update({k: v for k, v in stored.items() if k not in (value.model_extra or ())})
        (value.__pydantic_private__ if private else {}).update(private)
    else:
        value, missing = object.__new__(cls), []
        for field in dataclasses.fields(cls):
            if field.name in stored:
                continue
            if field.default_factory is not dataclasses.MISSING:
                stored[field.name] = field.default_factory()
            elif field.default is not dataclasses.MISSING:
                stored[field.name] = field.default
            elif field.init:
                missing.append(field.name)
        for name, item in stored.items():
            object.__setattr__(value, name, item)
    if missing:
        raise ValueError(f"it has no value for {cls.__name__}.{missing[0]}; give that a default")
    return value


def field_types(cls: type) -> dict[str, Any]:
    """A class's annotations, or none if they cannot be resolved."""
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    try:
        return get_type_hints(cls)
    except (NameError, TypeError):
        return {}
