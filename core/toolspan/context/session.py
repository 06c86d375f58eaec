"""`ctx.session`: one conversation's data, and its speech and call control from any thread."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from toolspan.context.host import Host, unsupported
from toolspan.context.threads import DONE, on_loop, running_loop, wait_on
from toolspan.types.actions import Action, End, GenerateReply, Say, Transfer
from toolspan.types.calls import Outcome
from toolspan.types.context import Caller, Message
from toolspan.types.errors import ToolError
from toolspan.types.events import Dictated, Emit, Ended
from toolspan.types.text import encodable

log = logging.getLogger("toolspan")

# Platforms put the destination in a URI or a script, so nothing else may pass.
_PHONE_NUMBER = re.compile(r"(?:tel:)?(\+?[0-9 ().-]{3,32})")
_SIP_ADDRESS = re.compile(r"sips?:[\w.+-]+@[\w.-]+(:[0-9]+)?(;[\w.=-]+)*", re.ASCII)
_ENDING = "ending"  # In the notes, as a turn may pause before it ends: True, or a number to call.


class LiveSession:
    """The implementation of `Session` on every backend. An adapter makes one for exported tools."""

    agents: Mapping[str, Any] = MappingProxyType({})
    emit: Emit | None = None
    on_say: Callable[[str], None] | None = None
    own_history: Callable[[], Sequence[Message]] = tuple
    steers_replies = False
    """Whether `reply_instructions` will reach the model."""
    is_entering = False
    """Whether an `on_enter` is running."""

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
        """Users' objects that are kept for them elsewhere. They are stored as userdata is."""
        self.reply_instructions: list[str] = []
        """What `generate_reply` has asked of the model's next answer."""
        self.overrunning: set[asyncio.Future[Any]] = set()
        """Tools that are still running after their timeout."""
        self.transferring: asyncio.Future[None] | None = None
        """A transfer whose outcome the model has not been told."""
        self._playing: set[asyncio.Future[Any]] = set()

    @property
    def history(self) -> Sequence[Message]:
        def read() -> Sequence[Message]:
            kept = self.host.history()
            return self.own_history() if kept is None else kept

        return on_loop(self.loop, read)

    @property
    def ending(self) -> Ended | None:
        """How the conversation ends after this turn. A transfer wins over `end`, in any order."""
        asked = self.notes.get(_ENDING)
        return Ended(None if asked is True else asked) if asked else None

    def forget_ending(self) -> None:
        """The platform did not carry the ending out, so a tool may ask for one again."""
        self.notes.pop(_ENDING, None)

    def can(self, feature: str) -> bool:
        return on_loop(self.loop, lambda: self.host.can(feature))

    def say(self, text: str, *, is_dictated: bool = True) -> Awaitable[None]:
        return on_loop(self.loop, partial(self._say, Say(encodable(text)), is_dictated))

    def fill(self, text: str) -> None:
        if self.can("filler"):
            on_loop(self.loop, partial(self._say, Say(encodable(text), is_filler=True), True))

    def _say(self, action: Say, is_dictated: bool) -> Awaitable[None]:
        self._require("filler" if action.is_filler else "say")
        if self.emit and is_dictated:
            self.emit(Dictated(action.text))
        if self.on_say:
            self.on_say(action.text)
        return self._perform(action)

    def generate_reply(self, *, instructions: str = "") -> Awaitable[None]:
        def start() -> Awaitable[None]:
            if self.is_entering or (self.steers_replies and not self.host.can("generate_reply")):
                self.reply_instructions.append(instructions)
                return DONE
            self._require("generate_reply")
            return self._perform(GenerateReply(instructions))

        return on_loop(self.loop, start)

    def end(self) -> Awaitable[None]:
        def start() -> Awaitable[None]:
            self._require("end")
            if self.ending:
                return DONE
            self.notes[_ENDING] = True
            return self._perform(End())

        return on_loop(self.loop, start)

    def transfer(self, number: str) -> Awaitable[None]:
        if phone := _PHONE_NUMBER.fullmatch(number):
            number = re.sub(r"[ ().-]", "", phone[1])
        if not (number.strip("+").isdigit() if phone else _SIP_ADDRESS.fullmatch(number)):
            raise ToolError("Not transferred: that is neither a phone number nor a SIP address.")
        transferring = on_loop(self.loop, partial(self._transfer, number))
        # A sync tool cannot await, yet it must learn that a transfer failed.
        return transferring if running_loop() else wait_on(self.loop, _wait(transferring))

    def _transfer(self, number: str) -> Awaitable[None]:
        self._require("transfer")
        if (ending := self.ending) and ending.transferred_to:
            if ending.transferred_to != number:
                raise ToolError("Not transferred: the caller is already being put through.")
            return self.transferring or DONE
        self.notes[_ENDING] = number
        if (waiting := self.host.perform(Transfer(number))) is None:
            return DONE

        async def put_through() -> None:
            try:
                await waiting
            except Exception:
                self.forget_ending()  # The caller still needs the agent.
                raise

        self.transferring = self.watch(asyncio.ensure_future(put_through()), self._playing)
        return self.transferring

    async def report_transfer(self, outcome: Outcome) -> None:
        """Tell the model that a transfer failed, even if the tool did not wait to learn it."""
        if transferring := self.transferring:
            self.transferring = None
            await asyncio.wait([transferring])
            if error := not transferring.cancelled() and transferring.exception():
                told = str(error) if isinstance(error, ToolError) else "The transfer failed."
                if told not in outcome.text:
                    outcome.text, outcome.reply = f"{outcome.text}\n{told}".lstrip(), True

    async def until_played(self) -> None:
        """Wait for all the speech that was started through this session."""
        if self._playing:
            await asyncio.wait(self._playing)

    def _require(self, feature: str) -> None:
        if not self.host.can(feature):
            raise unsupported(feature)

    def _perform(self, action: Action) -> Awaitable[None]:
        if (waiting := self.host.perform(action)) is None:
            return DONE
        return self.watch(asyncio.ensure_future(_wait(waiting)), self._playing)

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
