"""`ctx.session`: one conversation's data, and its speech and call control from any thread."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from toolspan.context.host import Host, unsupported
from toolspan.context.threads import DONE, on_loop, running_loop, wait_on
from toolspan.types.context import Caller, Message
from toolspan.types.errors import ToolError
from toolspan.types.events import Dictated, Emit
from toolspan.types.text import encodable

log = logging.getLogger("toolspan")

# Platforms put the destination in a URI or a script, so nothing else may pass.
_PHONE_NUMBER = re.compile(r"(?:tel:)?(\+?[0-9 ().-]{3,32})")
_SIP_ADDRESS = re.compile(r"sips?:[\w.+-]+@[\w.-]+(:[0-9]+)?(;[\w.=-]+)*", re.ASCII)


class LiveSession:
    """The implementation of `Session` on every backend."""

    agents: Mapping[str, Any] = MappingProxyType({})
    emit: Emit | None = None

    def __init__(self, caller: Caller, host: Host, userdata: Any, dependencies: Any = None) -> None:
        self.id, self.user_id, self.caller, self.metadata = caller
        self.userdata = userdata
        self.dependencies = dependencies
        self.host = host
        self.loop = running_loop()
        self.turn = 0
        """How many times the caller has spoken."""
        self.notes: dict[str, Any] = {}
        """JSON data of resolvers and adapters. It is stored with the state."""
        self.adapter_data: dict[str, Any] = {}
        """What users' code keeps through a platform's own API. It is stored as userdata is."""
        self.cues: list[str] | None = None
        """While `on_enter` runs, what it asks of the agent's first answer."""
        self.overrunning: set[asyncio.Future[Any]] = set()
        """Tools that are still running after their timeout."""
        self._playing: set[asyncio.Future[Any]] = set()

    @property
    def history(self) -> Sequence[Message]:
        return on_loop(self.loop, self.host.history)

    def can(self, feature: str) -> bool:
        return on_loop(self.loop, lambda: self.host.can(feature))

    def say(self, text: str) -> Awaitable[None]:
        return self._start("say", lambda: self.host.say(self._dictated(text)))

    def fill(self, text: str) -> None:
        if self.can("filler"):
            self._start("filler", lambda: self.host.fill(self._dictated(text)))

    def _dictated(self, text: str) -> str:
        text = encodable(text)
        if self.emit:
            self.emit(Dictated(text))
        return text

    def generate_reply(self, *, instructions: str = "") -> Awaitable[None]:
        if self.cues is not None:
            self.cues.append(instructions)
            return DONE
        if not self.can("generate_reply"):
            on_loop(self.loop, lambda: self.host.reply_later(instructions))
            return DONE
        return self._start("generate_reply", lambda: self.host.generate_reply(instructions))

    def end(self) -> Awaitable[None]:
        return self._start("end", self.host.end)

    def transfer(self, number: str) -> Awaitable[None]:
        if phone := _PHONE_NUMBER.fullmatch(number):
            number = re.sub(r"[ ().-]", "", phone[1])
        if not (number.strip("+").isdigit() if phone else _SIP_ADDRESS.fullmatch(number)):
            raise ToolError("Not transferred: that is neither a phone number nor a SIP address.")
        transferring = self._start("transfer", lambda: self.host.transfer(number))
        # A sync tool cannot await, yet it must learn that a transfer failed.
        return transferring if running_loop() else wait_on(self.loop, _wait(transferring))

    async def until_played(self) -> None:
        """Wait for all the speech that was started through this session."""
        if self._playing:
            await asyncio.wait(self._playing)

    def _start(self, feature: str, act: Callable[[], Awaitable[object] | None]) -> Awaitable[None]:
        def start() -> Awaitable[None]:
            if not self.host.can(feature):
                raise unsupported(feature)
            if (waiting := act()) is None:
                return DONE
            return self.watch(asyncio.ensure_future(_wait(waiting)), self._playing)

        return on_loop(self.loop, start)

    @staticmethod
    def watch(work: asyncio.Future[Any], group: set[asyncio.Future[Any]]) -> asyncio.Future[Any]:
        """Hold on to work that nobody may await, and log it if it fails."""

        def finished(_: object) -> None:
            group.discard(work)
            if not work.cancelled() and (error := work.exception()):
                log.error("Background work of a conversation failed", exc_info=error)

        group.add(work)
        work.add_done_callback(finished)
        return work


async def _wait(waiting: Awaitable[object]) -> None:
    await waiting
