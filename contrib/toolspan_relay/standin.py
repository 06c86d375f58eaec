"""Plays the platform for `chat`, over a real WebSocket to the built server on loopback."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from toolspan import Media, ToolspanError
from toolspan.adapter import Caller, Conversation, Emit, Failed, Spoke
from toolspan_relay.call import RelayCall
from toolspan_relay.connection import NORMAL, Frame
from toolspan_relay.server import RelayServer


class StandIn(ABC):
    """The vendor's side of one call. All that it emits has come over the socket.

    No protocol says when the server has dealt with a frame, so for that it looks at the `call`.

    Attributes:
        transcript: What the caller has said and heard, as the platform would record it.
        is_waiting: Whether the platform has asked for a reply that is not complete.
    """

    call: RelayCall
    socket: ClientConnection

    def __init__(self, server: RelayServer, address: str, caller: Caller, emit: Emit) -> None:
        self.server, self.address, self.caller, self.emit = server, address, caller, emit
        self.transcript: list[dict[str, str]] = []
        self.is_waiting = False
        self._has_call = False
        self._sent = self._received = 0
        self._space: str | None = None

    @abstractmethod
    async def dial(self) -> None:
        """Call `connect`, and introduce the caller."""

    @abstractmethod
    async def say(self, text: str) -> None:
        """Send a line of the caller."""

    @abstractmethod
    async def talk_over(self) -> None:
        """Send what the platform does when the caller cuts in."""

    @abstractmethod
    async def receive(self, frame: Frame) -> None:
        """Act on a frame of the server."""

    async def on_close(self) -> None:
        """The socket has closed."""
        if self.socket.close_code != NORMAL:
            self.emit(Failed(ToolspanError(f"The socket closed. {self.socket.close_reason}")))

    @property
    def conversation(self) -> Conversation:
        return self.call.conversation

    @property
    def variables(self) -> dict[str, Any]:
        """What the platform is told about the caller when the call is made."""
        user_id = self.caller.user_id
        return {**self.caller.metadata, **({} if user_id is None else {"user_id": user_id})}

    async def send(self, text: str, media: Sequence[Media]) -> None:
        self.transcript.append({"role": "user", "content": text})
        await self.say(text)
        await self.until_quiet()

    async def interrupt(self) -> None:
        await self.talk_over()
        await self._until(self._has_arrived)

    async def wait(self) -> None:
        self.call.set_caller_speaking(False)
        await self.call.wait()
        await self.until_quiet()

    async def connect(self, path: str, headers: Mapping[str, str]) -> None:
        self.server.on_call = self._note_call
        url = f"ws://{self.address}{path}"
        self.socket = await connect(
            url, additional_headers=headers, proxy=None, ping_interval=None, max_size=None
        )
        self._reading = asyncio.create_task(self._read())

    async def post(self, frame: Frame) -> None:
        self._sent += 1
        with suppress(ConnectionClosed):  # `on_close` reports it.
            await self.socket.send(json.dumps(frame))

    def play(self, text: str, is_last: bool) -> None:
        """The caller hears this. Space at the end of a reply makes no sound."""
        if words := text.rstrip():
            if not self.transcript or self.transcript[-1]["role"] != "agent":
                self.transcript.append({"role": "agent", "content": ""})
            self.transcript[-1]["content"] += (" " if self._space is None else self._space) + words
            self.emit(Spoke((self._space or "") + words, final=False))
            self._space = text[len(words) :]
        elif self._space is not None:
            self._space += text
        if is_last and self._space is not None:
            self._space = None
            self.emit(Spoke(""))

    async def until_quiet(self) -> None:
        """Wait until the agent's turns are over, and the caller has heard them."""
        await self._until(self._has_arrived)
        if not self._has_call:
            return
        while self.call.turns:
            await asyncio.wait(self.call.turns)
        await self.call.until_ended()
        await self._until(
            lambda: self._received >= self.call.connection.posted and not self.is_waiting
        )
        if self.call.ended:
            await self._reading

    async def hang_up(self) -> None:
        """Close the socket, and wait until the server has finished with the call."""
        await self.socket.close()
        await self._reading
        if self._has_call:
            self.call.stop_waiting()
            await self.call.finished.wait()

    def _note_call(self, call: RelayCall) -> None:
        self.call, self._has_call = call, True

    def _has_arrived(self) -> bool:
        return self._has_call and self.call.connection.reads > self._sent

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (condition() or self._reading.done()):
            await asyncio.wait([self._reading], timeout=0.001)
        if self._reading.done():
            self._reading.result()

    async def _read(self) -> None:
        with suppress(ConnectionClosed):
            async for text in self.socket:
                await self.receive(json.loads(text))
                self._received += 1
        await self.on_close()
