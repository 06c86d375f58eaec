"""SignalWire expands `${...}`, `%{...}` and `@{...}` in text, and documents no way to escape."""

_JOINER = "\u2060"  # Neither seen nor spoken.


def literal(text: str) -> str:
    """The text with nothing in it that the platform would expand."""
    if "{" in text:
        for sign in "$%@":
            text = text.replace(f"{sign}{{", f"{sign}{_JOINER}{{")
    return text


def original(text: str) -> str:
    """What `literal` was given."""
    return text.replace(f"{_JOINER}{{", "{")
