"""SignalWire expands `${...}`, `%{...}` and `@{...}` in text, and documents no way to escape."""

import re

_JOINER = "\u2060"  # Neither seen nor spoken.
# A model may copy only one side of it, and in JSON it may write it as an escape.
_ADDED = re.compile(rf"(?<=[$%@]){_JOINER}|{_JOINER}(?=\{{)")
_ADDED_IN_JSON = re.compile(r"(?<=[$%@])\\u2060|(?<!\\)\\u2060(?=\{)")


def literal(text: str) -> str:
    """The text with nothing in it that the platform would expand."""
    if "{" in text:
        for sign in "$%@":
            text = text.replace(f"{sign}{{", f"{sign}{_JOINER}{{")
    return text


def original(text: str) -> str:
    """What `literal` was given."""
    return _ADDED.sub("", text) if _JOINER in text else text


def original_json(text: str) -> str:
    """The model's arguments, without what `literal` added to the text that they copy."""
    return original(_ADDED_IN_JSON.sub("", text) if "\\u2060" in text else text)
