"""What an adapter is written with. Helpers are in the submodules."""

from toolspan.backends.deployment import Deployment
from toolspan.backends.protocol import Adapter, Driver, Exporter, Finding
from toolspan.calls.exported import call_exported
from toolspan.context.host import Host, Speech
from toolspan.context.session import LiveSession
from toolspan.model.calls import CallAssembler
from toolspan.model.client import openai_tool
from toolspan.model.errors import model_error
from toolspan.model.sdk import client_options
from toolspan.runtime.conversation import Conversation
from toolspan.runtime.history_limit import HistoryLimit
from toolspan.runtime.loop import ToolLoop
from toolspan.runtime.model_step import ModelStep
from toolspan.runtime.plan import Plan
from toolspan.runtime.text_loop import TextLoop
from toolspan.runtime.view import Settled, View
from toolspan.serving.server import serve_asgi
from toolspan.serving.settings import ServerSettings
from toolspan.serving.store import Store, StoreBusyError
from toolspan.settings import ModelSettings, Settings
from toolspan.types.calls import FunctionCall
from toolspan.types.context import Caller, Message
from toolspan.types.errors import StoreError
from toolspan.types.events import (
    CallFinished,
    Emit,
    Ended,
    Failed,
    ModelAnswered,
    PageEvent,
    Paused,
    Spoke,
    TurnFinished,
    TurnStarted,
)

__all__ = [
    "Adapter",
    "CallAssembler",
    "CallFinished",
    "Caller",
    "Conversation",
    "Deployment",
    "Driver",
    "Emit",
    "Ended",
    "Exporter",
    "Failed",
    "Finding",
    "FunctionCall",
    "HistoryLimit",
    "Host",
    "LiveSession",
    "Message",
    "ModelAnswered",
    "ModelSettings",
    "ModelStep",
    "PageEvent",
    "Paused",
    "Plan",
    "ServerSettings",
    "Settings",
    "Settled",
    "Speech",
    "Spoke",
    "Store",
    "StoreBusyError",
    "StoreError",
    "TextLoop",
    "ToolLoop",
    "TurnFinished",
    "TurnStarted",
    "View",
    "call_exported",
    "client_options",
    "model_error",
    "openai_tool",
    "serve_asgi",
]
