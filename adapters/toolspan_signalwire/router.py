"""Answers each request once and in time, and loses no write, however many replicas there are.

A process holds a call's lock in the store while it has requests of that call, and they share one
`CallRuntime`. A request is marked in the store before it runs, and the mark becomes its answer.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from toolspan import Outcome, StateError
from toolspan.adapter import Failed, Plan, Store, StoreError
from toolspan.adapter.helpers import log_call
from toolspan_signalwire.delivery import ANSWER_SECONDS, HANGUP, STARTUP, UNKNOWN_KEY, Delivery
from toolspan_signalwire.host import plain_reply
from toolspan_signalwire.runtime import CallRuntime
from toolspan_signalwire.seal import Sealer, StoredCall
from toolspan_signalwire.settings import SignalWireSettings

log = logging.getLogger("toolspan")

_TRACKED_ANSWERS = 32  # These are deleted at hang-up. Earlier ones expire.
_LOCK_SHARE = 0.9  # Of the deadline, so that there is time left to say that nothing ran.
_ENDED = "ended"


def _answer(text: str) -> str:
    return json.dumps(plain_reply(Outcome(text)))


UNKNOWN = _answer(
    "The tool has not answered, so its outcome is unknown: it may have taken effect. Do not "
    "repeat it without checking."
)
OVER = _answer("The call has ended, so nothing more can run.")
UNAVAILABLE = _answer("The tool did not run: the service is not available just now.")
UNCHECKED = _answer(
    "The service is not available just now, so the tool did not run this time. If this request "
    "was sent before, it may have taken effect then. Do not repeat it without checking."
)
UNOPENED = _answer("The tool did not run: this conversation's state cannot be opened.")


def _give(reply: asyncio.Future[str], answer: str) -> None:
    if not reply.done():
        reply.set_result(answer)


class _LockedCall:
    """A call whose lock this process holds, or is waiting for."""

    def __init__(self) -> None:
        self.requests = 0
        self.mutex = asyncio.Lock()
        self.lock: AbstractAsyncContextManager[None] | None = None
        self.runtime: CallRuntime | None = None
        self.has_ended = False
        self.answered: list[str] = []
        self.running: dict[str, asyncio.Task[str]] = {}


class WebhookRouter:
    """All the calls of one built agent."""

    def __init__(
        self,
        plan: Plan,
        settings: SignalWireSettings,
        store: Store,
        sealer: Sealer,
        new_runtime: Callable[[], CallRuntime],
    ) -> None:
        self._plan, self._settings, self._store = plan, settings, store
        self._sealer, self._new_runtime = sealer, new_runtime
        self._prefix = f"signalwire:{plan.entry.name}:"
        self._calls: dict[tuple[object, str], _LockedCall] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def answer(self, delivery: Delivery) -> str:
        """The reply as JSON, by the deadline. The work goes on even if nobody waits for it."""
        loop = asyncio.get_running_loop()
        reply: asyncio.Future[str] = loop.create_future()
        self._tasks.add(loop.create_task(self._answer(delivery, reply)))
        timer = loop.call_later(self._settings.deadline, _give, reply, UNKNOWN)
        try:
            answer = await reply
        finally:
            timer.cancel()
        if answer != UNKNOWN:
            return answer
        delivery.is_overdue = True
        # Without a change, the model's next such call would pass for a redelivery.
        change = {"set_global_data": {UNKNOWN_KEY: next(iter(delivery.identities()))}}
        return json.dumps(json.loads(answer) | {"action": [change]})

    async def is_ready(self) -> bool:
        """Whether the store takes a write, which a full one does not."""
        try:
            await self._store.set(f"{self._prefix}ready", "", 1.0)
        except StoreError:
            return False
        return True

    async def drain(self) -> None:
        """Let this loop's requests store their state, and then close the dependencies."""
        loop = asyncio.get_running_loop()
        while tasks := [task for task in list(self._tasks) if task.get_loop() is loop]:
            await asyncio.wait(tasks)
        await self._plan.drain()

    async def _answer(self, delivery: Delivery, reply: asyncio.Future[str]) -> str:
        place, answer = (reply.get_loop(), delivery.call_id), UNKNOWN
        call = self._calls.get(place) or self._calls.setdefault(place, _LockedCall())
        call.requests += 1
        try:
            answer = await self._once(call, delivery)
        except Exception as error:
            answer = await self._failed(delivery, error)
        finally:
            await self._leave(call, delivery)
            _give(reply, answer)
        return answer

    async def _once(self, call: _LockedCall, delivery: Delivery) -> str:
        began, identities = time.perf_counter(), delivery.identities()
        carried = None
        if delivery.carried is not None:
            carried = self._sealer.open(delivery.call_id, delivery.carried)
        async with call.mutex:
            if not (runtime := await self._runtime(call, delivery, carried, began)):
                return OVER
            for key in identities:
                earlier = (
                    UNKNOWN if key in call.running else await self._store.get(self._prefix + key)
                )
                if earlier is None:
                    await self._store.set(self._prefix + key, UNKNOWN, ANSWER_SECONDS)
                    call.running[key] = asyncio.current_task()  # type: ignore[assignment]
                    await runtime.catch_up(delivery, carried)
                    break
        if earlier is None:
            answer = json.dumps(await runtime.run(delivery, carried, key, identities[key]))
            late = set(runtime.conversation.session.overrunning)
            await self._save(call, runtime, delivery, key, answer)
            if late:
                call.requests += 1
                saving = self._save_late(late, call, runtime, delivery, key, answer)
                self._tasks.add(asyncio.create_task(saving))
            return answer
        answer = await asyncio.shield(call.running[key]) if key in call.running else earlier
        outcome, seconds = Outcome("", answer == UNKNOWN), time.perf_counter() - began
        agent = runtime.conversation.agent
        log_call(delivery.call_id, agent, delivery.function, outcome, seconds, redelivery=True)
        return answer

    async def _runtime(
        self, call: _LockedCall, delivery: Delivery, carried: StoredCall | None, began: float
    ) -> CallRuntime | None:
        """The call's runtime, opened from the newer of its two states. An ended call has none."""
        if call.runtime:
            return None if call.has_ended else call.runtime
        name = self._record_name(delivery)
        if call.lock is None:
            wait = self._settings.deadline * _LOCK_SHARE - (time.perf_counter() - began)
            lock = self._store.lock(name, max(wait, 0.0))
            await lock.__aenter__()  # The last request to leave releases it.
            call.lock = lock
        record, newest = await self._store.get(name), carried
        if record == _ENDED and delivery.function != STARTUP:  # A call can come back to the app.
            return None
        if record and record != _ENDED:
            sealed, *call.answered = record.split(" ")
            if sealed != delivery.carried:
                stored = self._sealer.open(delivery.call_id, sealed)
                newest = carried if carried and carried.revision > stored.revision else stored
        runtime = self._new_runtime()
        await runtime.open(delivery, newest)
        call.runtime = runtime
        return runtime

    async def _save(
        self, call: _LockedCall, runtime: CallRuntime, delivery: Delivery, key: str, answer: str
    ) -> None:
        store, name = self._store, self._record_name(delivery)
        try:
            async with call.mutex:
                call.answered = [*call.answered[1 - _TRACKED_ANSWERS :], key]
                if delivery.function == HANGUP or call.has_ended:
                    call.has_ended = True
                    await store.set(name, _ENDED, ANSWER_SECONDS)
                    keys = [delivery.hook_key(STARTUP), *call.answered]
                    await store.delete(*(self._prefix + each for each in keys))
                else:
                    record = " ".join([runtime.sealed, *call.answered])
                    await store.set(name, record, self._settings.max_call_seconds)
                    await store.set(self._prefix + key, answer, ANSWER_SECONDS)
        except StoreError as error:  # The tool has run, and its reply carries the state too.
            log.error("Conversation %r was not stored. %s", delivery.call_id, error)

    async def _save_late(
        self,
        late: set[asyncio.Future[Any]],
        call: _LockedCall,
        runtime: CallRuntime,
        delivery: Delivery,
        *sent: str,
    ) -> None:
        """Keep the call open for tools that are past their timeout, and store what they change."""
        try:
            await asyncio.wait(late)
            runtime.seal(runtime.conversation.dump())
            await self._save(call, runtime, delivery, *sent)
        finally:
            await self._leave(call, delivery)

    async def _leave(self, call: _LockedCall, delivery: Delivery) -> None:
        """The last act of each task. The last task to leave releases the call."""
        call.requests -= 1
        try:
            if not call.requests:
                del self._calls[asyncio.get_running_loop(), delivery.call_id]
                if call.lock:
                    await call.lock.__aexit__(None, None, None)
        except StoreError as error:
            log.error("A call's lock is left to expire. %s", error)
        finally:
            self._tasks.discard(asyncio.current_task())

    async def _failed(self, delivery: Delivery, error: Exception) -> str:
        """A refusal, unless the store shows that the tool may have run."""
        known = isinstance(error, StateError | StoreError)
        message = "Function %s of conversation %r failed. %s"
        log.error(message, delivery.function, delivery.call_id, error, exc_info=not known)
        if self._plan.emit:
            self._plan.emit(Failed(error))
        refusal = UNOPENED if isinstance(error, StateError) else UNAVAILABLE
        try:
            key = next(iter(delivery.identities()))
            return await self._store.get(self._prefix + key) or refusal
        except StoreError:
            return UNCHECKED if known else UNKNOWN

    def _record_name(self, delivery: Delivery) -> str:
        return f"{self._prefix}call:{delivery.call_id}"

    async def peek(self, call_id: str, global_data: dict[str, Any]) -> CallRuntime:
        """The call as it stands, for a look. Nothing is locked, run or stored."""
        delivery = Delivery(call_id, STARTUP, {"global_data": global_data})
        record = await self._store.get(self._record_name(delivery)) or _ENDED
        sealed = delivery.carried if record == _ENDED else record.partition(" ")[0]
        runtime = self._new_runtime()
        await runtime.open(delivery, self._sealer.open(call_id, sealed) if sealed else None)
        return runtime
