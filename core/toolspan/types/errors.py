"""Every error that toolspan raises on purpose."""

from collections.abc import Iterable
from typing import Literal

ModelFailure = Literal["outage", "access", "request", "reply"]


class ToolError(Exception):
    """Raise this in a tool to tell the model what went wrong. The model reads the message."""


class ToolspanError(Exception):
    """The base of errors meant for the developer. The message names the cause and the fix."""


class DefinitionError(ToolspanError, ValueError):
    """A tool, agent or app cannot work as written."""


class ConfigError(ToolspanError, ValueError):
    """A setting is wrong or missing, or its backend is not installed."""


class StateError(ToolspanError):
    """Conversation state cannot be saved or opened."""


class StoreError(ToolspanError):
    """The store is down, or a lock was not free in time."""


class ModelError(ToolspanError):
    """The model's endpoint failed, refused the request or was too slow.

    Attributes:
        kind: `outage` if it was down, busy or slow. `access` if the key, the account or the model's
            name is wrong. `request` if it refused this request. `reply` if its reply was no use.
    """

    def __init__(self, *args: object, kind: ModelFailure = "outage") -> None:
        super().__init__(*args)
        self.kind = kind


class UnsupportedError(ToolError, ToolspanError):
    """This backend or this call lacks a feature. If a tool lets it pass, the model reads it."""


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """Advice for a name that is not valid: the nearest one, or else the choices."""
    from difflib import get_close_matches

    names = sorted(valid)
    if nearest := get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
