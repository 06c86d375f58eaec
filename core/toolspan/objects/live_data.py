"""Data that is in a live object, where a tool may change it."""

import array
import asyncio
import hashlib
import io
import pickle
import queue
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from toolspan.objects.classes import Kind, is_holder, is_library, layout_of
from toolspan.objects.contents import attributes_of, is_live, is_only_data


def own_attributes(value: Any) -> dict[str, Any]:
    """What can be stored of a live object, such as an ORM's row.

    Not of a library's object that can be closed, whose attributes describe its connection.
    """
    is_resource = layout_of(type(value)).kind is Kind.LIVE and is_library(type(value).__module__)
    if is_resource or is_holder(value) or not is_live(value):
        return {}
    attributes = attributes_of(value).items()
    return {name: each for name, each in attributes if name[0] not in "_$" and is_only_data(each)}


def mark_of(value: Any) -> object:
    """For data that cannot be stored, something that changes when the data does."""
    attributes = attributes_of(value) if is_live(value) and not isinstance(value, type) else {}
    if isinstance(headers := attributes.get("headers", attributes.get("_headers")), Mapping):
        return dict(headers)  # A tool that signs in may put a token there.
    return _contents_of(value)


def is_buffer(value: Any) -> bool:
    """Whether it is a live object whose job is to hold data, such as a queue or an array."""
    return is_live(value) and _contents_of(value) is not None


def _contents_of(value: Any) -> object:
    if isinstance(value, queue.Queue | queue.SimpleQueue | asyncio.Queue):
        return value.qsize()
    if isinstance(value, threading.Event | asyncio.Event):
        return value.is_set()
    if isinstance(value, io.StringIO | io.BytesIO):
        return value.closed or value.getvalue()
    if isinstance(value, array.array) or hasattr(type(value), "__array__"):
        with suppress(Exception):  # The pickle is only hashed, and never loaded.
            return hashlib.sha256(pickle.dumps(value)).digest()
    return object() if is_iterator(value) else None


def is_iterator(value: Any) -> bool:
    """Whether it is there only to be used up. A file or a database's cursor is not."""
    is_pythons = type(value).__module__ in ("builtins", "itertools", "_collections")
    return is_pythons and isinstance(value, Iterator)
