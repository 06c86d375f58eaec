"""Everything that an adapter may use, beside `toolspan` itself."""

from toolspan.backends.backend import install_command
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
from toolspan.context.threads import in_thread, run_sync
from toolspan.conversation.conversation import Conversation, Settled, View
from toolspan.conversation.dispatch import log_call, unavailable
from toolspan.conversation.hosted import call_exported
from toolspan.conversation.plan import Plan
from toolspan.conversation.roster import Declared, ToolList
from toolspan.conversation.store import MemoryStore, Store
from toolspan.loop.client import CallAssembler, ModelClient, model_error, openai_tool
from toolspan.loop.loop import CATCH_UP_SECONDS, STILL_RUNNING, ToolLoop
from toolspan.loop.messages import (
    ChatMessage,
    as_history,
    assistant_message,
    tool_message,
    user_message,
)
from toolspan.loop.settings import ModelSettings, Settings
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
    "ToolList",
    "ToolLoop",
    "View",
    "as_history",
    "assistant_message",
    "call_exported",
    "has_bearer",
    "in_thread",
    "install_command",
    "keep_only",
    "log_call",
    "map_children",
    "model_error",
    "new_id",
    "open_store",
    "openai_tool",
    "run_sync",
    "serve_asgi",
    "tool_message",
    "unavailable",
    "unroll",
    "user_message",
]
