"""The names of classes in stored state, and the defaults of fields that a deploy has added."""

import dataclasses
import enum
from contextlib import suppress
from importlib import import_module
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, get_type_hints

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from toolspan.objects.classes import BUILT_IN, layout_of
from toolspan.objects.scalars import SCALARS
from toolspan.tools.annotations import mentioned_classes

NO_DEFAULT: Any = PydanticUndefined

# The format's own tags. A class with such a name goes by its full one.
_TAGS = {"ref", "name", "class", "function", "tool", "json", "columns", "made", "kept", "lost"}
_TAGS |= {"v1", *(scalar.tag for scalar in SCALARS.values())}


class GoneError(ValueError):
    """The state holds data that this program has no class or name for."""


class Classes:
    """The classes that stored state may name."""

    def __init__(self) -> None:
        self._by_name: dict[str, type] = {cls.__name__: cls for cls in BUILT_IN}
        self._names: dict[type, str] = {cls: cls.__name__ for cls in BUILT_IN}

    def learn(self, cls: type) -> None:
        """Know a class and those of its fields by their bare names, so that modules can move."""
        if cls not in self._names:
            self._register(cls, cls.__name__)
            for hint in field_types(cls).values() if layout_of(cls).fields else ():
                for each in mentioned_classes(hint):
                    self.learn(each)

    def name(self, cls: type) -> str:
        return self._names.get(cls) or self._register(cls, _full_name(cls))

    def find(self, name: str) -> Any:
        if name in self._by_name:
            return self._by_name[name]
        module, _, path = name.partition(":")
        path, bracket, parameters = path.partition("[")
        found: Any = None
        with suppress(ImportError):  # A tool may import it, and not have run in this process.
            found = import_module(module) if path else None
        for part in path.split("."):
            found = getattr(found, part, None)
        if not isinstance(found, type):
            found = self._by_name.get(path.rpartition(".")[2])
        if found is None:
            raise GoneError(f"it holds a {name}, which this program does not define")
        if bracket:  # `Page[Item]` does not exist until it is used, and till then `Page` will do.
            exact = f"{found.__name__}[{parameters}"
            return next((each for each in found.__subclasses__() if each.__name__ == exact), found)
        return found

    def _register(self, cls: type, name: str) -> str:
        if name in _TAGS or self._by_name.setdefault(name, cls) is not cls:
            name = _full_name(cls)
            self._by_name[name] = cls
        self._names[cls] = name
        return name


def find_function(name: str) -> Any:
    """A module's function, or None if a deploy has removed it."""
    with suppress(ImportError, AttributeError):
        if isinstance(found := resolve_name(name), FunctionType):
            return found
    return None


def _full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def default_of(cls: Any, name: str, others: dict[str, Any]) -> Any:
    """A new default for a field of a dataclass, model or named tuple, or else `NO_DEFAULT`."""
    if issubclass(cls, BaseModel):
        if field := cls.model_fields.get(name):
            return field.get_default(call_default_factory=True, validated_data=others)
        private = cls.__private_attributes__[name]
        return private.default_factory() if private.default_factory else private.get_default()
    if issubclass(cls, tuple):
        return cls._field_defaults.get(name, NO_DEFAULT)
    field = cls.__dataclass_fields__[name]
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return NO_DEFAULT if field.default is dataclasses.MISSING else field.default


def is_required(cls: Any, name: str) -> bool:
    """Whether no instance can be without that field. A private or computed one may be set later."""
    if issubclass(cls, BaseModel):
        return name in cls.model_fields
    return issubclass(cls, tuple) or cls.__dataclass_fields__[name].init is True


def field_types(cls: type) -> dict[str, Any]:
    """A class's annotations, or none if they cannot be resolved."""
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    try:
        return {} if issubclass(cls, enum.Enum) else get_type_hints(cls)
    except (NameError, TypeError):
        return {}
