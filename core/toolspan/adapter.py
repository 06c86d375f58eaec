"""Everything that an adapter may use, beside `toolspan` itself."""

from toolspan.backends.backend import install_command
from toolspan.backends.naming import import_name
from toolspan.backends.protocol import Adapter, Driver, Finding
from toolspan.backends.serving import (
    AsgiApp,
    Receive,
    Scope,
    Send,
    ServerSettings,
    has_bearer,
    open_store,
    serve_asgi,
)
from toolspan.context.context import new_id
from toolspan.context.host import Host, Speech
from toolspan.context.session import LiveSession
from toolspan.context.threads import background_loop, in_thread, run_sync
from toolspan.conversation.conversation import Conversation, Settled, View
from toolspan.conversation.dispatch import log_call, unavailable
from toolspan.conversation.hosted import call_exported, offers_exported
from toolspan.conversation.plan import Plan
from toolspan.conversation.roster import Declared
from toolspan.conversation.store import MemoryStore, Store
from toolspan.conversation.tables import ToolList
from toolspan.loop.client import (
    ModelClient,
    client_options,
    http_options,
    model_error,
    openai_tool,
    tls_context,
)
from toolspan.loop.loop import CATCH_UP_SECONDS, STILL_RUNNING, ToolLoop
from toolspan.loop.messages import (
    ChatMessage,
    as_history,
    assistant_message,
    text_of,
    tool_message,
    user_message,
)
from toolspan.loop.reply import CallAssembler, read_reply
from toolspan.loop.settings import ModelSettings, Settings, validated
from toolspan.loop.text import TextLoop
from toolspan.tools.dialects import Dialect, keep_only, unroll
from toolspan.tools.schema import Schema, map_children
from toolspan.types.calls import FunctionCall
from toolspan.types.context import Caller, Message
from toolspan.types.errors import StoreError
from toolspan.types.events import CallFinished, Emit, Ended, Failed, Paused, Spoke

__all__ = [
    "CATCH_UP_SECONDS",
    "STILL_RUNNING",
    "Adapter",
    "AsgiApp",
    "CallAssembler",
    "CallFinished",
    "Caller",
    "ChatMessage",
    "Conversation",
    "Declared",
    "Dialect",
    "Driver",
    "Emit",
    "Ended",
    "Failed",
    "Finding",
    "FunctionCall",
    "Host",
    "LiveSession",
    "MemoryStore",
    "Message",
    "ModelClient",
    "ModelSettings",
    "Paused",
    "Plan",
    "Receive",
    "Schema",
    "Scope",
    "Send",
    "ServerSettings",
    "Settings",
    "Settled",
    "Speech",
    "Spoke",
    "Store",
    "StoreError",
    "TextLoop",
    "ToolList",
    "ToolLoop",
    "View",
    "as_history",
    "assistant_message",
    "background_loop",
    "call_exported",
    "client_options",
    "has_bearer",
    "http_options",
    "import_name",
    "in_thread",
    "install_command",
    "keep_only",
    "log_call",
    "map_children",
    "model_error",
    "new_id",
    "offers_exported",
    "open_store",
    "openai_tool",
    "read_reply",
    "run_sync",
    "serve_asgi",
    "text_of",
    "tls_context",
    "tool_message",
    "unavailable",
    "unroll",
    "user_message",
    "validated",
]
