"""Python values as JSON that gives them back equal and of the same type. No pickle.

Plain JSON stays as it is. Anything else is `{"$": kind, "v": value}`.
"""

import base64
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, Protocol
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyHttpUrl, AnyUrl, HttpUrl

from toolspan.state.classes import Classes, fields_of, instance_of, is_data_class
from toolspan.types.limits import MAX_STATE_BYTES, MAX_STATE_DEPTH

_AS_IS = {str, int, bool, type(None)}
_NESTED = {dict, list}
_JSON = {float, *_AS_IS, *_NESTED}
_BULK = 32  # From this length on, a container is worth testing as a whole.
_FACTORIES = {each.__name__: each for each in (list, dict, set, int, float, str, Decimal)}
_SEQUENCES = {each.__name__: each for each in (tuple, set, frozenset)}
_MAPPINGS = {each.__name__: each for each in (dict, OrderedDict, Counter)}


def _zoned(value: datetime | time) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]


def _unzoned(cls: Any) -> Callable[[list[Any]], Any]:
    def read(stored: list[Any]) -> Any:
        value = cls.fromisoformat(stored[0]).replace(fold=stored[2])
        return value.replace(tzinfo=ZoneInfo(stored[1])) if stored[1] else value

    return read


_SCALARS: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    float: ("float", str, float),  # Only the infinities and NaN get here.
    date: ("date", date.isoformat, date.fromisoformat),
    datetime: ("datetime", _zoned, _unzoned(datetime)),
    time: ("time", _zoned, _unzoned(time)),
    timedelta: (
        "timedelta",
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda v: timedelta(*v),
    ),
    Decimal: ("decimal", str, Decimal),
    ZoneInfo: ("zone", str, ZoneInfo),
    **{cls: (cls.__name__, str, cls) for cls in (AnyUrl, AnyHttpUrl, HttpUrl)},
    UUID: ("uuid", str, UUID),
    bytes: ("bytes", lambda v: base64.b64encode(v).decode(), base64.b64decode),
    type(Path()): ("path", str, Path),
    PurePosixPath: ("posixpath", str, PurePosixPath),
}
_READERS = {kind: read for kind, _, read in _SCALARS.values()}


class UnstorableError(Exception):
    """A value would not come back equal. Each container adds its step to the path."""

    def __init__(self, reason: str, is_live: bool = False) -> None:
        self.reason = reason
        self.is_live = is_live
        """It is an object such as a client, not data of a kind that cannot be stored."""
        self.path = ""


@contextmanager
def step(name: str) -> Iterator[None]:
    """Add a step to the path of a value that cannot be stored."""
    try:
        yield
    except UnstorableError as error:
        error.path = name + error.path
        raise


class Names(Protocol):
    """The objects that are stored by name, not by value."""

    def ids(self) -> Mapping[int, object]: ...
    def name_of(self, value: Any) -> list[Any] | None: ...
    def named(self, name: list[Any]) -> Any: ...


class Codec:
    """Writes and reads one conversation's values."""

    def __init__(self, classes: Classes, names: Names) -> None:
        self._classes = classes
        self._names = names
        self.room = MAX_STATE_BYTES
        self._tags_left = math.inf

    def write(self, value: Any, depth: int = 0) -> Any:
        """The value as JSON data, which may share parts with it."""
        cls = type(value)
        if cls in _AS_IS or (cls is float and math.isfinite(value)):
            return value
        if depth > MAX_STATE_DEPTH:
            raise UnstorableError(f"holds itself, or is deeper than the limit of {MAX_STATE_DEPTH}")
        if name := self._names.name_of(value):
            return {"$": "named", "v": name}
        return self.write_contents(value, depth + 1)

    def write_contents(self, value: Any, depth: int = 1) -> Any:
        """The value as JSON data, even if it has a name."""
        cls = type(value)
        if cls is dict and "$" not in value and {str}.issuperset(map(type, list(value))):
            if len(value) >= _BULK and self._is_plain_json(list(value.values()), depth):
                return dict(value)
            return self.write_fields(value, depth, "[{!r}]")
        if cls is list:
            return self._write_items(value, depth)
        if cls in _AS_IS:
            return value
        if cls in _SCALARS:
            return {"$": _SCALARS[cls][0], "v": _SCALARS[cls][1](value)}
        if cls in _SEQUENCES.values():
            return {"$": cls.__name__, "v": self._write_items(value, depth)}
        if cls is deque:
            return {"$": "deque", "v": self._write_items(value, depth), "of": value.maxlen}
        if cls in _MAPPINGS.values():
            return {"$": cls.__name__, "v": self._write_pairs(value, depth)}
        if cls is defaultdict and value.default_factory in _FACTORIES.values():
            factory = value.default_factory.__name__
            return {"$": "defaultdict", "v": self._write_pairs(value, depth), "of": factory}
        if cls is SimpleNamespace:
            return {"$": "namespace", "v": self.write_fields(vars(value), depth)}
        if not is_data_class(cls):
            reason = f"is a {cls.__qualname__}, which would not come back equal"
            raise UnstorableError(reason, is_live=not is_data(value))
        if isinstance(value, enum.Enum):
            stored = self.write(value.value, depth)
        else:
            stored = self.write_fields(fields_of(value), depth)
        return {"$": "object", "v": stored, "of": self._classes.name(cls)}

    def write_fields(self, fields: Mapping[str, Any], depth: int = 1, form: str = ".{}") -> Any:
        """Values by name, as JSON data."""
        written = dict(fields)  # A copy, because a tool in a thread may be changing the original.
        self._spend(len(written))
        try:
            for key, item in written.items():
                if type(item) not in _AS_IS:
                    written[key] = self.write(item, depth)
        except UnstorableError as error:
            error.path = form.format(key) + error.path
            raise
        return written

    def _write_items(self, items: Any, depth: int) -> list[Any]:
        written = list(items)
        self._spend(len(written))
        if len(written) >= _BULK and self._is_plain_json(written, depth):
            return written
        try:
            for index, item in enumerate(written):
                if type(item) not in _AS_IS:
                    written[index] = self.write(item, depth)
        except UnstorableError as error:
            error.path = f"[{index}]{error.path}"
            raise
        return written

    def _is_plain_json(self, level: list[Any], depth: int) -> bool:
        """Whether there is nothing to translate. Whole levels are tested at once, for speed."""
        room = self.room
        for _ in range(depth, MAX_STATE_DEPTH):
            kinds = set(map(type, level))
            if not kinds <= _JSON or (
                float in kinds and not all(math.isfinite(v) for v in level if type(v) is float)
            ):
                return False
            dicts = [each for each in level if type(each) is dict] if dict in kinds else []
            lists = [each for each in level if type(each) is list] if list in kinds else []
            if not (dicts or lists):
                self.room = room
                return True
            room -= sum(map(len, dicts)) + sum(map(len, lists))
            if room < 0 or not self._names.ids().keys().isdisjoint(map(id, dicts + lists)):
                return False
            keys = list(chain.from_iterable(dicts))
            if not {str}.issuperset(map(type, keys)) or "$" in set(keys):
                return False
            level = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
        return False

    def _spend(self, count: int) -> None:
        """Each value takes a byte or more, so this stops early on what is far too large."""
        self.room -= count
        if self.room < 0:
            raise UnstorableError(f"takes the size over the limit of {MAX_STATE_BYTES:,} bytes")

    def _write_pairs(self, mapping: Mapping[Any, Any], depth: int) -> list[Any]:
        values = self.write_fields(mapping, depth, "[{!r}]")
        return [[self.write(key, depth), item] for key, item in values.items()]

    def read_from(self, text: str, stored: Any) -> Any:
        """`read`, for data parsed from this text. After its last tag, the rest needs no walk."""
        self._tags_left = text.count('"$"')
        try:
            return self.read(stored)
        finally:
            self._tags_left = math.inf

    def read(self, stored: Any) -> Any:
        """The value that `write` was given."""
        if not self._tags_left:
            return stored
        if type(stored) is list:
            return [self.read(item) if type(item) in _NESTED else item for item in stored]
        if type(stored) is not dict:
            return stored
        if "$" not in stored:
            return {k: self.read(v) if type(v) in _NESTED else v for k, v in stored.items()}
        self._tags_left -= 1
        kind, value = stored["$"], self.read(stored["v"])
        if kind == "object":
            return instance_of(self._classes.find(stored["of"]), value)
        if kind == "named":
            return self._names.named(value)
        if kind == "deque":
            return deque(value, stored["of"])
        if kind == "defaultdict":
            return defaultdict(_FACTORIES[stored["of"]], value)
        if kind == "namespace":
            return SimpleNamespace(**value)
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(value))
        return (_READERS.get(kind) or _SEQUENCES[kind])(value)


def is_data(value: Any) -> bool:
    """Whether a value is of a kind that is stored, rather than a live object such as a client."""
    return is_data_type(type(value))


def is_mutable_data(value: Any) -> bool:
    """Whether two references to it would have to see each other's changes."""
    return type(value).__hash__ is None and is_data(value)


def is_data_type(cls: type) -> bool:
    """The same, for a class."""
    containers = (dict, list, tuple, set, frozenset, deque, SimpleNamespace)
    return cls in _AS_IS or cls in _SCALARS or issubclass(cls, containers) or is_data_class(cls)
