"""What SIGTERM does: live calls may finish, and the process is gone at `drain_timeout`."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType

from toolspan.serving.asgi import AsgiApp, Receive, Scope, Send, refuse, route

log = logging.getLogger("toolspan")


def seconds_for_calls(drain_timeout: float) -> float:
    """When calls are cut off. The rest of the time is for `on_end` and the dependencies."""
    return drain_timeout - min(5.0, drain_timeout / 10)


def exit_after(seconds: float) -> threading.Timer:
    """End the process and its workers then, even if a tool blocks the event loop or a thread."""

    def give_up() -> None:
        log.error("drain_timeout is over. The outcome of any tool still running is unknown.")
        for child in multiprocessing.active_children():
            child.kill()
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    return timer


class GracefulShutdown:
    """ASGI middleware that keeps SIGTERM from the server until its WebSockets have closed.

    Uvicorn waits for HTTP requests by itself, but closes a WebSocket, which is a live call, at
    once. While calls finish, new ones are refused and `/ready` answers 503.
    """

    def __init__(self, app: AsgiApp, drain_timeout: float) -> None:
        self._app = app
        self._drain_timeout = drain_timeout
        self._websockets = 0
        self._is_draining = False
        self._stop_server: Callable[[], object] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            self._intercept_sigterm()
            await self._app(scope, receive, send)
        elif self._is_draining and (scope["type"] == "websocket" or route(scope) == "/ready"):
            await refuse(scope, send, 503, "The server is shutting down.")
        elif scope["type"] == "websocket":
            self._websockets += 1
            try:
                await self._app(scope, receive, send)
            finally:
                self._websockets -= 1
                if not self._websockets:
                    self._stop()
        else:
            await self._app(scope, receive, send)

    def _intercept_sigterm(self) -> None:
        """The server has set its handler by now, and puts the first one back when it ends."""
        servers_handler = signal.getsignal(signal.SIGTERM)
        if not callable(servers_handler) or threading.current_thread() != threading.main_thread():
            return  # Signals do not stop this server, as under a test client.
        loop = asyncio.get_running_loop()

        def on_sigterm(number: int, frame: FrameType | None) -> None:
            if not self._is_draining:
                self._is_draining = True
                self._stop_server = lambda: servers_handler(number, None)
                exit_after(self._drain_timeout)
                loop.call_soon_threadsafe(self._wait_for_calls)

        signal.signal(signal.SIGTERM, on_sigterm)

    def _wait_for_calls(self) -> None:
        if self._websockets:
            log.info("Shutting down once live calls have ended. There are %d.", self._websockets)
            seconds = seconds_for_calls(self._drain_timeout)
            asyncio.get_running_loop().call_later(seconds, self._stop)
        else:
            self._stop()

    def _stop(self) -> None:
        stop_server, self._stop_server = self._stop_server, None
        if stop_server:
            stop_server()
