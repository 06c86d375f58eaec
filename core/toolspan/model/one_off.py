"""Instructions for one reply. They travel in the system prompt, until a request is repaired."""

from collections.abc import Sequence

from toolspan.model.messages import ChatMessage, text_of

ONE_OFF_PREFIX = "(From the system, not the caller. For your next reply only: "
"""Begins them in a request. Strict providers take a system message only at the start."""

_OPENING, _CLOSING = "\n\n<next_reply_only>", "</next_reply_only>"


def with_one_off(instructions: str, one_off: str) -> str:
    """Instructions with a part for one reply, marked so that `repaired` can move it to the end.

    There it leaves the start of the request as it was, which providers cache.
    """
    standing, once = (
        text.replace("next_reply_only>", "next reply only>") for text in (instructions, one_off)
    )
    return f"{standing}{_OPENING}{once}{_CLOSING}" if once else standing


def split_one_off(instructions: str) -> tuple[str, str]:
    """The standing instructions, and the part that `with_one_off` marked."""
    before, _, rest = instructions.partition(_OPENING)
    one_off, _, after = rest.partition(_CLOSING)
    return before + after, one_off


def instructions_in(messages: Sequence[ChatMessage]) -> str:
    is_system = messages and messages[0]["role"] in ("system", "developer")
    return text_of(messages[0]) if is_system else ""
