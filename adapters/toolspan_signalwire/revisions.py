"""The last change that exported tools made to a key of `global_data`, and who has missed it.

A reply sets a key and that key's revision in one action. So a request that carries the revision was
sent after the reply took effect, and its value stands, whoever has set it since.
"""

import time
from typing import Any, NamedTuple

from toolspan_signalwire.answers import ANSWER_SECONDS

REVISION_PREFIX = "toolspan_revision_"
UNSENT = ""
"""The revision of a change that a tool made after its reply."""
IN_FLIGHT_SECONDS = 10.0
"""A reply that has not taken effect after this long is taken to be lost."""

Slot = list[Any]
"""A key's value in a list, which is empty if the key is not set."""


class Change(NamedTuple):
    """One key's newest value."""

    revision: str
    slot: Slot
    made_at: float
    replaces: list[tuple[str | None, Slot, float]]
    """The revisions and values that this one is given in place of, and until when."""

    @classmethod
    def first(cls, revision: str, slot: Slot, carried: tuple[str | None, Slot]) -> "Change":
        """A change to the revision and value that a request carried."""
        now = time.time()
        return cls(revision, slot, now, [(*carried, now + IN_FLIGHT_SECONDS)])

    def then(self, revision: str, slot: Slot) -> "Change":
        """A further change, made before any request has carried this one.

        The two replies may take effect in the wrong order, which leaves this value behind. But an
        empty or earlier value is also what a reset leaves, and a reset must never be undone.
        """
        now, replaces = time.time(), self.replaces
        may_be_reset = not any(self.slot) or any(self.slot == each for _, each, _ in replaces)
        if revision == UNSENT or not may_be_reset:
            replaces = [*replaces, (self.revision, self.slot, now + ANSWER_SECONDS)]
        return Change(revision, slot, now, replaces)

    def is_missed_by(self, revision: str | None, slot: Slot, arrived_at: float) -> bool:
        """Whether a request that carries this revision and value should be given the change."""
        if revision == self.revision:
            return False
        return arrived_at < self.made_at or any(
            (revision, slot) == (old, old_slot) and (arrived_at < until or self.revision == UNSENT)
            for old, old_slot, until in self.replaces
        )
