"""`ctx`: one call's view of its conversation."""

import copy
import os
from collections.abc import Awaitable, Sequence
from typing import Any

from toolspan.context.host import Host, Speech
from toolspan.context.session import LiveSession
from toolspan.context.threads import on_loop, wait_on
from toolspan.types.calls import FunctionCall, Media
from toolspan.types.context import Caller

NO_CALL = FunctionCall("", "", "")


def new_id() -> str:
    """A random id that cannot be guessed."""
    return os.urandom(16).hex()


class Context:
    """The implementation of `RunContext` on every backend."""

    __slots__ = ("_key", "_native", "_speech", "agent", "function_call", "media", "session")

    def __init__(
        self,
        session: LiveSession,
        call: FunctionCall = NO_CALL,
        *,
        agent: Any = None,
        native: Any = None,
        speech: Speech | None = None,
        media: Sequence[Media] = (),
        idempotency_key: str | None = None,
    ) -> None:
        self.session = session
        self.function_call = call
        self.agent = agent
        self._native = native
        self.media = media
        self._speech = speech
        self._key = idempotency_key

    @classmethod
    def alone(cls, call: FunctionCall) -> "Context":
        """The context of a call that belongs to no conversation."""
        return cls(LiveSession(Caller(new_id()), Host(), {}), call)

    @property
    def userdata(self) -> Any:
        return self.session.userdata

    @userdata.setter
    def userdata(self, value: Any) -> None:
        self.session.userdata = value

    @property
    def dependencies(self) -> Any:
        return self.session.dependencies

    @property
    def native(self) -> Any:
        return self.session.host.native_context if self._native is None else self._native

    @native.setter
    def native(self, value: Any) -> None:
        self._native = value

    def default_key(self, idempotency_key: str | None) -> None:
        """Use this key, unless the platform has given one."""
        self._key = self._key or idempotency_key

    def with_key(self, idempotency_key: str) -> "Context":
        """The same call's context, for a further piece of work that needs a key of its own."""
        other = copy.copy(self)
        other._key = idempotency_key
        return other

    @property
    def idempotency_key(self) -> str:
        # Not the call's id: some providers number their calls from zero in every reply.
        self._key = self._key or new_id()
        return self._key

    @property
    def speech_handle(self) -> Speech:
        self._speech = self._speech or on_loop(self.session.loop, Speech)
        return self._speech

    def disallow_interruptions(self) -> None:
        on_loop(self.session.loop, self.speech_handle.disallow_interruptions)

    def wait_for_playout(self) -> Awaitable[None]:
        return wait_on(self.session.loop, self._until_played())

    async def _until_played(self) -> None:
        await self.speech_handle.until_played()
        await self.session.until_played()
