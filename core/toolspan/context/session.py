"""`ctx.session`: one conversation's data, and its speech and call control from any thread."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from pydantic_core import from_json, to_json

from toolspan.context.ending import CallEnd, destination
from toolspan.context.host import Host, unsupported
from toolspan.context.last_step import LastStep
from toolspan.context.threads import DONE, on_loop, running_loop, wait_on, watch
from toolspan.types.actions import Action, End, GenerateReply, Say, SendEvent, Transfer
from toolspan.types.checks import check_type
from toolspan.types.context import Caller, EndReason, Message
from toolspan.types.errors import DefinitionError
from toolspan.types.events import Dictated, Emit, Ended, PageEvent
from toolspan.types.text import encodable


class LiveSession:
    """The implementation of `Session` on every backend. An adapter makes one for exported tools."""

    agents: Mapping[str, Any] = MappingProxyType({})
    emit: Emit | None = None
    on_say: Callable[[str], None] | None = None
    own_history: Callable[[], Sequence[Message]] = tuple
    steers_replies = False
    """Whether `reply_instructions` reach the model. On a tool server such as MCP they do not."""
    is_entering = False
    """Whether an `on_enter` is running."""
    has_filled: bool | None = None
    """Whether this batch has had its filler. It is None for exported tools, which have no batch."""
    dictated_turns: Collection[int] = ()
    """Where the loop is remote, the turns that ended with a `say` and no words of the model's."""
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
        """JSON data that core, resolvers and adapters keep. It is stored with the state."""
        self.adapter_data: dict[str, Any] = {}
        """What core and adapters keep that is not JSON. It is stored as userdata is."""
        self.reply_instructions: list[str] = []
        """What `generate_reply` has asked of the model's next answer."""
        self.overrunning: set[asyncio.Future[Any]] = set()
        """Late work: tools in the background or past their timeout, and `on_message` hooks."""
        self.stock_lines: set[str] = set()
        """The fillers and apologies that have been said in this process."""
        self.last_steps: dict[int, LastStep] = {}
        """By turn, for spoken confirmation. It is not stored."""
        self._playing: set[asyncio.Future[Any]] = set()
        self.call_end = CallEnd(self, self._playing)

    @property
    def history(self) -> Sequence[Message]:
        def read() -> Sequence[Message]:
            kept = self.host.history()
            return self.own_history() if kept is None else kept

        return on_loop(self.loop, read)

    @property
    def ending(self) -> Ended | None:
        """How the conversation ends after this turn. A transfer wins over `end`, in any order."""
        return self.call_end.asked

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
            self.stock_lines.add(line.strip())
            if say is None:
                self._say(Say(line, is_filler=True), True)
                return
            if self.emit:
                self.emit(Dictated(line))
            say(line)

        on_loop(self.loop, say_next)

    def _say(self, action: Say, is_dictated: bool) -> Awaitable[None]:
        self._require("filler" if action.is_filler else "say")
        if action.is_filler or not is_dictated:
            self.stock_lines.add(action.text.strip())
        else:
            self.last_steps.setdefault(self.turn, LastStep()).dictated = action.text.strip()
        if is_dictated and self.emit:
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

    def end(self) -> Awaitable[None]:
        def start() -> Awaitable[None]:
            self._require("end")
            return self._perform(End()) if self.call_end.ask_to_hang_up() else DONE

        return on_loop(self.loop, start)

    def transfer(self, number: str, *, briefing: str = "") -> Awaitable[None]:
        check_type("transfer", number, str, "a phone number or a SIP address as text")
        check_type("transfer(briefing=)", briefing, str, "text")
        action = Transfer(destination(number), encodable(briefing))

        def start() -> Awaitable[None]:
            self._require("transfer")
            if briefing:
                self._require("warm_transfer")
            return self.call_end.transfer(action)

        transferring = on_loop(self.loop, start)
        # A sync tool cannot await, yet it must learn that a transfer failed.
        return transferring if running_loop() else wait_on(self.loop, _wait(transferring))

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
        return watch(asyncio.ensure_future(_wait(waiting)), self._playing)

    watch = staticmethod(watch)


async def _wait(waiting: Awaitable[object]) -> None:
    await waiting
