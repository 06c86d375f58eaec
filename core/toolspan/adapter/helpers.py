"""Small things that several adapters need."""

from toolspan.backends.backend import install_command
from toolspan.calls.approval import RESOLVER_SECONDS
from toolspan.calls.digests import digest
from toolspan.calls.dispatch import unavailable
from toolspan.calls.exported import offers_exported, shown_exported, start_to_finish
from toolspan.calls.late_writes import call_before_storing
from toolspan.calls.logs import log_call
from toolspan.calls.repeats import Repeats
from toolspan.context.context import new_id
from toolspan.context.threads import background_loop, in_thread, run_sync
from toolspan.objects.contents import is_mutable
from toolspan.objects.secrets import is_secret, may_name_secret
from toolspan.runtime.heard import as_correction, count_heard, words_said
from toolspan.runtime.playout import Playout
from toolspan.runtime.pronunciation import Pronouncer
from toolspan.runtime.words import letters, words_of
from toolspan.settings import validated
from toolspan.state.merging import merge_states
from toolspan.tools.arguments import invalid_arguments
from toolspan.tools.leftovers import Leftovers

__all__ = [
    "RESOLVER_SECONDS",
    "Leftovers",
    "Playout",
    "Pronouncer",
    "Repeats",
    "as_correction",
    "background_loop",
    "call_before_storing",
    "count_heard",
    "digest",
    "in_thread",
    "install_command",
    "invalid_arguments",
    "is_mutable",
    "is_secret",
    "letters",
    "log_call",
    "may_name_secret",
    "merge_states",
    "new_id",
    "offers_exported",
    "run_sync",
    "shown_exported",
    "start_to_finish",
    "unavailable",
    "validated",
    "words_of",
    "words_said",
]
