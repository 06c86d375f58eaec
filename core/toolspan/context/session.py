"""`ctx.session`: one conversation's data, and its speech and call control from any thread."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from pydantic_core import from_json, to_json

from toolspan.context.host import Host, unsupported
from toolspan.context.threads import DONE, on_loop, running_loop, wait_on
from toolspan.types.actions import Action, End, GenerateReply, Say, SendEvent, Transfer
from toolspan.types.calls import Outcome
from toolspan.types.checks import check_type
from toolspan.types.context import Caller, EndReason, Message
from toolspan.types.errors import DefinitionError, ToolError
from toolspan.types.events import Dictated, Emit, Ended, PageEvent
from toolspan.types.text import encodable

log = logging.getLogger("toolspan")

# Platforms put the destination in a URI or a script, so nothing else may pass.
_PHONE_NUMBER = re.compile(r"(?:tel:)?(\+?[0-9 ().-]{3,32})")
_SIP_ADDRESS = re.compile(r"sips?:[\w.+-]+@[\w.-]+(:[0-9]+)?(;[\w.=-]+)*", re.ASCII)
_ENDING = "ending"  # In the notes, as a turn may pause before it ends: True, or a number to call.
_BRIEFING, _IS_IDLE = "briefing", "is_idle"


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
    has_filled: bool | None = None
    """Whether this batch has had its filler. Exported tools have no batches."""
    end_reason: EndReason | None = None
    summarizer: Callable[[Any, str], Coroutine[Any, Any, Any]] | None = None

    def __init__(self, caller: Caller, host: Host, userdata: Any, dependencies: Any = None) -> None:
        self.id, self.user_id, self.caller, self.metadata = caller
        self.userdata = userdata
        self.dependencies = dependencies
        self.host = host
        self.backend = host.backend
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
        """Tools that outlive their call: those in the background, and those past a timeout."""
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
        asked, briefing = self.notes.get(_ENDING), self.notes.get(_BRIEFING, "")
        return Ended(None if asked is True else asked, briefing) if asked else None

    def forget_ending(self) -> None:
        """The platform did not carry the ending out, so a tool may ask for one again."""
        for note in (_ENDING, _BRIEFING, _IS_IDLE):
            self.notes.pop(note, None)

    def note_end(self, reason: EndReason | None) -> None:
        """The conversation is over. Without a reason, it ended as a tool or the caller chose."""
        ending = self.ending
        if reason is None and ending and ending.transferred_to:
            reason = "transferred"
        elif reason is None and ending:
            reason = "idle" if self.notes.get(_IS_IDLE) else "ended"
        self.end_reason = reason or "hung_up"

    def can(self, feature: str) -> bool:
        return on_loop(self.loop, lambda: self.host.can(feature))

    def say(
        self, text: str, *, interruptible: bool = True, is_dictated: bool = True
    ) -> Awaitable[None]:
        check_type("say", text, str, "text")
        action = Say(encodable(text), interruptible=interruptible)
        return on_loop(self.loop, partial(self._say, action, is_dictated))

    def fill(self, lines: Sequence[str], say: Callable[[str], object] | None = None) -> None:
        """Say a tool's filler. The lines take turns, so that none is heard twice running."""

        def say_next() -> None:
            if self.has_filled or not self.host.can("filler"):
                return
            if self.has_filled is not None:
                self.has_filled = True
            count = self.notes.get("fillers", 0)
            if len(lines) > 1:
                self.notes["fillers"] = count + 1
            line = encodable(lines[count % len(lines)])
            if say is None:
                self._say(Say(line, is_filler=True), True)
                return
            if self.emit:
                self.emit(Dictated(line))
            say(line)

        on_loop(self.loop, say_next)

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

    def send_event(self, name: str, data: Any = None) -> Awaitable[None]:
        check_type("The name in send_event", name, str, "text")
        try:  # Now, because the tool may go on to change the data.
            data = from_json(to_json(data, inf_nan_mode="null"))
        except ValueError as error:
            raise DefinitionError(f"The data of event {name!r} is not JSON: {error}") from None

        def send() -> Awaitable[None]:
            if self.host.can("events"):
                return self._perform(SendEvent(encodable(name), data))
            if self.emit:  # A chat stands in for the page.
                self.emit(PageEvent(name, data))
            return DONE

        return on_loop(self.loop, send)

    def summarize(self, kind: Any, instructions: str = "") -> Any:
        if self.summarizer is None:
            raise unsupported("summarize")
        summarizing = self.summarizer(kind, instructions)
        if running_loop() or self.loop is None:
            return summarizing
        return asyncio.run_coroutine_threadsafe(summarizing, self.loop).result()

    def end_as_idle(self) -> Awaitable[None]:
        """Hang up on a caller who has stayed silent."""
        self.notes[_IS_IDLE] = True
        return self.end()

    def end(self) -> Awaitable[None]:
        def start() -> Awaitable[None]:
            self._require("end")
            if self.ending:
                return DONE
            self.notes[_ENDING] = True
            return self._perform(End())

        return on_loop(self.loop, start)

    def transfer(self, number: str, *, briefing: str = "") -> Awaitable[None]:
        check_type("transfer(briefing=)", briefing, str, "text")
        if phone := _PHONE_NUMBER.fullmatch(number):
            number = re.sub(r"[ ().-]", "", phone[1])
        if not (number.strip("+").isdigit() if phone else _SIP_ADDRESS.fullmatch(number)):
            raise ToolError("Not transferred: that is neither a phone number nor a SIP address.")
        transferring = on_loop(self.loop, partial(self._transfer, number, encodable(briefing)))
        # A sync tool cannot await, yet it must learn that a transfer failed.
        return transferring if running_loop() else wait_on(self.loop, _wait(transferring))

    def _transfer(self, number: str, briefing: str) -> Awaitable[None]:
        self._require("transfer")
        if briefing:
            self._require("warm_transfer")
        if (ending := self.ending) and ending.transferred_to:
            if ending.transferred_to != number:
                raise ToolError("Not transferred: the caller is already being put through.")
            return self.transferring or DONE
        self.notes |= {_ENDING: number, _BRIEFING: briefing}
        if (waiting := self.host.perform(Transfer(number, briefing))) is None:
            return DONE

        async def put_through() -> None:
            try:
                await waiting
            except Exception:
                self.forget_ending()  # The caller still needs the agent.
                if self.end_reason == "transferred":  # They left while it was ringing.
                    self.end_reason = "hung_up"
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
                # Work that waited for other work fails with the same error.
                if not vars(error).get("_is_logged"):
                    log.error("Background work of a conversation failed", exc_info=error)
                vars(error)["_is_logged"] = True

        group.add(work)
        work.add_done_callback(finished)
        return work


async def _wait(waiting: Awaitable[object]) -> None:
    await waiting
