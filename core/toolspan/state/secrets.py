"""Keeps secrets out of stored state: by name if the program has them, or else not at all."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

from toolspan.objects.classes import is_holder, layout_of
from toolspan.objects.contents import attributes_of, entries_of, is_live, items_of
from toolspan.objects.live_data import auth_headers_of, is_client
from toolspan.objects.paths import paths_in
from toolspan.objects.secrets import (
    STRICT,
    is_or_contains_secret,
    is_secret,
    is_secret_setting,
    loads_secrets,
    may_name_secret,
    occurs_in,
)
from toolspan.state.changes import IsShared, parts_of
from toolspan.state.classes import GoneError


def masked(text: str, secrets: Mapping[str, str]) -> str:
    """The state's JSON with a mark in place of each secret, wherever and however it is held."""
    found = [name for name, secret in secrets.items() if _in_json(secret) in text]
    if not found:
        return text
    mark, names = uuid4().hex, list[str]()  # It is random, so that no caller's text can hold it.
    for name in sorted(found, key=lambda each: -len(secrets[each])):
        pattern = rf'(?<!\\){re.escape(_in_json(secrets[name]))}(?!":)'
        text, count = re.subn(pattern, f"<{mark}:{len(names)}>", text)
        names += [name] if count else []
    return f'{text[:-1]},"secrets":{json.dumps({"mark": mark, "names": names})}}}'


def unmasked(text: str, marks: Mapping[str, Any], secrets: Mapping[str, str]) -> str:
    """The JSON with today's secrets in those places. Raises `GoneError`."""
    for number, name in enumerate(marks["names"]):
        if name not in secrets:
            raise GoneError(f"it refers to {name}, which this program does not have")
        text = text.replace(f"<{marks['mark']}:{number}>", _in_json(secrets[name]))
    return text


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def secret_arguments(
    call: partial[Any], made: Iterable[Any], is_shared: IsShared
) -> dict[str, list[Any]]:
    """The secrets among a constructor's arguments, each with the clients that it made with them."""
    clients = [(each, list(_texts_in_client(each, is_shared))) for each in made if is_client(each)]
    arguments = {"": call.args, **call.keywords}
    with suppress(TypeError, ValueError):  # Then the positional ones have no names.
        constructor = inspect.signature(call.func.__init__)
        arguments = constructor.bind(None, *call.args, **call.keywords).arguments
    found: dict[str, list[Any]] = {}
    for name, text in texts_in(dict(arguments), is_shared) if clients else ():
        users = []
        for client, texts in clients:
            held_as = [key for key, each in texts if occurs_in(text, each)]
            if held_as and any(map(may_name_secret, (name, *held_as))):
                users.append(client)
        if users or is_secret(name, text, STRICT):  # A client may hold it in another encoding.
            found.setdefault(text, []).extend(users or [client for client, _ in clients])
    return found


def program_secrets_in(value: Any, lost: list[str]) -> dict[str, Any]:
    """The secret attributes of loaded settings, or of an object whose client is among `lost`."""
    if not (lost or loads_secrets(type(value))):
        return {}
    attributes = attributes_of(value)
    if layout_of(type(value)).fields is not None:  # A lock does not make a record a client.
        lost = [name for name in lost if is_client(attributes.get(name))]
    if lost:
        return {
            name: each
            for name, each in attributes.items()
            if is_secret_setting(name, each) or is_or_contains_secret(name, each)
        }
    settings = attributes if loads_secrets(type(value)) else {}
    return {name: each for name, each in settings.items() if is_secret_setting(name, each)}


def texts_in(root: Any, is_shared: IsShared) -> Iterator[tuple[str, str]]:
    """All the text in some data, each with the name that it is under."""
    for path, value in paths_in(root, skip=lambda each: is_shared(each) or is_holder(each)):
        if not is_live(value):
            label = path[-1].strip(".[']") if path else ""
            items = [] if isinstance(value, dict) else [(label, each) for each in items_of(value)]
            yield from _texts([*entries_of(value).items(), *items])


def _texts_in_client(client: Any, is_shared: IsShared) -> Iterator[tuple[str, str]]:
    for _, part, _ in parts_of(client, is_shared):
        yield from _texts([*entries_of(part).items(), *auth_headers_of(part).items()])


def _texts(entries: list[tuple[Any, Any]]) -> Iterator[tuple[str, str]]:
    return ((str(name), each) for name, each in entries if type(each) is str and each)
