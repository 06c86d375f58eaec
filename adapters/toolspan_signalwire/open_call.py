"""A call that this process is working on: its lock, its record and its runtime.

The requests that overlap here share all three, and so does work that outlives its request.
"""

import asyncio
import json
import logging
import time
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any

from toolspan import Outcome
from toolspan.adapter import StoreError
from toolspan.adapter.helpers import log_call
from toolspan_signalwire.answers import (
    NO_ANSWER,
    OUTAGE_ATTEMPTS,
    OUTCOME_UNKNOWN,
    RESTARTED,
    Answers,
    add_line,
    plain_answer,
    repeated_answer,
    with_new_marker,
)
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.host import Reply
from toolspan_signalwire.protocol import HANGUP, STARTUP, STATE_KEY
from toolspan_signalwire.record import CallRecord, LockLostError
from toolspan_signalwire.restarts import may_have_run_before
from toolspan_signalwire.runtime import CallRuntime
from toolspan_signalwire.seal import StoredCall

log = logging.getLogger("toolspan")

CALL_ENDED = plain_answer("The call has ended, so nothing more can run.")
_UNSAVED = (
    "The tool ran, so do not repeat it. What it noted in this conversation could not be saved, "
    "and may be missing."
)
_TAKEN = "Another replica took the call while this one was paused or cut off."
_NOT_RUN = (
    "Function %s of conversation %r was not run, as it may have run before a restart. Set `store`, "
    "so that the next process can tell."
)


class OpenCall:
    """Runs each request of one call once, and stores what it changed.

    Attributes:
        users: How many tasks need it. The last one to leave closes it.
        late_users: How many of those have no request waiting for them.
        is_listening: Whether it is taking the other replicas' requests.
        is_lost: Another replica has taken the lock, so new requests must open the call again.
    """

    def __init__(self, answers: Answers, record: CallRecord, runtime: CallRuntime) -> None:
        self.users = self.late_users = 0
        self.is_listening = False
        self.is_lost = False
        self._answers, self._record, self._runtime = answers, record, runtime
        self._mutex = asyncio.Lock()
        self._lock: AbstractAsyncContextManager[None] | None = None
        self._is_open = self._is_closed = False
        self._running: dict[str, asyncio.Task[str]] = {}
        self._late: set[asyncio.Future[object]] = set()  # Still running at some save.
        self._watched: set[asyncio.Future[object]] = set()

    async def lock(self, wait: float) -> None:
        """Take the call's lock, unless this has it. Raises `StoreBusyError` after `wait`."""
        if self._lock is None:
            async with self._mutex:
                if self._lock is None:
                    lock = self._answers.store.lock(self._record.name, wait)
                    await lock.__aenter__()
                    self._lock = lock

    async def answer(self, delivery: Delivery, carried: StoredCall | None, began: float) -> str:
        """Run the request, unless it has been started before. `LockLostError` means neither."""
        identities, runtime = delivery.identities(), self._runtime
        async with self._mutex:
            if not self._is_open:
                await self._open(delivery, carried)
            if self._record.is_over_for(carried):
                return CALL_ENDED
            carried = carried if carried and carried.revision else None
            for key in identities:
                earlier = self._running.get(key) or await self._start(delivery, key)
                if earlier is None:
                    break
            may_have_run = self._restart_message(delivery, carried) if earlier is None else ""
            # With the lock in hand, a mark with no answer means that its process died.
            if earlier == OUTCOME_UNKNOWN and delivery.function not in (STARTUP, HANGUP):
                if runtime.was_cut_short:
                    earlier, may_have_run = None, NO_ANSWER
                elif runtime.may_run_again(delivery.function):
                    earlier = None
            if earlier is None:
                self._running[key] = asyncio.current_task()  # type: ignore[assignment]
                await runtime.catch_up(delivery, carried)
        if earlier is None:
            reply, stored = await runtime.run(delivery, carried, key, identities[key], may_have_run)
            self._late |= runtime.conversation.session.overrunning
            return await self._save(delivery, key, reply, stored)
        answer = earlier if isinstance(earlier, str) else await asyncio.shield(earlier)
        outcome, seconds = Outcome("", answer == OUTCOME_UNKNOWN), time.perf_counter() - began
        agent = runtime.conversation.agent
        log_call(delivery.call_id, agent, delivery.function, outcome, seconds, redelivery=True)
        return repeated_answer(delivery, answer)

    def _restart_message(self, delivery: Delivery, carried: StoredCall | None) -> str:
        """What to tell the model, if a restart may have lost this request's mark."""
        if self._answers.store.shared or not carried or delivery.function in (STARTUP, HANGUP):
            return ""
        is_doubtful = may_have_run_before(delivery.body, carried.sealed_at)
        if not is_doubtful or self._runtime.may_run_again(delivery.function):
            return ""
        log.warning(_NOT_RUN, delivery.function, delivery.call_id)
        return RESTARTED

    async def _open(self, delivery: Delivery, carried: StoredCall | None) -> None:
        newest = await self._record.load(delivery, carried)
        if not self._record.is_over_for(carried):
            await self._runtime.open(delivery, newest, self._save_now)
            self._is_open = True

    async def _start(self, delivery: Delivery, key: str) -> str | None:
        try:
            return await self._record.start(delivery, key)
        except LockLostError:
            self.is_lost = True
            raise

    async def _save(self, delivery: Delivery, key: str, reply: Reply, stored: StoredCall) -> str:
        """Save the state and return the answer. If the save fails, the answer says so."""
        try:
            if delivery.function == HANGUP:
                async with self._mutex:
                    await self._record.end(key, delivery.received_at)
                return _carrying(reply, self._record.seal_unsaved(stored))
            sealed, values = self._record.seal(stored)
            answer = _carrying(reply, sealed)
            values |= self._answers.answered(key, answer)
            async with self._mutex:
                await self._record.save(sealed, stored.revision, values, key)
        except StoreError as error:
            log.error("Conversation %r was not stored. %s", delivery.call_id, error)
            if delivery.function != STARTUP:
                reply = add_line(reply, _UNSAVED)
            return _carrying(reply, self._record.seal_unsaved(stored))
        except LockLostError:
            log.error("Conversation %r was not stored. %s", delivery.call_id, _TAKEN)
            self.is_lost = True
            # Its actions follow from state that is out of date, so none of them is sent.
            result = add_line({"response": reply["response"]}, _UNSAVED)
            answer = with_new_marker(json.dumps(result), key)
            await self._answers.keep(key, answer)
        return answer

    async def _save_now(self) -> None:
        """Store the state with no reply. Raises `StoreError` or `LockLostError`."""
        stored = self._runtime.snapshot()
        self._late |= self._runtime.conversation.session.overrunning
        sealed, values = self._record.seal(stored)
        try:
            async with self._mutex:
                await self._record.save(sealed, stored.revision, values)
        except LockLostError:
            self.is_lost = True
            raise

    def outlive(self, work: asyncio.Future[Any]) -> None:
        """Count the work of a request that has passed its deadline as late work."""
        if self._is_open and not work.done():
            self._late.add(work)

    def new_late_work(self) -> set[asyncio.Future[object]]:
        """The work that no request waits for, apart from what an earlier call returned."""
        work = self._late - self._watched
        self._watched |= work
        return work

    async def save_after(self, work: asyncio.Future[object]) -> None:
        """Store what late work leaves. No reply carries that, so an outage is waited out."""
        await asyncio.wait([work])
        session, problem = self._runtime.conversation.session, ""
        for _ in range(OUTAGE_ATTEMPTS):
            try:
                await self._save_now()
                return
            except LockLostError:
                problem = _TAKEN
                break
            except StoreError as error:
                problem = str(error)
                await asyncio.sleep(1)
        log.error("A late change to conversation %r was not stored. %s", session.id, problem)

    async def close(self) -> None:
        """Let other replicas have the call. A lock that cannot be released expires."""
        if self._lock and not self._is_closed:
            self._is_closed = True
            with suppress(StoreError):
                await self._lock.__aexit__(None, None, None)


def _carrying(reply: Reply, sealed: str) -> str:
    reply["action"][0]["set_global_data"][STATE_KEY] = sealed
    return json.dumps(reply)
