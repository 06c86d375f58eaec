"""Everything that an adapter may use, beside `toolspan` itself."""

from toolspan.agents.registry import AgentSpec
from toolspan.agents.tables import ToolList
from toolspan.backends.backend import install_command
from toolspan.backends.protocol import Adapter, Driver, Finding
from toolspan.calls.dispatch import log_call, unavailable
from toolspan.calls.exported import call_exported, offers_exported
from toolspan.context.context import new_id
from toolspan.context.host import Host, Speech
from toolspan.context.session import LiveSession
from toolspan.context.threads import background_loop, in_thread, run_sync
from toolspan.model.client import (
    ModelClient,
    client_options,
    http_options,
    model_error,
    openai_tool,
    tls_context,
)
from toolspan.model.messages import (
    ChatMessage,
    as_history,
    assistant_message,
    text_of,
    tool_message,
    user_message,
)
from toolspan.model.reply import CallAssembler, read_reply
from toolspan.runtime.conversation import Conversation, Settled, View
from toolspan.runtime.loop import CATCH_UP_SECONDS, STILL_RUNNING, ToolLoop
from toolspan.runtime.plan import Plan
from toolspan.runtime.text import TextLoop
from toolspan.serving.asgi import (
    AsgiApp,
    Receive,
    Scope,
    Send,
    ServerSettings,
    has_bearer,
    open_store,
    serve_asgi,
)
from toolspan.serving.naming import import_name
from toolspan.serving.store import MemoryStore, Store
from toolspan.settings import ModelSettings, Settings, validated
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
    "AgentSpec",
    "AsgiApp",
    "CallAssembler",
    "CallFinished",
    "Caller",
    "ChatMessage",
    "Conversation",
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
