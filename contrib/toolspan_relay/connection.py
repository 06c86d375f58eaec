"""One WebSocket from the platform. A call may have several, one after another."""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

log = logging.getLogger("toolspan")

Frame = dict[str, Any]

NORMAL, REPLACED, MALFORMED, REFUSED, TOO_BIG, SERVER_ERROR = 1000, 1001, 1007, 1008, 1009, 1011
_SERVER_STOPPING = 1012


class BadFrame(Exception):
    """The platform sent what its protocol does not allow. The text never quotes the frame."""

    def __init__(self, reason: str, code: int = MALFORMED) -> None:
        super().__init__(reason)
        self.code = code


def parsed(text: str) -> Frame:
    """Raises `BadFrame`."""
    try:
        frame = json.loads(text)
    except (ValueError, RecursionError):
        raise BadFrame("A frame is not JSON.") from None
    if not isinstance(frame, dict):
        raise BadFrame("A frame must be a JSON object.")
    return frame


class Connection:
    """Reads JSON frames, and sends them in order for code that cannot wait.

    Attributes:
        outbox: What has yet to be sent. After a drop, the call's next connection takes it over.
        posted, reads: Counts of frames. Only a chat's stand-in uses them, to wait for delivery.
    """

    def __init__(self, socket: WebSocket, max_frame_size: int) -> None:
        self.socket = socket
        self.outbox: deque[str] = deque()
        self.posted = self.reads = 0
        self._max_frame_size = max_frame_size
        self._has_work = asyncio.Event()
        self._closure: tuple[int, str] | None = None

    @property
    def is_hang_up(self) -> bool:
        """Whether it closed for good. After any other close the platform may reconnect."""
        return self._closure is not None and self._closure[0] in (NORMAL, _SERVER_STOPPING)

    async def read(self) -> Frame:
        """The next frame. Raises `BadFrame` or `WebSocketDisconnect`."""
        return parsed(await self.read_text())

    async def read_text(self) -> str:
        """The next frame, for a vendor that need not parse them all."""
        self.reads += 1
        message = await self.socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect(message["code"])
        if (text := message.get("text")) is None:
            raise BadFrame("A frame must be text, not binary.")
        if len(text) > self._max_frame_size:
            raise BadFrame(f"A frame is over max_frame_size, {self._max_frame_size}.", TOO_BIG)
        return str(text)

    def post(self, frame: Frame | str) -> None:
        """Send a frame, or its JSON, after those before it."""
        self.outbox.append(frame if isinstance(frame, str) else json.dumps(frame))
        self.posted += 1
        self._has_work.set()

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        """Close once the outbox is empty. The first code counts."""
        self._closure = self._closure or (code, reason)
        self._has_work.set()

    async def run(self, listening: Coroutine[Any, Any, None]) -> None:
        """Listen and send until either side closes."""
        listener = asyncio.create_task(self._close_after(listening))
        try:
            with suppress(WebSocketDisconnect, RuntimeError):  # The platform has gone first.
                await self._send_all()
                return
            await listener  # It has yet to read how the socket was closed.
        finally:
            listener.cancel()
            await asyncio.wait([listener])

    async def _send_all(self) -> None:
        while True:
            self._has_work.clear()
            while self.outbox:
                text = self.outbox.popleft()
                try:
                    await self.socket.send_text(text)
                except (WebSocketDisconnect, RuntimeError):
                    self.outbox.appendleft(text)
                    raise
            if self._closure:
                with suppress(WebSocketDisconnect, RuntimeError):
                    await self.socket.close(*self._closure)
                return
            await self._has_work.wait()

    async def _close_after(self, listening: Coroutine[Any, Any, None]) -> None:
        try:
            await listening
        except WebSocketDisconnect as gone:
            self.close(gone.code)
        except BadFrame as fault:
            log.warning("A connection was closed. %s", fault)
            self.close(fault.code, str(fault))
        except Exception:
            log.exception("A connection failed")
            self.close(SERVER_ERROR, "The server failed. See its log.")
        else:
            self.close()
