"""Passes a request, through the store, to the replica that has its call open.

Work that outlives its request keeps the call's lock, and its state in that replica's memory. The
other replicas' requests run there too, so that both sides write to one and the same state.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from toolspan import StateError
from toolspan.adapter import StoreError
from toolspan.adapter.helpers import new_id
from toolspan_signalwire.answers import Answers
from toolspan_signalwire.delivery import Delivery
from toolspan_signalwire.seal import Sealer

log = logging.getLogger("toolspan")

POLL_SECONDS = 0.05
_EMPTY = "empty"  # Only a holder that is listening writes this, so no request is left unread.
_INBOX_SECONDS = 2.0
_REPLY_SECONDS = 30.0


class Inbox:
    """A call's mailbox in the store. It holds one request, sealed as that has the transcript."""

    def __init__(self, answers: Answers, sealer: Sealer, call_id: str) -> None:
        self._store, self._sealer, self._call_id = answers.store, sealer, call_id
        self._name = f"{answers.prefix}inbox:{call_id}"

    def _reply_name(self, ticket: str) -> str:
        return f"{self._name}:{ticket}"

    def sender(self, delivery: Delivery) -> Callable[[], Awaitable[str | None]]:
        """A function to poll for the holder's answer. It sends a lost request again."""
        ticket, sent_at = new_id(), 0.0

        async def poll() -> str | None:
            nonlocal sent_at
            if sent_at and (answer := await self._store.get(self._reply_name(ticket))):
                return answer
            is_due = not sent_at or time.monotonic() - sent_at > _INBOX_SECONDS
            if is_due and await self._store.get(self._name) == _EMPTY:
                request = json.dumps([ticket, *delivery.parts]).encode()
                posted = {self._name: (self._sealer.encrypt(self._name, request), _INBOX_SECONDS)}
                delivery.is_forwarded = True
                if await self._store.set_if({self._name: _EMPTY}, posted):
                    sent_at = time.monotonic()
            return None

        return poll

    async def listen(
        self,
        is_needed: Callable[[], bool],
        answer: Callable[[Delivery], Awaitable[str]],
        spawn: Callable[[Any], object],
    ) -> None:
        """Answer the other replicas' requests for as long as that is needed."""
        taken: set[str] = set()

        async def reply(ticket: str, delivery: Delivery) -> None:
            try:
                text = await answer(delivery)
                await self._store.set(self._reply_name(ticket), text, _REPLY_SECONDS)
            except StoreError:  # The sender will ask again, which is a redelivery like any other.
                taken.discard(ticket)

        while is_needed():
            with suppress(StoreError):
                if (request := await self._take()) and request[0] not in taken:
                    taken.add(request[0])
                    spawn(reply(request[0], Delivery(self._call_id, *request[1:])))
            await asyncio.sleep(POLL_SECONDS)

    async def _take(self) -> list[Any] | None:
        if (found := await self._store.get(self._name)) == _EMPTY:
            return None
        await self._store.set_if({self._name: found}, {self._name: (_EMPTY, _INBOX_SECONDS)})
        try:
            return json.loads(self._sealer.decrypt(self._name, found)) if found else None
        except StateError as error:
            log.error("Another replica's request was refused. %s", error)
            return None
