"""Answers each request in time, through the one `OpenCall` that its call has in this process."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from toolspan import StateError
from toolspan.adapter import Failed, Plan, StoreBusyError, StoreError
from toolspan_signalwire.answers import (
    LOCK_SHARE,
    OUTAGE_ATTEMPTS,
    OUTCOME_UNKNOWN,
    STORE_DOWN,
    Answers,
    plain_answer,
    with_new_marker,
)
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.forwarding import POLL_SECONDS, Inbox
from toolspan_signalwire.open_call import OpenCall
from toolspan_signalwire.protocol import HANGUP, STARTUP
from toolspan_signalwire.record import CallRecord, LockLostError
from toolspan_signalwire.runtime import CallRuntime
from toolspan_signalwire.seal import Sealer, StoredCall

log = logging.getLogger("toolspan")

STATE_UNREADABLE = plain_answer("The tool did not run: this conversation's state cannot be opened.")
_LOCK_SECONDS = 0.025  # Between two looks for the answer of the replica that has the lock.
_ATTEMPTS = 3  # Each one after the first follows the loss of the lock.


def _give(reply: asyncio.Future[str], answer: str) -> None:
    if not reply.done():
        reply.set_result(answer)


class WebhookRouter:
    """All the calls of one built agent."""

    def __init__(
        self, plan: Plan, answers: Answers, sealer: Sealer, new_runtime: Callable[[], CallRuntime]
    ) -> None:
        self._plan, self._answers = plan, answers
        self._sealer, self._new_runtime = sealer, new_runtime
        self._calls: dict[tuple[object, str], OpenCall] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def answer(self, delivery: Delivery, seconds: float | None = None) -> str:
        """The reply as JSON, by the deadline. The work goes on even if nobody waits for it."""
        loop, deadline = asyncio.get_running_loop(), self._answers.settings.deadline
        reply: asyncio.Future[str] = loop.create_future()
        self._tasks.add(task := loop.create_task(self._answer(delivery, reply)))
        timer = loop.call_later(min(deadline, seconds or deadline), _give, reply, OUTCOME_UNKNOWN)
        try:
            answer = await reply
        finally:
            timer.cancel()
        if answer != OUTCOME_UNKNOWN:
            return answer
        delivery.is_overdue = True
        if call := self._calls.get((loop, delivery.call_id)):
            call.outlive(task)
            self._watch_late_work(delivery.call_id, call)
        return with_new_marker(answer, next(iter(delivery.identities())))

    def unstarted(self, delivery: Delivery) -> str:
        """Seal the caller's details for later webhooks, as only the SWML's fetch has them."""
        claims = list(delivery.caller()[1:])
        stored = StoredCall("", 0, self._plan.entry.name, 0, claims, since=time.time())
        return self._sealer.seal(delivery.call_id, stored)

    async def is_ready(self) -> bool:
        """Whether the store takes a write, which a full one does not."""
        try:
            await self._answers.store.set(f"{self._answers.prefix}ready", "", 1.0)
        except StoreError:
            return False
        return True

    async def until_finished(self) -> None:
        """Wait until this loop's requests, and the work that outlives them, have been stored."""
        loop = asyncio.get_running_loop()
        while tasks := [task for task in list(self._tasks) if task.get_loop() is loop]:
            await asyncio.wait(tasks)

    async def drain(self) -> None:
        """Let the running work finish, and then close the dependencies."""
        await self.until_finished()
        await self._plan.drain()

    async def _answer(self, delivery: Delivery, reply: asyncio.Future[str]) -> str:
        answer = OUTCOME_UNKNOWN
        try:
            answer = await self._run(delivery)
        except Exception as error:
            answer = await self._failed(delivery, error)
            if delivery.function == HANGUP and isinstance(error, StoreError):
                self._spawn(self._hang_up_later(delivery))
        finally:
            self._tasks.discard(asyncio.current_task())
            _give(reply, answer)
        return answer

    async def _hang_up_later(self, delivery: Delivery) -> None:
        """Nothing follows a hang-up, so an outage is waited out here, or `on_end` would be lost."""
        for _ in range(OUTAGE_ATTEMPTS):
            await asyncio.sleep(1)
            try:
                await self._run(delivery)
                return
            except StoreError:
                continue
            except Exception as error:
                await self._failed(delivery, error)
                return
        log.error("on_end did not run for conversation %r: the store is down.", delivery.call_id)

    async def _run(self, delivery: Delivery) -> str:
        began, id = time.perf_counter(), delivery.call_id
        carried = None if delivery.carried is None else self._sealer.open(id, delivery.carried)
        for _ in range(_ATTEMPTS):
            call = self._enter(id)
            try:
                forwarded = await self._lock_or_forward(call, delivery, began)
                return forwarded or await call.answer(delivery, carried, began)
            except LockLostError:
                continue
            finally:
                await self._leave(id, call)
        raise StoreError("The call's lock was lost again and again.")

    async def _lock_or_forward(
        self, call: OpenCall, delivery: Delivery, began: float
    ) -> str | None:
        """Take the call's lock, or else get the answer from the replica that keeps it."""
        patience, poll = self._answers.settings.deadline * LOCK_SHARE, None
        while True:
            try:
                await call.lock(_LOCK_SECONDS)
            except StoreBusyError as error:
                poll = poll or Inbox(self._answers, self._sealer, delivery.call_id).sender(delivery)
                if answer := await poll():
                    return answer
                if time.perf_counter() - began > patience:
                    raise StoreError(f"The call was still busy after {patience:g} s.") from error
            else:
                return None

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _enter(self, call_id: str) -> OpenCall:
        place = (asyncio.get_running_loop(), call_id)
        call = self._calls.get(place)
        if call is None or call.is_lost:
            record = CallRecord(self._answers, self._sealer, call_id)
            call = self._calls[place] = OpenCall(self._answers, record, self._new_runtime())
        call.users += 1
        return call

    async def _leave(self, call_id: str, call: OpenCall) -> None:
        """Work that outlives its request keeps the call open. The last user to leave closes it."""
        self._watch_late_work(call_id, call)
        call.users -= 1
        if not call.users or call.is_lost:
            if self._calls.get(place := (asyncio.get_running_loop(), call_id)) is call:
                del self._calls[place]
            await call.close()

    def _watch_late_work(self, call_id: str, call: OpenCall) -> None:
        for work in call.new_late_work():
            call.users += 1
            self._spawn(self._outlive(call_id, call, work))

    async def _outlive(self, call_id: str, call: OpenCall, work: asyncio.Future[object]) -> None:
        call.late_users += 1
        timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._listen, call_id, call)
        try:
            await call.save_after(work)
        finally:
            timer.cancel()  # Brief work is not worth listening for.
            call.late_users -= 1
            await self._leave(call_id, call)

    def _listen(self, call_id: str, call: OpenCall) -> None:
        def is_needed() -> bool:
            call.is_listening = bool(call.late_users) and not call.is_lost
            return call.is_listening

        if not call.is_listening and is_needed():
            inbox = Inbox(self._answers, self._sealer, call_id)
            self._spawn(inbox.listen(is_needed, self.answer, self._spawn))

    async def _failed(self, delivery: Delivery, error: Exception) -> str:
        """Log a failure, and answer that the tool did not run, or that it may have."""
        known = isinstance(error, StateError | StoreError)
        message = "Function %s of conversation %r failed. %s"
        log.error(message, delivery.function, delivery.call_id, error, exc_info=not known)
        if self._plan.emit:
            self._plan.emit(Failed(error))
        try:
            if earlier := await self._answers.earlier(next(iter(delivery.identities()))):
                return earlier
        except StoreError:
            return STORE_DOWN if known and not delivery.is_forwarded else OUTCOME_UNKNOWN
        # A missing mark does not prove that the tool will not run: a paused replica may have the
        # forwarded request, and run it on waking.
        if delivery.is_forwarded:
            return OUTCOME_UNKNOWN
        return STATE_UNREADABLE if isinstance(error, StateError) else STORE_DOWN

    async def peek(self, call_id: str, global_data: dict[str, Any]) -> CallRuntime:
        """Open the call as it stands, to read it. Nothing is locked, run or stored."""
        delivery = Delivery(call_id, STARTUP, {"global_data": global_data})
        carried = self._sealer.open(call_id, delivery.carried) if delivery.carried else None
        newest = await CallRecord(self._answers, self._sealer, call_id).load(delivery, carried)
        runtime = self._new_runtime()
        await runtime.open(delivery, newest)
        return runtime
