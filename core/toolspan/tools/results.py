"""From what a tool returned or raised to the text that the model reads."""

import io
import itertools
import logging
import os
import sys
from collections.abc import Iterable
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from toolspan.context.threads import is_cancellation
from toolspan.tools.missing import cells, is_missing, without_missing
from toolspan.types.calls import HandoffTarget, Media, Outcome, ToolResult
from toolspan.types.errors import ToolError
from toolspan.types.limits import MAX_RESULT_CHARACTERS
from toolspan.types.text import encodable

log = logging.getLogger("toolspan")

UNAPPROVED = "The tool did not run: it was not approved."
_UNKNOWN = "so its outcome is unknown: it may have taken effect. Do not repeat it without checking."
CUT_SHORT = f"The tool was cut short, {_UNKNOWN}"
FINISHED = "This is the result of the earlier call that ran in the background. "

_MAY_HOLD_HANDOFF = (tuple, HandoffTarget, type)


def outcome_of(name: str, value: Any) -> Outcome:
    """The outcome of a tool that returned. It did run, so this is never an error."""
    if type(value) is str:
        outcome = Outcome(value)
    elif not isinstance(value, _MAY_HOLD_HANDOFF) or (result := _as_result(value)) is None:
        outcome = _rendered(name, value)
    else:
        outcome = _rendered(name, result.value)
        try:
            outcome.media = _checked_media(result.media)
        except TypeError as error:
            outcome = unshown(name, error)
        outcome.handoff, outcome.native = result.handoff, result.native
        outcome.farewell = bool(outcome.text) and not isinstance(value, ToolResult)
        outcome.reply = result.reply and (outcome.reply or bool(result.media))
    if len(outcome.text) > MAX_RESULT_CHARACTERS:
        log.error(
            "Tool %s returned %d characters, which is over the limit", name, len(outcome.text)
        )
        outcome.text = (
            f"The tool did run, but its result is over the size limit of "
            f"{MAX_RESULT_CHARACTERS:,} characters and cannot be shown. Do not repeat it."
        )
    elif not outcome.text.isascii():
        outcome.text = encodable(outcome.text)
    return outcome


def _checked_media(given: Any) -> tuple[Media, ...]:
    media = (given,) if isinstance(given, Media) else tuple(given or ())
    if not all(isinstance(each, Media) for each in media):
        raise TypeError('media takes Media objects, such as Media("image/png", url="https://...").')
    return media


def _as_result(value: Any) -> ToolResult | None:
    if issubclass(value if isinstance(value, type) else type(value), HandoffTarget):
        return ToolResult(handoff=value)
    if isinstance(value, ToolResult):
        if (target := _target_in(value.value)) is not None:
            return value._replace(value=None, handoff=target)
        return value._replace(handoff=_target_in(value.handoff) or value.handoff)
    if isinstance(value, tuple) and len(value) == 2:
        for one, other in (value, value[::-1]):
            if (target := _target_in(one)) is not None:
                return ToolResult(other, handoff=target)
    return None


def _target_in(value: Any) -> HandoffTarget | None:
    """What `Task.complete` gives may stand wherever an agent may."""
    target = value.handoff if isinstance(value, ToolResult) else value
    return target if isinstance(target, HandoffTarget) else None


def _rendered(name: str, value: Any) -> Outcome:
    if value is None:
        return Outcome("", reply=False)
    if isinstance(value, str):
        return Outcome(str.__str__(value))
    if type(value) is Outcome:  # Middleware passes one on.
        return value
    try:
        try:
            text = to_json(value, inf_nan_mode="strings", fallback=_as_json_data)
        except PydanticSerializationError:
            if "pandas" not in sys.modules:
                raise
            # NaT passes for a datetime, so it fails without reaching the fallback. Looking for it
            # only now keeps every other result quick.
            text = to_json(
                without_missing(value),
                inf_nan_mode="strings",
                fallback=lambda each: without_missing(_as_json_data(each)),
            )
        return Outcome(text.decode())
    except BaseException as error:  # Rendering can run a generator or a serializer.
        return unshown(name, error)


def _as_json_data(value: Any) -> Any:
    """Views, ranges, database rows and arrays. Any other object could show what it should not."""
    if is_missing(value):
        return None
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        data = {key: value[key] for key in value.keys()}  # noqa: SIM118  (a row iterates over values)
        return cells(data) if hasattr(value, "__array__") else data
    if hasattr(value, "tolist"):
        if getattr(value, "dtype", None) == "datetime64[ns]":  # NumPy would list these as integers.
            value = value.astype("datetime64[us]")
        return cells(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, io.IOBase):
        return list(itertools.islice(value, MAX_RESULT_CHARACTERS))
    raise TypeError(f"A {type(value).__qualname__} cannot be written as JSON.")


def unshown(name: str, error: BaseException) -> Outcome:
    """The outcome of a tool that ran, when something went wrong afterwards."""
    error_id = _logged(f"The result of tool {name} cannot be shown", error)
    text = (
        f"The tool did run, but its result cannot be shown (error id {error_id}). Do not repeat it."
    )
    return Outcome(text, error_id=error_id)


def unknown_outcome(name: str, *, read_only: bool = False) -> Outcome:
    """The outcome of a tool that may or may not have done its work."""
    log.warning("Tool %s did not answer in time", name)
    if read_only:
        text = "The tool did not answer in time. It changes nothing, so it may run again."
    else:
        text = f"The tool did not answer in time, {_UNKNOWN}"
    return Outcome(text, is_unknown=True)


def failure_of(name: str, error: BaseException) -> Outcome:
    """The outcome of a call that raised. Only a `ToolError` shows its text."""
    if is_cancellation(error):
        raise error
    if isinstance(error, ToolError):
        text = str(error)[:MAX_RESULT_CHARACTERS] or "The tool refused the request."
        return Outcome(encodable(text), is_error=True)
    error_id = _logged(f"Tool {name} raised", error)
    text = f"The tool met an internal error (error id {error_id})."
    return Outcome(text, is_error=True, error_id=error_id)


def _logged(what: str, error: BaseException) -> str:
    error_id = os.urandom(4).hex()
    log.error("%s (error id %s)", what, error_id, exc_info=error, extra={"error_id": error_id})
    return error_id
