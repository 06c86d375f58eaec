"""Why a request to a model failed, and how to say so without its key."""

import os
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from toolspan.types.errors import ModelError, ModelFailure
from toolspan.types.model import Model

OWN_ERROR = "toolspan_model_error"
"""Marks the body of an error that has passed through an SDK, and is already worded."""

_MAX_SHOWN = 300
_OVERFLOW = re.compile(
    r"(?i)context.(length|window|size)|(prompt|input|request) is too (long|large)"
    r"|too many tokens|token (count|limit)|reduce the length|maximum prompt length"
)


class ReplyError(ValueError):
    """The reply must not be acted on, though another try may work."""


class StallError(ReplyError):
    """The model made no progress in time, so asking it again would keep the caller waiting."""


class EmptyReplyError(ReplyError):
    """The model said nothing and called nothing."""


class RefusedError(ReplyError):
    """The endpoint answered with an error, in its status or in its stream."""

    def __init__(self, status: int, text: str, retry_after: str | None = None) -> None:
        super().__init__(f"HTTP {status}: {text}")
        self.status, self.text, self.retry_after = status, text, _seconds(retry_after)

    @property
    def is_overflow(self) -> bool:
        """A rate limit is often worded in tokens too, but goes away by itself."""
        return self.status == 413 or (self.status != 429 and bool(_OVERFLOW.search(self.text)))

    @property
    def is_passing(self) -> bool:
        """Whether the same request may work in a moment. A spent quota will not."""
        is_busy = self.status in (408, 409, 429) or self.status >= 500
        return is_busy and "insufficient_quota" not in self.text


def _seconds(retry_after: str | None) -> float:
    """The header holds a number of seconds or a date."""
    with suppress(ValueError, TypeError):
        return max(0.0, float(retry_after))  # type: ignore[arg-type]
    with suppress(ValueError, TypeError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())  # type: ignore[arg-type]
    return 0.0


def model_error(model: Model | None, cause: object) -> ModelError:
    """A model's failure on one line, without its key."""
    chain: list[Any] = [cause]  # SDKs wrap an error, and some raise an exception from itself.
    while (inner := getattr(chain[-1], "__cause__", None)) and inner not in chain:
        chain.append(inner)
    for each in chain:
        if isinstance(each, ModelError):
            return each
        if isinstance(body := getattr(each, "body", None), dict) and body.get("type") == OWN_ERROR:
            return ModelError(body["message"], kind=body["kind"])
    origin = next((each for each in chain if isinstance(each, ReplyError)), None)
    kind = f"{type(cause).__name__}: " if isinstance(cause, Exception) else ""
    text = str(origin or f"{kind}{cause}")
    # A gateway may quote the key that it uses upstream, which is often this process's too.
    keys = [model.key if model and model.has_key else "", os.environ.get("OPENAI_API_KEY", "")]
    for key in filter(None, map(str.strip, keys)):
        for spelling in (key, repr(key.encode(errors="replace"))[2:-1]):
            text = text.replace(spelling, "***")
    text = " ".join(text.split())[:_MAX_SHOWN]
    statuses = (getattr(each, "status", getattr(each, "status_code", None)) for each in chain)
    status = next((each for each in statuses if isinstance(each, int)), None)
    if model and not model.has_key and status in (401, 403):
        text += (
            " No key was sent. Set TOOLSPAN_MODEL__API_KEY for [model], or api_key= on a Model in "
            "code. OPENAI_API_KEY goes only to OpenAI and to OPENAI_BASE_URL."
        )
    message = f"The model{f' {model.name!r}' if model else ''} failed: {text}"
    return ModelError(message, kind=_kind_of(origin or cause, status))


def _kind_of(error: object, status: int | None) -> ModelFailure:
    if isinstance(error, EmptyReplyError):
        return "reply"
    if status is None or status < 400 or RefusedError(status, str(error)).is_passing:
        return "outage"
    return "access" if status in (401, 402, 403, 404, 429) else "request"  # 429: a spent quota.
