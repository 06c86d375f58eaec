"""For adapters that talk to a model: chat messages, and the HTTP client."""

from toolspan.model.client import ModelClient
from toolspan.model.connections import tls_context
from toolspan.model.messages import (
    TOOL_MEDIA,
    ChatMessage,
    as_history,
    assistant_message,
    text_of,
    tool_message,
    user_message,
)
from toolspan.model.repair import HANDOFF_CUE, repaired
from toolspan.model.reply import read_reply
from toolspan.runtime.background import STARTED
from toolspan.runtime.history import STILL_RUNNING, WAITING, History
from toolspan.runtime.lifecycle import OVERRUN_WAIT_SECONDS
from toolspan.tools.results import CUT_SHORT

__all__ = [
    "CUT_SHORT",
    "HANDOFF_CUE",
    "OVERRUN_WAIT_SECONDS",
    "STARTED",
    "STILL_RUNNING",
    "TOOL_MEDIA",
    "WAITING",
    "ChatMessage",
    "History",
    "ModelClient",
    "as_history",
    "assistant_message",
    "read_reply",
    "repaired",
    "text_of",
    "tls_context",
    "tool_message",
    "user_message",
]
