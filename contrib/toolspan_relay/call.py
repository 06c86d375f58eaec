"""One call: core's loop, with turns that a newer one can overtake."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from toolspan.adapter import Caller, Ended, Failed, Plan, ToolLoop
from toolspan.adapter.actions import Action, Say
from toolspan.adapter.helpers import Playout, Pronouncer, count_heard, words_said
from toolspan_relay.connection import REPLACED, Connection
from toolspan_relay.settings import RelaySettings


class RelayCall(ToolLoop):
    """One call. Tools get it as `ctx.native`.

    Each vendor's subclass writes `listen`, `send_text` and `finish_reply`.

    Attributes:
        key: What names the call on each of its sockets.
        connection: The newest WebSocket. While it is down, what is posted waits for the next.
        ended: How the agent has ended the call, once its last words were sent.
        opened: Set once the conversation exists.
        is_released: Whether the server has stopped waiting for the platform.
        finished: Set once the server is done with the call.
    """

    def __init__(
        self, plan: Plan, settings: RelaySettings, key: str, connection: Connection
    ) -> None:
        super().__init__(plan, settings)
        self.key = key
        self.connection = connection
        self.ended: Ended | None = None
        self.is_released = False
        self.opened, self.finished = asyncio.Event(), asyncio.Event()
        self.playout = Playout(partial(self.set_busy, "audio"))
        self.is_cut_short = False
        """Whether the caller stopped the last turn before it was over."""
        self._pronouncer = Pronouncer({} if plan.text_chat else plan.app_spec.pronounce)
        self._uninterruptible: set[str] = set()
        self._queued_lines: list[str] = []  # The caller's, until the history has them.
        # Raised by each new line or interruption. A queued turn answers only if it is unchanged.
        self._generation = 0
        self._opening = asyncio.Lock()
        self._wait_is_over = asyncio.Event()

    @abstractmethod
    async def listen(self, connection: Connection) -> None:
        """Act on the platform's frames. Wait for no turn, so that pings are answered."""

    @abstractmethod
    def send_text(self, text: str, *, is_last: bool, interruptible: bool) -> None:
        """Send a piece of speech. `is_last` closes an utterance, of which a reply has several."""

    @abstractmethod
    def finish_reply(self) -> None:
        """The agent has no more to say. If `ended` is set, hang up or transfer."""

    async def begin(self, caller: Caller) -> None:
        """Open the conversation and greet, unless an earlier connection has."""
        async with self._opening:
            if self.opened.is_set():
                return
            try:
                await self.open(caller)
            except Exception as error:
                if self.plan.emit:  # A chat raises the cause, which the close does not tell.
                    self.plan.emit(Failed(error))
                raise
            self.opened.set()
            self.start_turn(self.greet)

    def switch_to(self, connection: Connection) -> None:
        """The platform has reconnected, perhaps before the old socket was seen to drop."""
        old, self.connection = self.connection, connection
        while old.outbox:
            connection.post(old.outbox.popleft())
        old.close(REPLACED, "A newer connection has taken the call over.")
        self._wait_is_over.set()
        self.set_busy("reconnect", False)

    async def wait_for_reconnect(self, seconds: float) -> None:
        """Turns and tools go on meanwhile, but no report or nudge starts."""
        self._wait_is_over.clear()
        self.set_busy("reconnect", True)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wait_is_over.wait(), seconds)

    def stop_waiting(self) -> None:
        """The platform is known not to be coming back."""
        self._wait_is_over.set()

    async def release(self) -> None:
        """The caller has gone."""
        self.is_released = True
        self.set_busy("hang-up", True)  # No report may start now.
        self.playout.stop()
        await self.cancel_turns()
        if not self.conversation.is_closed:
            for text in self._queued_lines:  # They get no answer, but `on_end` should see them.
                self.conversation.history.add_user(text)
        await self.close()

    def set_busy(self, who: str, is_busy: bool) -> None:
        if self.opened.is_set():
            self.conversation.silence.set_busy(who, is_busy)

    def barge_in(self) -> bool:
        """Stop the turns in progress, unless a tool has disallowed that. Says if they stopped."""
        if self.speech and not self.speech.interrupt():
            return False
        self._generation += 1
        self.is_cut_short |= bool(self.turns)
        self.playout.stop()
        return True

    def answer_caller(self, text: str, played: str | None) -> None:
        """Answer the caller, after the turns in progress.

        Args:
            text: What the caller said. With none, the agent takes up a turn that was cut short.
            played: What had played of the agent's words since the caller's last line, if known.
        """
        self._generation += 1
        self.is_cut_short = False
        generation = self._generation
        if text:
            self._queued_lines.append(text)

        async def answer() -> None:
            if played is not None:
                self.keep_only_heard(played)
            if text:
                self._queued_lines.remove(text)
                await self.hear(text)
            if generation == self._generation:
                await self.answer()

        self.after_turns(answer)

    def after_turns(self, work: Callable[[], Awaitable[None]]) -> None:
        """Queue work behind the turns in progress, which have yet to record what they said."""
        before = set(self.turns)

        async def wait_then_work() -> None:
            if before:
                await asyncio.wait(before)
            if not self.conversation.session.ending:
                await work()

        self.start_turn(wait_then_work)

    def start_turn(self, turn: Callable[[], Awaitable[None]]) -> asyncio.Future[None]:
        started = super().start_turn(turn)
        started.add_done_callback(lambda _: self._finish_if_quiet())
        return started

    def _finish_if_quiet(self) -> None:
        # If the call is ending, `hang_up` sends the last frame instead.
        if not (self.turns or self.conversation.session.ending):
            self.finish_reply()

    def keep_only_heard(self, played: str, start: int = 0) -> None:
        """Cut the history after `played`, which follows the agent's first `start` words."""
        words = words_said(self.messages)
        count = start + count_heard(list(map(self._pronouncer.rewrite, words[start:])), played)
        if count < len(words):
            history = self.conversation.history
            history.keep_only_heard("".join(words[:count]), self._uninterruptible)

    def speak(self, text: str, final: bool) -> None:
        """The model's words. Exact text comes to `perform`."""
        piece = self._pronouncer.feed(text, final)
        if (piece or final) and not (self.speech and self.speech.interrupted):
            self._say(piece, is_last=final)

    def perform(self, action: Action) -> Awaitable[object] | None:
        if not isinstance(action, Say):
            return super().perform(action)
        if not action.interruptible and self.capabilities.has("uninterruptible"):
            self._uninterruptible.add(action.text)
        text = self._pronouncer.rewrite(action.text)
        self._say(text, is_last=True, interruptible=action.interruptible)
        return None

    def say_again(self) -> None:
        """Send the last reply once more. The history already has it."""
        if words := words_said(self.messages):
            self._say(self._pronouncer.rewrite("".join(words).rstrip()), is_last=True)

    def _say(self, text: str, *, is_last: bool, interruptible: bool = True) -> None:
        if self.ended:
            return
        interruptible &= self.speech is None or self.speech.interruptible
        self.playout.add(text)
        self.send_text(text, is_last=is_last, interruptible=interruptible)
        if is_last:
            self._finish_if_quiet()

    async def hang_up(self, how: Ended) -> None:
        self.ended = how
        self.finish_reply()
