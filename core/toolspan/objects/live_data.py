"""Data that is in a live object, where a tool may change it."""

import array
import asyncio
import hashlib
import io
import pickle
import queue
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from toolspan.objects.classes import (
    PROCESS_PACKAGES,
    Kind,
    is_holder,
    is_library,
    layout_of,
    package_of,
)
from toolspan.objects.contents import FIELDS_SET, attributes_of, is_live, is_only_data, reachable

_PLUMBING = {*PROCESS_PACKAGES, "_thread", "builtins", "functools", "re", "toolspan", "unittest"}
_NOT_DATA = re.compile(r"cache|headers$|fileno|(^|_)(fd|pid|handle)$")
# Load balancers, bot filters and analytics set these by themselves, so they are no login.
_TRACKING_COOKIE = re.compile(
    r"__?cf|AWSALB|AWSELB|ARRAffinity|BIGipServer|GCLB|INGRESSCOOKIE|SERVERID|NSC_|TS01"
    r"|(visid_)?incap_|nlbi_|ak_bmsc|bm_s|_abck|datadome|_px|_ga|_gid|_fbp|BrowserId|CookieConsent"
)


def is_plumbing(value: Any) -> bool:
    """Whether it is code, a lock or the like, whose attributes are of no interest."""
    cls = type(value)
    if layout_of(cls).kind in (Kind.CONTAINER, Kind.OBJECT):
        return is_holder(value)
    is_listed = package_of(cls.__module__) in _PLUMBING and is_library(cls.__module__)
    return is_listed or is_holder(value) or issubclass(cls, type | ModuleType)


def is_client(value: Any) -> bool:
    """Whether it is a live object that may have a connection."""
    return not is_plumbing(value) and is_live(value)


def data_attributes(value: Any) -> dict[str, Any]:
    """Those of an object's attributes that have nothing live in them."""
    attributes = {} if is_plumbing(value) else attributes_of(value)
    is_own = layout_of(type(value)).kind is Kind.OBJECT
    return {
        name: each
        for name, each in attributes.items()
        if name != FIELDS_SET and (is_own or not _NOT_DATA.search(name)) and is_only_data(each)
    }


def storable_attributes(value: Any) -> dict[str, Any]:
    """The attributes to store, and to set on the rebuilt object. A library client's are omitted."""
    cls: Any = type(value)
    data, kind = data_attributes(value), layout_of(cls).kind
    parts = (part for each in attributes_of(value).values() for part in reachable(each))
    if not data or kind is Kind.OBJECT or not any(map(is_client, parts)):
        return data
    is_resource = kind is Kind.LIVE and is_library(cls.__module__)
    return {
        name: each
        for name, each in data.items()
        if name in names_in_own_code(cls) or not (is_resource or name.startswith("_"))
    }


@lru_cache(maxsize=4096)
def names_in_own_code(cls: type) -> set[str]:
    """The attributes that the app's own part of a class mentions."""
    members = (v for b in cls.__mro__ if not is_library(b.__module__) for v in vars(b).values())
    return {name for v in members if type(v) is FunctionType for name in v.__code__.co_names}


def auth_headers_of(value: Any) -> dict[str, Any]:
    """An HTTP client's headers and `auth`, where a tool that signs in may put a token."""
    attributes = attributes_of(value, cached=False)
    headers = attributes.get("headers", attributes.get("_headers"))
    if not isinstance(headers, Mapping):
        return {}
    auth = attributes.get("auth", attributes.get("_auth"))
    parts = auth if type(auth) is tuple else attributes_of(auth).values()
    return {**headers, "auth": " ".join(each for each in parts if type(each) is str)}


def cookies_or_write_count(value: Any) -> object:
    """The cookies in a jar, or the count of writes to a database that has no file."""
    bases = {f"{package_of(base.__module__)}.{base.__name__}" for base in type(value).__mro__}
    if bases & {"http.CookieJar", "aiohttp.CookieJar"}:
        cookies = ((getattr(each, "name", None) or each.key, each.value) for each in value)
        return [each for each in cookies if not _TRACKING_COOKIE.match(each[0])]
    if "sqlite3.Connection" in bases:
        with suppress(value.Error):  # It is closed, or belongs to another thread.
            cursor = value.cursor()
            cursor.row_factory = None
            if cursor.execute("PRAGMA database_list").fetchall()[0][2]:
                return None
        with suppress(value.Error):
            return value.total_changes
    return None


def buffer_fingerprint(value: Any) -> object:
    """For a queue, an array or the like, something that changes when its data does."""
    if isinstance(value, queue.Queue | queue.SimpleQueue | asyncio.Queue):
        return value.qsize()
    if isinstance(value, threading.Event | asyncio.Event):
        return value.is_set()
    if isinstance(value, io.StringIO | io.BytesIO):
        return value.closed or value.getvalue()
    if isinstance(value, array.array) or hasattr(type(value), "__array__"):
        with suppress(Exception):  # The pickle is only hashed, and never loaded.
            return hashlib.sha256(pickle.dumps(value)).digest()
    # A new object never compares equal, so an iterator always counts as changed.
    return object() if is_iterator(value) else None


def is_buffer(value: Any) -> bool:
    """Whether it is a live object whose job is to hold data, such as a queue or an array."""
    return is_live(value) and buffer_fingerprint(value) is not None


def is_iterator(value: Any) -> bool:
    """Whether it is there only to be used up. A file or a database's cursor is not."""
    is_pythons = type(value).__module__ in ("builtins", "itertools", "_collections")
    return is_pythons and isinstance(value, Iterator)
