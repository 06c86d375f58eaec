"""One call's state in the store. A write fails if another replica has written since."""

import logging
from collections.abc import Mapping

from toolspan import StateError
from toolspan_signalwire.answers import ANSWER_SECONDS, OUTCOME_UNKNOWN, Answers, Values
from toolspan_signalwire.delivery import Delivery, hook_key
from toolspan_signalwire.protocol import STARTUP
from toolspan_signalwire.seal import Sealer, StoredCall

log = logging.getLogger("toolspan")

MAX_CARRIED = 4096
"""Characters of sealed state. SignalWire asks that `global_data` be no more than a few KB."""

_TRACKED_ANSWERS = 32  # These are deleted at hang-up. Earlier ones expire.
_ENDED = "ended"
_MISSING = (
    "The state is too large for the call to carry, and the store no longer has it. Give every "
    "replica the same `store`, and set that never to evict."
)


class LockLostError(Exception):
    """Another replica has taken the call, so what this one has in memory is out of date."""


class CallRecord:
    """Reads and writes one call's record.

    During the call the record is `<sealed state> <key> <key> ...`, with the keys of the latest
    requests. After it, the record is `ended <time>`.
    Large state is stored beside it. The record and the call then have only a reference.
    """

    def __init__(self, answers: Answers, sealer: Sealer, call_id: str) -> None:
        self._answers, self._sealer, self._call_id = answers, sealer, call_id
        self._store, self._seconds = answers.store, answers.settings.max_call_seconds
        self.name = f"{answers.prefix}call:{call_id}"
        self._state_name = f"{answers.prefix}state:{call_id}"
        self._text: str | None = None  # As it was last read or written.
        self._unconfirmed: set[str] = set()  # A write that timed out may still have been made.
        self._keys: list[str] = []
        self._since, self._saved_revision = 0.0, 0
        self._has_ended = False

    async def load(self, delivery: Delivery, carried: StoredCall | None) -> StoredCall | None:
        """The newer of the stored and the carried state. Raises `StateError`."""
        self._text = await self._store.get(self.name)
        sealed, *words = (self._text or "").split(" ")
        newest = carried if carried and carried.revision else None
        if sealed == _ENDED:
            self._since = float(words[0]) if words else 1.0  # 0.1.0 noted no time.
            # A call can come back to the app, and the fetch of its SWML carries no state.
            is_back = carried.since >= self._since if carried else delivery.function == STARTUP
            self._has_ended = not is_back
        elif sealed:
            self._keys = words
            if sealed != delivery.carried:
                stored = self._sealer.open(self._call_id, sealed)
                newest = newest if newest and newest.rank > stored.rank else stored
        if not newest or self._has_ended:
            return carried
        self._since, self._saved_revision, _ = newest.rank
        return newest if newest.state else await self._whole(newest)

    async def _whole(self, reference: StoredCall) -> StoredCall:
        sealed = await self._store.get(self._state_name)
        if not sealed or (whole := self._sealer.open(self._call_id, sealed)).rank < reference.rank:
            raise StateError(_MISSING)
        return whole

    def is_over_for(self, carried: StoredCall | None) -> bool:
        """Whether the conversation that a request belongs to has ended."""
        return self._has_ended or bool(carried and carried.revision and carried.since < self._since)

    async def start(self, delivery: Delivery, key: str) -> str | None:
        """Mark a request as started, or give its earlier answer. Raises `LockLostError`."""
        mark = self._answers.names(key)[0]
        # SWML that is fetched again much later needs an opening, not a note that it had one.
        seconds = ANSWER_SECONDS if delivery.function == STARTUP else self._seconds
        if await self._write({mark: (OUTCOME_UNKNOWN, seconds)}, {mark: None}):
            return None
        if earlier := await self._answers.earlier(key):
            return earlier
        raise LockLostError

    def seal(self, stored: StoredCall) -> tuple[str, Values]:
        """What the call is to carry, and what must be stored beside the record for that to open."""
        stored = stored._replace(since=self._since) if self._since else stored
        sealed = self._sealer.seal(self._call_id, stored)
        if len(sealed) <= MAX_CARRIED:
            return sealed, {}
        # With a secret, a call outlives a restart of this process, which its own store does not.
        if self._answers.settings.secret and not self._store.shared:
            if len((self._text or "").partition(" ")[0]) <= MAX_CARRIED:
                message = "Conversation %r carries %d KB of state. Set `store` to keep it there."
                log.warning(message, self._call_id, len(sealed) // 1024)
            return sealed, {}
        reference = self._sealer.seal(self._call_id, stored._replace(state=""))
        return reference, {self._state_name: (sealed, self._seconds)}

    def seal_unsaved(self, stored: StoredCall) -> str:
        """What the call is to carry when the store has no copy: all of it, whatever its size."""
        unsaved = stored.revision - self._saved_revision
        return self._sealer.seal(self._call_id, stored._replace(since=self._since, unsaved=unsaved))

    async def save(self, sealed: str, revision: int, values: Values, key: str = "") -> None:
        """Store the state together with other values. Raises `LockLostError`."""
        if self._has_ended:
            return
        if key:
            self._keys = [*self._keys[1 - _TRACKED_ANSWERS :], key]
        await self._replace(" ".join([sealed, *self._keys]), values)
        self._saved_revision = revision

    async def end(self, key: str, ended_at: float) -> None:
        """Keep only a note of the end, for as long as the call's tokens are good."""
        self._has_ended = True
        await self._replace(f"{_ENDED} {max(ended_at, self._since + 0.001)}", {})
        keys = [hook_key(self._call_id, STARTUP), *self._keys, key]
        names = [name for each in keys for name in self._answers.names(each)]
        await self._store.delete(self._state_name, *names)

    async def _replace(self, text: str, values: Values) -> None:
        self._unconfirmed.add(text)
        if not await self._write(values | {self.name: (text, self._seconds)}, {}):
            raise LockLostError
        self._text, self._unconfirmed = text, set()

    async def _write(self, values: Values, expected: Mapping[str, None]) -> bool:
        if await self._store.set_if({self.name: self._text, **expected}, values):
            return True
        found = await self._store.get(self.name)
        if found == self._text or found not in (None, *self._unconfirmed):
            return False
        self._text = found  # It is our own write, or else the store has lost its data.
        return await self._write(values, expected)
