"""Test agents with no model and no account. `toolspan.testing.conformance` tests adapters."""

from toolspan.testing.recording import RecordingContext
from toolspan.testing.script import Request, Step, call
from toolspan.testing.server import ScriptedModel

__all__ = ["RecordingContext", "Request", "ScriptedModel", "Step", "call"]
