"""Test agents with no model and no account. `toolspan.testing.conformance` tests adapters."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolspan.testing.recording import RecordingContext
    from toolspan.testing.script import Request, Step, call
    from toolspan.testing.server import ScriptedModel
else:

    def __getattr__(name):
        # Imported on first use, since every pytest run loads this package for its plugin.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"RecordingContext": "recording", "ScriptedModel": "server"}.get(name, "script")
        return getattr(import_module(f"{__name__}.{module}"), name)


__all__ = ["RecordingContext", "Request", "ScriptedModel", "Step", "call"]
