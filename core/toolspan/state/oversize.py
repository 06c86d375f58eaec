"""State that is over the size limit."""

from typing import Any

from pydantic_core import to_json

from toolspan.state.envelope import Envelope
from toolspan.state.nodes import LOST
from toolspan.types.errors import StateError
from toolspan.types.limits import MAX_STATE_BYTES

_MAX_LEFT_OUT = 4
_FEW = 32  # With more entries than this, a dict is one large value, not a group of values.
_LIMIT = f"over the limit of {MAX_STATE_BYTES:,} bytes"


def encode_within_limit(envelope: Envelope, last_stored: str | None) -> tuple[str, list[str]]:
    """The text, and a line on each value that had to be left out. Raises `StateError`.

    Only a sudden large value is left out. One that has grown over time holds earlier writes.
    """
    problems: list[str] = []
    while len(encoded := envelope.encode()) > MAX_STATE_BYTES:
        is_sudden = len(last_stored or "") < MAX_STATE_BYTES // 2 and len(problems) < _MAX_LEFT_OUT
        if not (is_sudden and (path := _leave_out_largest(envelope.contents))):
            raise StateError(f"its size of {len(encoded):,} bytes is {_LIMIT}")
        problems.append(f"{path} takes the size {_LIMIT}. Keep it in a database.")
    return encoded.decode(), problems


def _leave_out_largest(contents: dict[str, Any]) -> str | None:
    roots = [(name, contents[name]) for name in ("userdata", "adapter_data")]
    roots += [(n.get("$", "a dict") if type(n) is dict else "a list", n) for n in contents["table"]]
    path, node = max(roots, key=lambda root: len(to_json(root[1])))
    found = None
    while True:
        form = ".{}" if type(node) is dict and "$" in node else "[{!r}]"
        entries = node.get("v") if form == ".{}" and node["$"] != "json" else node
        if type(entries) is not dict or "$" in entries or not 0 < len(entries) <= _FEW:
            break
        key = max(entries, key=lambda each: len(to_json(entries[each])))
        found, node, path = (entries, key), entries[key], path + form.format(key)
    if found:
        found[0][found[1]] = LOST
    return path if found else None
