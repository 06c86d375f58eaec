"""Which function a constructor picked, as it may pick another when it runs again."""

import linecache
import zlib
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from toolspan.objects.classes import is_library
from toolspan.tools.annotations import innermost
from toolspan.tools.tool import Tool


def pick_of(value: Any) -> list[int] | None:
    """For one of the app's functions or tools: checksums of its file, and of its place in that."""
    function = value.function if type(value) is Tool else value
    function = innermost(function) if type(function) in (FunctionType, partial) else None
    if type(function) is not FunctionType or is_library(function.__module__ or ""):
        return None
    code = function.__code__
    return [_file_checksum(code.co_filename), _place_checksum(code)]


def is_other_pick(stored: list[int], value: Any) -> bool:
    """Whether it is another function of the same file. A file that has changed proves nothing."""
    pick = pick_of(value)
    return pick is not None and pick[0] == stored[0] and pick[1] != stored[1]


@lru_cache(maxsize=256)
def _file_checksum(filename: str) -> int:
    return zlib.crc32("".join(linecache.getlines(filename)).encode())


def _place_checksum(code: CodeType) -> int:
    """The line, and a column to tell two lambdas on one line apart."""
    return zlib.crc32(
        repr((code.co_firstlineno, max(p[3] or 0 for p in code.co_positions()))).encode()
    )
