"""What core asks a platform to do, through `Host.perform`."""

from toolspan.types.actions import (
    Action,
    AddResult,
    End,
    GenerateReply,
    HandOff,
    Native,
    Save,
    Say,
    SendEvent,
    SpeakUp,
    Transfer,
)

__all__ = [
    "Action",
    "AddResult",
    "End",
    "GenerateReply",
    "HandOff",
    "Native",
    "Save",
    "Say",
    "SendEvent",
    "SpeakUp",
    "Transfer",
]
