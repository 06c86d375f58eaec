"""Immutable values that JSON lacks, each with the way to write and read it."""

import base64
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyHttpUrl, AnyUrl, HttpUrl

JSON_SCALARS = frozenset({str, int, bool, type(None)})


class Scalar(NamedTuple):
    tag: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _zoned(cls: Any) -> Scalar:
    def write(value: datetime | time) -> list[Any]:
        return [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]

    def read(stored: list[Any]) -> Any:
        value = cls.fromisoformat(stored[0]).replace(fold=stored[2])
        return value.replace(tzinfo=ZoneInfo(stored[1])) if stored[1] else value

    return Scalar(cls.__name__, write, read)


def _by_fields(cls: type, *names: str) -> Scalar:
    return Scalar(cls.__name__, lambda v: [getattr(v, n) for n in names], lambda v: cls(*v))


SCALARS: dict[type, Scalar] = {
    float: Scalar("float", str, float),  # For the infinities and NaN.
    complex: Scalar("complex", str, complex),
    Decimal: Scalar("decimal", str, Decimal),
    range: _by_fields(range, "start", "stop", "step"),
    date: Scalar("date", date.isoformat, date.fromisoformat),
    datetime: _zoned(datetime),
    time: _zoned(time),
    timedelta: _by_fields(timedelta, "days", "seconds", "microseconds"),
    timezone: Scalar(
        "offset", lambda v: v.utcoffset(None).total_seconds(), lambda v: timezone(timedelta(0, v))
    ),
    ZoneInfo: Scalar("zone", str, ZoneInfo),
    UUID: Scalar("uuid", str, UUID),
    bytes: Scalar("bytes", lambda v: base64.b64encode(v).decode(), base64.b64decode),
    type(Path()): Scalar("path", str, Path),
    PurePosixPath: Scalar("posixpath", str, PurePosixPath),
    **{cls: Scalar(cls.__name__, str, cls) for cls in (AnyUrl, AnyHttpUrl, HttpUrl)},
}
