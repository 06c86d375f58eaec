"""Small things that several adapters need."""

from toolspan.backends.backend import install_command
from toolspan.calls.dispatch import log_call, unavailable
from toolspan.calls.exported import offers_exported, shown_exported, start_to_finish
from toolspan.calls.repeats import Repeats
from toolspan.context.context import new_id
from toolspan.context.threads import background_loop, in_thread, run_sync
from toolspan.runtime.pronunciation import Pronouncer
from toolspan.settings import validated

__all__ = [
    "Pronouncer",
    "Repeats",
    "background_loop",
    "in_thread",
    "install_command",
    "log_call",
    "new_id",
    "offers_exported",
    "run_sync",
    "shown_exported",
    "start_to_finish",
    "unavailable",
    "validated",
]
