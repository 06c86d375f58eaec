"""For adapters that talk to a model: chat messages, and the HTTP client."""

from toolspan.model.client import ModelClient, http_options, tls_context
from toolspan.model.messages import (
    ChatMessage,
    as_history,
    assistant_message,
    text_of,
    tool_message,
    user_message,
)
from toolspan.model.reply import read_reply
from toolspan.runtime.conversation import CATCH_UP_SECONDS
from toolspan.runtime.history import STILL_RUNNING, WAITING, History

__all__ = [
    "CATCH_UP_SECONDS",
    "STILL_RUNNING",
    "WAITING",
    "ChatMessage",
    "History",
    "ModelClient",
    "as_history",
    "assistant_message",
    "http_options",
    "read_reply",
    "text_of",
    "tls_context",
    "tool_message",
    "user_message",
]
