"""The userdata of exported tools, which is the `global_data` of the user's own agent.

Requests that are sent together all carry the same copy of it. So each change is also stored under
the revision that it was made to, and a request that carries that revision is given the change.
"""

import asyncio
import json
import logging
import pickle
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, suppress
from typing import Any

from pydantic_core import from_json, to_json

from toolspan.adapter import StoreError
from toolspan_signalwire.actions import SwaigAction
from toolspan_signalwire.answers import ANSWER_SECONDS, LOCK_SHARE, Answers
from toolspan_signalwire.protocol import ANSWER_KEY, table

log = logging.getLogger("toolspan")

REVISION_KEY = "toolspan_revision"
_ABSENT = object()


def carried_userdata(body: Mapping[str, Any]) -> dict[str, Any]:
    """A request's `global_data`, without toolspan's own keys."""
    data = dict(table(body, "global_data"))
    data.pop(ANSWER_KEY, None)
    data.pop(REVISION_KEY, None)
    return data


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
        self._saved: dict[str, Any] = {}  # The values as of `_revision`. No tool can reach them.
        self._revision: int | None = None
        self._changed: list[Collection[str]] = []  # The keys of each revision that was made here.
        self._mutex = asyncio.Lock()
        self._lock: AsyncExitStack | None = None

    async def join(self, body: Mapping[str, Any]) -> tuple[set[str], int]:
        """Take in what a request carries, and return what `save` needs. Raises `StoreError`."""
        store, carried = self._answers.store, carried_userdata(body)
        async with self._mutex:
            if store.shared and not self._lock:
                stack, wait = AsyncExitStack(), self._answers.settings.deadline * LOCK_SHARE
                await stack.enter_async_context(store.lock(self._name, wait))
                self._lock = stack
            revision, missed = await self._catch_up(carried, body)
            if self._revision is None:
                self.values, self._saved = _copy(carried), carried
                self._revision = revision
            elif revision >= self._revision:
                self._take_outside_changes(carried)
                self._revision = revision
            return missed, len(self._changed)

    async def _catch_up(
        self, data: dict[str, Any], body: Mapping[str, Any]
    ) -> tuple[int, set[str]]:
        """Apply the changes that the request has missed. Returns the revision and their keys."""
        carried, missed = table(body, "global_data"), set[str]()
        revision = found if isinstance(found := carried.get(REVISION_KEY), int) else 0
        if ANSWER_KEY not in carried and ANSWER_KEY in table(body, "meta_data"):
            return revision, missed  # The agent has turned `swaig_set_global_data` off.
        while change := await self._answers.store.get(f"{self._name}:{revision}"):
            before, after = json.loads(change)
            for key in before | after:
                # Any other value is newer: one of the agent's own functions has set it since.
                if data.get(key, _ABSENT) == before.get(key, _ABSENT):
                    _copy_key(key, after, data)
                    missed.add(key)
            revision += 1
            missed.add(REVISION_KEY)
        return revision, missed

    def _take_outside_changes(self, carried: dict[str, Any]) -> None:
        """Take what the agent's own functions have set, unless a running tool has changed it."""
        for key in carried | self._saved:
            saved = self._saved.get(key, _ABSENT)
            if carried.get(key, _ABSENT) != saved and self.values.get(key, _ABSENT) == saved:
                _copy_key(key, carried, self._saved)
                _copy_key(key, carried, self.values)

    async def save(self, missed: set[str], joined_at: int) -> tuple[SwaigAction, list[str]]:
        """Store what has changed. Returns what the request's reply must set, and must unset."""
        async with self._mutex:
            await self._store_changes()
        if not (keys := missed.union(*self._changed[joined_at:])):
            return {}, []
        written = {key: value for key, value in self._saved.items() if key in keys}
        written[REVISION_KEY] = self._revision
        return written, sorted(keys - written.keys())

    async def _store_changes(self) -> None:
        saved, values = self._saved, dict(self.values)  # A sync tool may be changing it.
        after: dict[str, Any] = {}
        for key, value in values.items():
            if key not in saved or repr(saved[key]) != repr(value):  # As 1 == True.
                after |= _as_json(key, value)
        before = {key: saved[key] for key in saved if key in after or key not in values}
        if not (before or after):
            return
        name, change = f"{self._name}:{self._revision}", json.dumps([before, after])
        self._saved = {key: saved[key] for key in saved if key in values} | after
        self._revision = (self._revision or 0) + 1
        self._changed.append(before | after)
        try:
            await self._answers.store.set(name, change, ANSWER_SECONDS)
        except StoreError as error:  # The reply still carries the change.
            log.error("A change to userdata was not stored. %s", error)

    async def close(self) -> None:
        """Let other processes have their turn. A lock that cannot be released expires."""
        if self._lock:
            with suppress(StoreError):
                await self._lock.aclose()


def _copy(value: Any) -> Any:
    return pickle.loads(pickle.dumps(value))  # For plain data, this is much faster than deepcopy.


def _copy_key(key: str, source: Mapping[str, Any], target: dict[str, Any]) -> None:
    if key in source:
        target[key] = _copy(source[key])
    else:
        target.pop(key, None)


def _as_json(key: str, value: Any) -> dict[str, Any]:
    """A copy of the item, or nothing if JSON would not give it back as it is."""
    with suppress(ValueError):
        if (item := from_json(to_json({key: value}, inf_nan_mode="null"))) == {key: value}:
            return dict(item)
    log.error("userdata[%r] was not stored: global_data holds only plain JSON", key)
    return {}
