"""A call that this process is working on: its lock, its record and its runtime.

The requests that overlap here share all three, and so does work that outlives its request.
"""

import asyncio
import json
import logging
import time
from contextlib import AbstractAsyncContextManager, suppress

from toolspan import Outcome
from toolspan.adapter import StoreError
from toolspan.adapter.helpers import log_call
from toolspan_signalwire.answers import LOCK_SHARE, UNKNOWN, Answers, moving_on, plain_answer
from toolspan_signalwire.delivery import HANGUP, STARTUP, STATE_KEY, Delivery
from toolspan_signalwire.host import Reply
from toolspan_signalwire.record import CallRecord, LockLostError
from toolspan_signalwire.runtime import CallRuntime
from toolspan_signalwire.seal import StoredCall

log = logging.getLogger("toolspan")

OVER = plain_answer("The call has ended, so nothing more can run.")
_UNSAVED = (
    "The tool ran, so do not repeat it. What it noted in this conversation could not be saved, "
    "and may be missing."
)
_TAKEN = "Another replica took the call while this one was paused or cut off."
_LATE_SAVE_ATTEMPTS = 60  # They are a second apart.


class OpenCall:
    """Runs each request of one call once, and stores what it changed.

    Attributes:
        users: How many tasks need it. The last one to leave closes it.
        is_lost: Another replica has taken the lock, so new requests must open the call again.
    """

    def __init__(self, answers: Answers, record: CallRecord, runtime: CallRuntime) -> None:
        self.users = 0
        self.is_lost = False
        self._answers, self._record, self._runtime = answers, record, runtime
        self._mutex = asyncio.Lock()
        self._lock: AbstractAsyncContextManager[None] | None = None
        self._is_open = False
        self._running: dict[str, asyncio.Task[str]] = {}
        self._late: set[asyncio.Future[object]] = set()  # Still running at some save.
        self._watched: set[asyncio.Future[object]] = set()

    async def answer(self, delivery: Delivery, carried: StoredCall | None, began: float) -> str:
        """Run the request, unless it has been started before. `LockLostError` means neither."""
        identities, runtime = delivery.identities(), self._runtime
        async with self._mutex:
            if not self._is_open:
                await self._open(delivery, carried, began)
            if self._record.is_over_for(carried):
                return OVER
            carried = carried if carried and carried.revision else None
            for key in identities:
                earlier = self._running.get(key) or await self._start(delivery, key)
                if earlier is None:
                    self._running[key] = asyncio.current_task()  # type: ignore[assignment]
                    await runtime.catch_up(delivery, carried)
                    break
        if earlier is None:
            reply, stored = await runtime.run(delivery, carried, key, identities[key])
            self._late |= runtime.conversation.session.overrunning
            return await self._save(delivery, key, reply, stored)
        answer = earlier if isinstance(earlier, str) else await asyncio.shield(earlier)
        outcome, seconds = Outcome("", answer == UNKNOWN), time.perf_counter() - began
        agent = runtime.conversation.agent
        log_call(delivery.call_id, agent, delivery.function, outcome, seconds, redelivery=True)
        return answer

    async def _open(self, delivery: Delivery, carried: StoredCall | None, began: float) -> None:
        if self._lock is None:
            wait = self._answers.settings.deadline * LOCK_SHARE - (time.perf_counter() - began)
            lock = self._answers.store.lock(self._record.name, max(wait, 0.0))
            await lock.__aenter__()
            self._lock = lock
        newest = await self._record.load(delivery, carried)
        if not self._record.is_over_for(carried):
            await self._runtime.open(delivery, newest)
            self._is_open = True

    async def _start(self, delivery: Delivery, key: str) -> str | None:
        try:
            return await self._record.start(delivery, key)
        except LockLostError:
            self.is_lost = True
            raise

    async def _save(self, delivery: Delivery, key: str, reply: Reply, stored: StoredCall) -> str:
        """The answer. It is the plain result only if the store has taken the state."""
        try:
            if delivery.function == HANGUP:
                async with self._mutex:
                    await self._record.end(key)
                return _carrying(reply, self._record.seal_unsaved(stored))
            sealed, values = self._record.seal(stored)
            answer = _carrying(reply, sealed)
            values |= self._answers.answered(key, answer)
            async with self._mutex:
                await self._record.save(sealed, stored.revision, values, key)
        except StoreError as error:
            log.error("Conversation %r was not stored. %s", delivery.call_id, error)
            if delivery.function != STARTUP:
                reply["response"] = _with_warning(reply)
            return _carrying(reply, self._record.seal_unsaved(stored))
        except LockLostError:
            log.error("Conversation %r was not stored. %s", delivery.call_id, _TAKEN)
            self.is_lost = True
            # Its actions follow from state that is out of date, so none of them is sent.
            answer = moving_on(json.dumps({"response": _with_warning(reply)}), key)
            await self._answers.keep(key, answer)
        return answer

    def new_late_work(self) -> set[asyncio.Future[object]]:
        """What is running with no request waiting for it, and has not been given out before."""
        work = self._late - self._watched
        self._watched |= work
        return work

    async def save_after(self, work: asyncio.Future[object]) -> None:
        """Store what late work leaves. No reply carries that, so an outage is waited out."""
        await asyncio.wait([work])
        session, problem = self._runtime.conversation.session, ""
        for _ in range(_LATE_SAVE_ATTEMPTS):
            try:
                stored = self._runtime.snapshot()
                self._late |= session.overrunning
                sealed, values = self._record.seal(stored)
                async with self._mutex:
                    await self._record.save(sealed, stored.revision, values)
                return
            except LockLostError:
                self.is_lost, problem = True, _TAKEN
                break
            except StoreError as error:
                problem = str(error)
                await asyncio.sleep(1)
        log.error("A late change to conversation %r was not stored. %s", session.id, problem)

    async def close(self) -> None:
        """Let other replicas have the call. A lock that cannot be released expires."""
        if self._lock:
            with suppress(StoreError):
                await self._lock.__aexit__(None, None, None)


def _carrying(reply: Reply, sealed: str) -> str:
    reply["action"][0]["set_global_data"][STATE_KEY] = sealed
    return json.dumps(reply)


def _with_warning(reply: Reply) -> object:
    response = reply["response"]
    if isinstance(response, str):
        return f"{response}\n{_UNSAVED}".lstrip()
    return response | {"tool_result": f"{response['tool_result']}\n{_UNSAVED}".lstrip()}
