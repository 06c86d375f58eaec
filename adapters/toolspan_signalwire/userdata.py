"""The userdata of exported tools, which is the `global_data` of the user's own agent.

Requests that are sent together all carry the same copy of it. So each key's last change is stored,
and shown to a request that has missed it. A change goes out in one reply only, since a second reply
could undo what one of the agent's own functions has set in between.
"""

import asyncio
import hashlib
import json
import logging
import pickle
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from pydantic_core import from_json, to_json

from toolspan.adapter import StoreError
from toolspan_signalwire.actions import SwaigAction
from toolspan_signalwire.answers import ANSWER_SECONDS, LOCK_SHARE, Answers
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.protocol import ANSWER_KEY, table
from toolspan_signalwire.restarts import latest_stamp
from toolspan_signalwire.revisions import REVISION_PREFIX, UNSENT, Change, Slot

log = logging.getLogger("toolspan")


def carried_userdata(body: Mapping[str, Any]) -> dict[str, Any]:
    """A request's `global_data`, without toolspan's own keys."""
    return {
        key: value
        for key, value in table(body, "global_data").items()
        if key != ANSWER_KEY and not key.startswith(REVISION_PREFIX)
    }


class SharedUserdata:
    """One phone call's userdata, shared by its tool calls that overlap in this process.

    With a shared store it holds a lock until `close`, so that processes take turns.

    Attributes:
        values: What the tools see as `ctx.userdata`.
        users: How many tool calls need it. The last one to leave closes it.
    """

    def __init__(self, answers: Answers, name: str) -> None:
        self.values: dict[str, Any] = {}
        self.users = 0
        self._answers, self._name = answers, f"{answers.prefix}userdata:{name}"
        self._saved: dict[str, Any] = {}  # What `values` is compared with. No tool can reach it.
        self._carried: dict[str, str | None] = {}  # The revisions of those that a request carried.
        self._changes: dict[str, Change] = {}
        self._start: tuple[str, float] | None = None  # The first batch's digest, and its time.
        self._is_start_stored = True
        self._is_loaded = False
        self._mutex = asyncio.Lock()
        self._lock: AsyncExitStack | None = None

    async def join(self, delivery: Delivery) -> None:
        """Take in what a request carries. Raises `StoreError`."""
        arrived_at, data = time.time(), table(delivery.body, "global_data")
        async with self._mutex:
            if not self._is_loaded:
                await self._load()
            if ANSWER_KEY not in data:
                self._start_over_if_cleared(delivery, arrived_at)
            elif self._start:
                self._start, self._is_start_stored = None, False
            # A deleted key leaves its revision behind, which must not decide the keys' order.
            names = sorted(data, key=lambda name: name.startswith(REVISION_PREFIX))
            keys = (name.removeprefix(REVISION_PREFIX) for name in names if name != ANSWER_KEY)
            for key in dict.fromkeys([*keys, *self._saved, *self._changes]):
                if _slot(self.values, key) == _slot(self._saved, key):  # No tool is changing it.
                    self._take(key, data.get(REVISION_PREFIX + key), _slot(data, key), arrived_at)

    async def _load(self) -> None:
        store = self._answers.store
        if store.shared and not self._lock:
            stack, wait = AsyncExitStack(), self._answers.settings.deadline * LOCK_SHARE
            await stack.enter_async_context(store.lock(self._name, wait))
            self._lock = stack
        if stored := await store.get(self._name):
            self._start, changes = json.loads(stored)
            self._changes = {key: Change(*each) for key, each in changes.items()}
        self._is_loaded = True

    def _start_over_if_cleared(self, delivery: Delivery, arrived_at: float) -> None:
        """Forget the changes, unless a request that has no marker is one of the first batch.

        Any other comes after the agent has cleared `global_data`, or does not let replies set it.
        """
        seen = [table(delivery.body, "global_data"), delivery.log.turns]
        digest = hashlib.sha256(json.dumps(seen, sort_keys=True).encode()).hexdigest()
        first_digest, began_at = self._start or ("", 0.0)
        if digest != first_digest or (latest_stamp(delivery.body) or 0.0) > began_at:
            self._start, self._is_start_stored = (digest, arrived_at), False
            self._changes = {key: each._replace(replaces=[]) for key, each in self._changes.items()}

    def _take(self, key: str, revision: str | None, carried: Slot, arrived_at: float) -> None:
        shown = saved = carried
        self._carried[key] = revision
        if (change := self._changes.get(key)) and change.is_missed_by(
            revision, carried, arrived_at
        ):
            shown = change.slot
            if change.revision != UNSENT:  # Otherwise `save` must find it, and send it.
                saved = shown
                del self._carried[key]
        if saved != _slot(self._saved, key):
            _fill(self._saved, key, saved)
        if shown != _slot(self.values, key):
            _fill(self.values, key, _copy(shown))

    async def save(self, revision: str) -> tuple[SwaigAction, list[str]]:
        """Store what has changed. Returns what the request's reply must set, and must unset."""
        written: SwaigAction = {}
        async with self._mutex:
            if not (changed := self._changed()) and (self._is_start_stored or not self._changes):
                return {}, []
            for key, slot in changed.items():
                self._changes[key] = self._change(key, revision, slot)
                _fill(self._saved, key, slot)
                _fill(written, key, slot)
                written[REVISION_PREFIX + key] = revision
            stored, self._is_start_stored = json.dumps([self._start, self._changes]), True
            try:
                await self._answers.store.set(self._name, stored, ANSWER_SECONDS)
            except StoreError as error:  # The reply still carries the change.
                log.error("A change to userdata was not stored. %s", error)
        return written, sorted(changed.keys() - written.keys())

    def _changed(self) -> dict[str, Slot]:
        saved, values = self._saved, dict(self.values)  # A sync tool may be changing it.
        changed: dict[str, Slot] = {key: [] for key in saved if key not in values}
        for key, value in values.items():
            is_same = key in saved and repr(saved[key]) == repr(value)  # As 1 == True.
            if not is_same and (slot := _as_json(key, value)):
                changed[key] = slot
        return changed

    def _change(self, key: str, revision: str, slot: Slot) -> Change:
        if key in self._changes and key not in self._carried:
            return self._changes[key].then(revision, slot)
        return Change.first(revision, slot, (self._carried.pop(key, None), _slot(self._saved, key)))

    async def close(self) -> None:
        """Let other processes have their turn. A lock that cannot be released expires."""
        if self._lock:
            with suppress(StoreError):
                await self._lock.aclose()


def _copy(slot: Slot) -> Any:
    if slot and isinstance(slot[0], list | dict):
        return pickle.loads(pickle.dumps(slot))  # For plain data, much faster than deepcopy.
    return slot


def _slot(data: Mapping[str, Any], key: str) -> Slot:
    return [data[key]] if key in data else []


def _fill(data: dict[str, Any], key: str, slot: Slot) -> None:
    if slot:
        data[key] = slot[0]
    else:
        data.pop(key, None)


def _as_json(key: str, value: Any) -> Slot:
    """A copy of the value, or nothing if JSON would not give the item back as it is."""
    with suppress(ValueError):
        if (item := from_json(to_json({key: value}, inf_nan_mode="null"))) == {key: value}:
            return _slot(item, key)
    log.error("userdata[%r] was not stored: global_data holds only plain JSON", key)
    return []
