"""What `build` gives: an ASGI app that holds each call across its WebSockets."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from starlette.applications import Starlette
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from toolspan.adapter import Plan
from toolspan.adapter.helpers import digest
from toolspan.adapter.serving import (
    PROBES,
    Endpoint,
    GracefulShutdown,
    LoopbackGuard,
    hide_websocket_urls,
    lifespan,
)
from toolspan_relay.call import RelayCall
from toolspan_relay.connection import REFUSED, BadFrame, Connection
from toolspan_relay.settings import RelaySettings

log = logging.getLogger("toolspan")

NOT_HERE = "This call is over, or another process holds it."
INTRODUCTION_SECONDS = 10.0
_CLAIM_SECONDS = 86_400.0  # No call lasts longer.


class RelayServer(Starlette, ABC):
    """Each vendor's subclass verifies its platform, and says which call a socket belongs to.

    Attributes:
        calls: Those in progress, by the key that `find_key` gave.
        store: Holds a claim on each call, so that only one conversation is ever opened for it.
        on_call: Told of each new call. Only a chat's stand-in sets it.
    """

    socket_path: ClassVar[str]
    call_type: ClassVar[type[RelayCall]]

    def __init__(self, plan: Plan, settings: RelaySettings) -> None:
        probes = [Route(path, self._report_health) for path in PROBES]
        routes = [WebSocketRoute(self.socket_path, self._take_socket), *probes]
        super().__init__(routes=routes, lifespan=lambda _: lifespan(plan, settings.drain_timeout))
        self.plan = plan
        self.settings = settings
        self.calls: dict[str, RelayCall] = {}
        self.on_call: Callable[[RelayCall], None] | None = None
        self.store = settings.open_store()
        self.add_middleware(LoopbackGuard, settings, authenticated=bool(settings.secret))
        self.add_middleware(GracefulShutdown, settings.drain_timeout)
        hide_websocket_urls()

    def endpoint(self) -> Endpoint:
        """What the platform must be given."""
        return Endpoint(self.socket_path, is_websocket=True)

    @abstractmethod
    def verify(self, request: HTTPConnection, body: bytes) -> None:
        """Raise `ValueError`, with the cause, unless the request comes from the platform."""

    @abstractmethod
    async def find_key(self, connection: Connection) -> str:
        """What names the call, the same on each of its sockets."""

    def admits(self, request: HTTPConnection, body: bytes = b"") -> bool:
        """Whether the platform sent this. With no secret, `LoopbackGuard` has decided that."""
        try:
            if self.settings.secret:
                self.verify(request, body)
        except ValueError as error:
            log.warning("A request was refused. %s", error)
            return False
        return True

    async def _take_socket(self, socket: WebSocket) -> None:
        if not self.admits(socket):
            await socket.close(REFUSED)
            return
        await socket.accept()
        connection = Connection(socket, self.settings.max_frame_size)
        call: RelayCall | None = None

        def close_if_unknown() -> None:
            if not (call and call.opened.is_set()):
                connection.close(REFUSED, "The call's details did not arrive in time.")

        async def listen() -> None:
            nonlocal call
            call = await self._call_for(await self.find_key(connection), connection)
            await call.listen(connection)

        deadline = asyncio.get_running_loop().call_later(INTRODUCTION_SECONDS, close_if_unknown)
        try:
            await connection.run(listen())
            if (
                call
                and call.connection is connection
                and call.opened.is_set()
                and not connection.is_hang_up
            ):
                await call.wait_for_reconnect(self.settings.reconnect_timeout)
        finally:
            deadline.cancel()
            if call and call.connection is connection:
                await self._end(call)

    async def _call_for(self, key: str, connection: Connection) -> RelayCall:
        if (call := self.calls.get(key)) and not call.is_released:
            call.switch_to(connection)
            return call
        claim = self._claim_on(key)
        # A second conversation would run the last turn's tools again.
        if not await self.store.set_if({claim: None}, {claim: ("taken", _CLAIM_SECONDS)}):
            raise BadFrame(NOT_HERE, REFUSED)
        call = self.calls[key] = self.call_type(self.plan, self.settings, key, connection)
        if self.on_call:
            self.on_call(call)
        return call

    def _claim_on(self, key: str) -> str:
        return f"relay:{digest([self.plan.backend, key])}"

    async def _end(self, call: RelayCall) -> None:
        try:
            if call.opened.is_set():
                await call.release()
        finally:
            del self.calls[call.key]
            call.finished.set()
        if not call.opened.is_set():  # Nothing has run, so the platform may try again.
            await self.store.delete(self._claim_on(call.key))

    async def _report_health(self, request: Request) -> Response:
        return JSONResponse({"calls": len(self.calls)})
