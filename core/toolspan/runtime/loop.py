"""The turns of one conversation: one at a time, from the greeting to the hang-up."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, Self

from toolspan.context.host import Speech
from toolspan.runtime.pausing import answering
from toolspan.runtime.plan import Plan
from toolspan.runtime.steps import StepLoop
from toolspan.runtime.view import Settled
from toolspan.settings import ModelSettings
from toolspan.types.actions import Action, End, GenerateReply, HandOff, Say, SpeakUp, Transfer
from toolspan.types.calls import Media
from toolspan.types.context import Caller
from toolspan.types.errors import UnsupportedError
from toolspan.types.events import Ended


class ToolLoop(StepLoop):
    """One conversation on a platform with no loop of its own.

    Set `capabilities` and write `speak` and `hang_up`. Override `stream` to use the platform's
    model client, and `execute` to go through its tool registry. One that declares `pause` also
    writes `ask_user`, and calls `resume` with the answers.
    """

    def __init__(self, plan: Plan, settings: ModelSettings) -> None:
        super().__init__(plan, settings)
        self.speech: Speech | None = None
        """The turn in progress."""
        self.turns: set[asyncio.Future[None]] = set()
        """What `start_turn` began, until it is over."""
        self._is_unasked = False
        self._one_turn = asyncio.Lock()
        self._warming: set[asyncio.Future[None]] = set()
        self._ending: asyncio.Task[None] | None = None

    @abstractmethod
    async def hang_up(self, how: Ended) -> None:
        """End or transfer the call. The agent has finished speaking."""

    def new_speech(self) -> Speech:
        """The next turn. A platform with audio gives one that knows when it has played."""
        return Speech()

    @asynccontextmanager
    async def connected(self, caller: Caller) -> AsyncIterator[Self]:
        """Open and greet, then close on the way out."""
        await self.open(caller)
        try:
            await self.greet()
            yield self
        finally:
            await self.close()

    async def open(self, caller: Caller, state: str | None = None) -> None:
        """Open a new conversation, or a stored one. No user code runs yet but constructors."""
        self.conversation = await self.plan.open(caller, self, state)
        # A live line has a pause before its first turn, which is time enough for a handshake.
        is_live_line = self.capabilities.has("live_state") and not self.plan.text_chat
        if is_live_line and self._asks_model_client and (model := self.conversation.model):
            warming = asyncio.create_task(self.model_client.warm_up(model))
            self.conversation.session.watch(warming, self._warming)

    async def greet(self) -> None:
        """Start the conversation, and speak first if `on_enter` asks for that."""
        await self._take_turn(None, (), asked=False)

    async def send(self, text: str, media: Sequence[Media] = ()) -> None:
        """Answer the caller. Cancelling this is an interruption. Raises `ModelError`."""
        await self._take_turn(text, media, asked=True)

    async def hear(self, text: str) -> None:
        """The first half of `send`, for a platform that asks for answers separately."""
        async with self._one_turn:
            await self.conversation.start()
            await self.conversation.begin_turn(text)

    async def answer(self) -> None:
        """The second half of `send`. By itself it does not count as the caller speaking."""
        await self._take_turn(None, (), asked=True)

    async def wait(self) -> None:
        """For a chat: the caller says nothing until the agent has done what it would do then."""
        await self.conversation.silence.skip()
        await self.until_ended()

    def set_caller_speaking(self, is_speaking: bool) -> None:
        """With `speak_up` or `idle`: the caller's voice has started or stopped."""
        self.conversation.silence.set_busy("caller", is_speaking)
        if is_speaking:
            self.give_way()

    def give_way(self) -> None:
        """Stop a report or nudge that is in progress. A turn that was asked for goes on."""
        if self._is_unasked and self.speech:
            self.speech.interrupt()

    async def _speak_up(self, instructions: str) -> None:
        conversation = self.conversation
        if self._one_turn.locked() or conversation.silence.is_caller_speaking:
            return
        async with self._turn() as speech:
            self._is_unasked, self._has_spoken = True, False
            await conversation.start()
            await conversation.catch_up()
            conversation.session.reply_instructions.append(instructions)
            try:
                await self._respond(speech, ())
            finally:  # An interruption must not leave them to the answer that follows.
                with suppress(ValueError):
                    conversation.session.reply_instructions.remove(instructions)
            if speech.interrupted and not self._has_spoken:
                conversation.silence.put_off()

    async def resume(self, answers: Mapping[str, Any], media: Sequence[Media] = ()) -> None:
        """Go on with the paused turn. `answers` has what a resolver would give, by call id.

        A call with no answer is refused, and so is one whose answer is a `ToolError`.
        """
        async with self._turn() as speech:
            if not self.waiting:
                raise UnsupportedError("No call is waiting for an answer.")
            await self._respond(speech, media, answering(answers))

    def start_turn(self, turn: Callable[[], Awaitable[None]]) -> asyncio.Future[None]:
        """Take a turn on a live line, where nobody awaits it: if it fails, log and apologise."""
        return self.conversation.session.watch(
            asyncio.create_task(self._or_apologise(turn)), self.turns
        )

    async def _or_apologise(self, turn: Callable[[], Awaitable[None]]) -> None:
        try:
            await turn()
        except Exception as error:
            self.conversation.apologise(error, self.settings.apology)

    async def interrupt(self) -> None:
        """Stop the turn in progress, unless a tool has disallowed that. Its tools go on."""
        if self.speech:
            self.speech.interrupt()

    async def cancel_turns(self) -> None:
        """Stop all that `start_turn` began. Their tools go on."""
        for turn in self.turns:
            turn.cancel()
        if self.turns:
            await asyncio.wait(self.turns)

    async def close(self, reason: Literal["idle", "error"] | None = None) -> None:
        """The caller has gone. Give a reason if the platform ended the call by itself."""
        await self.cancel_turns()
        await self.interrupt()
        await self.conversation.close(reason)

    async def _take_turn(self, text: str | None, media: Sequence[Media], asked: bool) -> None:
        conversation = self.conversation
        async with self._turn() as speech:
            opening = await conversation.start()
            if opening is not Settled.HANG_UP and (asked or opening.reply):
                if text is None:
                    await conversation.catch_up()
                else:
                    await conversation.begin_turn(text, media)
                await self._respond(speech, media)

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[Speech]:
        async with self._one_turn:
            if self.conversation.is_closed:
                raise UnsupportedError("The conversation has ended.")
            if self.capabilities.has("pause") and self.conversation.session.ending:
                self._end_soon()  # A pause has put it off, perhaps in another process.
            self.speech, self._is_paused = self.new_speech(), False
            self.conversation.silence.set_busy("turn", True)
            try:
                yield self.speech
            finally:
                self.speech, self._is_unasked = None, False
                self.conversation.timings.finish_turn()
                self.conversation.silence.set_busy("turn", False)
        if self.plan.text_chat or not self.capabilities.has("live_state"):
            await self.conversation.lines.until_handled()
        await self.until_ended()

    async def until_ended(self) -> None:
        """Wait for the hang-up, if one is due. A turn that fails does not wait for it."""
        if self._ending:
            await asyncio.shield(self._ending)

    def perform(self, action: Action) -> Awaitable[object] | None:
        match action:
            case Say(text):
                self.speak(text, True)
            case GenerateReply(instructions):
                return self._ask(self.conversation.view().for_hold_message(instructions))
            case SpeakUp(instructions):
                return self.start_turn(partial(self._speak_up, instructions))
            case HandOff():
                self.waiting = []  # They were offered by the agent that has left.
            case End() | Transfer():
                self._end_soon()
        return None

    def _end_soon(self) -> None:
        self._ending = self._ending or asyncio.create_task(self._end_after_turn())

    async def _end_after_turn(self) -> None:
        async with self._one_turn:
            if self._is_paused:
                self._ending = None
                return
            if self.batches:  # After an interruption, one of these may yet transfer.
                await asyncio.wait(self.batches, timeout=self.plan.app_spec.end_timeout)
            try:
                await self.hang_up(self.conversation.session.ending or Ended())
            finally:
                await self.conversation.close()
