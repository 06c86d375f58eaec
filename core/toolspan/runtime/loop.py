"""The turn loop: ask the model, run its calls, and ask again."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cached_property, partial
from typing import Any, Literal, Self

from toolspan.calls.approval import Resolver
from toolspan.context.host import Host, Speech
from toolspan.model.client import ModelClient, openai_tool
from toolspan.model.messages import ChatMessage
from toolspan.model.repair import repaired
from toolspan.runtime.conversation import Conversation
from toolspan.runtime.history import WAITING
from toolspan.runtime.model_step import ModelStep
from toolspan.runtime.pausing import answering
from toolspan.runtime.plan import Plan
from toolspan.runtime.view import Settled, View
from toolspan.settings import ModelSettings
from toolspan.types.actions import Action, End, GenerateReply, HandOff, Say, SpeakUp, Transfer
from toolspan.types.calls import FunctionCall, Media, Outcome, ToolCall
from toolspan.types.context import Caller
from toolspan.types.errors import UnsupportedError
from toolspan.types.events import Ended


class ToolLoop(Host, ABC):
    """One conversation on a platform with no loop of its own.

    Set `capabilities` and write `speak` and `hang_up`. Override `stream` to use the platform's
    model client, and `execute` to go through its tool registry. One that declares `pause` also
    writes `ask_user`, and calls `resume` with the answers.
    """

    conversation: Conversation
    step: ModelStep
    """The latest request to the model."""
    repairs_requests = False
    """Set this if `stream` asks through `model_client`. Otherwise its messages come repaired."""

    def __init__(self, plan: Plan, settings: ModelSettings) -> None:
        self.plan = plan
        self.settings = settings
        self.apology = settings.apology
        self.speech: Speech | None = None
        """The turn in progress."""
        self.turns: set[asyncio.Future[None]] = set()
        """What `start_turn` began, until it is over."""
        self.waiting: list[FunctionCall] = []
        """The calls that `resume` will take up. A platform that stores a pause restores them."""
        self._is_paused = self._is_unasked = self._has_spoken = False
        self._keys: Mapping[str, str] = {}
        self._resolver: Resolver | None = None
        self._refusals: Mapping[str, Outcome] = {}
        self._one_turn = asyncio.Lock()
        self._warming: set[asyncio.Future[None]] = set()
        self._batches: set[asyncio.Future[None]] = set()
        self._ending: asyncio.Task[None] | None = None

    @property
    def messages(self) -> list[ChatMessage]:
        """The history, without the system prompt."""
        return self.conversation.history.messages

    @property
    def native_context(self) -> Any:
        """What tools and hooks get as `ctx.native`."""
        return self

    @property
    def call_context(self) -> Any:
        """What tools get instead, if the platform has something of its own for a turn."""
        return self.native_context

    @abstractmethod
    def speak(self, text: str, final: bool) -> None:
        """Deliver a piece of the agent's speech. `final` closes the utterance."""

    @abstractmethod
    async def hang_up(self, how: Ended) -> None:
        """End or transfer the call. The agent has finished speaking."""

    def stream(
        self, view: View, messages: list[ChatMessage]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        """One reply of the model: pieces of text, then calls. Raises `ModelError`.

        A turn's steps are all asked in one task, which ends with the turn.
        """
        tools = view.tools.translated(openai_tool, self.settings.tool_schema)
        return self.model_client.stream(view.model or self.plan.require_model(), messages, tools)

    def screen(self, calls: Sequence[FunctionCall]) -> Mapping[str, Outcome]:
        """See a reply's calls before any runs. Gives, by id, those that the platform refuses."""
        return {}

    async def before_batch(self, calls: Sequence[FunctionCall]) -> Mapping[str, str]:
        """Record calls that are about to start. Gives, by id, the idempotency keys it chose."""
        return {}

    def execute(
        self, call: FunctionCall, speech: Speech, media: Sequence[Media]
    ) -> Awaitable[Outcome]:
        """Run one call."""
        return self.conversation.call(
            call,
            native=self.call_context,
            speech=speech,
            media=media,
            idempotency_key=self._keys.get(call.id),
            resolver=self._resolver,
            refusal=self._refusals.get(call.id),
        )

    def ask_user(self, question: ToolCall) -> None:
        """Show a call that needs an answer. The turn ends there, until `resume`."""
        raise NotImplementedError(f"{type(self).__name__} declares pause, so it needs ask_user.")

    def new_speech(self) -> Speech:
        """The next turn. A platform with audio gives one that knows when it has played."""
        return Speech()

    @cached_property
    def model_client(self) -> ModelClient:
        """toolspan's client, for this conversation."""
        return ModelClient(self.settings.model_timeout, self.conversation.session.notes)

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
        if is_live_line and self._uses_model_client and (model := self.conversation.model):
            warming = asyncio.create_task(self.model_client.warm_up(model))
            self.conversation.session.watch(warming, self._warming)

    @property
    def _uses_model_client(self) -> bool:
        return self.repairs_requests or type(self).stream is ToolLoop.stream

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

    async def close(self, reason: Literal["idle", "error"] | None = None) -> None:
        """The caller has gone. Give a reason if the platform ended the call by itself."""
        for turn in self.turns:
            turn.cancel()
        if self.turns:
            await asyncio.wait(self.turns)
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

    async def _respond(
        self, speech: Speech, media: Sequence[Media], resolver: Resolver | None = None
    ) -> None:
        steps = speech.task = asyncio.create_task(self._steps(speech, media, resolver))
        try:
            await asyncio.wait([steps])
        finally:
            if not steps.done():  # This task was cancelled, which no tool can disallow.
                speech.interruptible = True
                speech.interrupt()
                await asyncio.wait([steps])
            if speech.interrupted:
                self.conversation.interrupted()
        await self.conversation.commit_handoff()
        if not steps.cancelled():
            steps.result()

    async def _steps(
        self, speech: Speech, media: Sequence[Media], resolver: Resolver | None
    ) -> None:
        conversation, session = self.conversation, self.conversation.session
        await session.until_played()
        while not speech.interrupted:
            self._resolver, self._refusals = resolver, {}
            if resolver:
                calls, self.waiting, resolver = self.waiting, [], None
                conversation.history.reopen_batch({call.id for call in calls})
                await self._run_batch(calls, speech, media)
            elif calls := conversation.with_own_ids(
                await self._ask(conversation.view(), speech, media)
            ):
                self._refusals = self.screen(calls)
                await self._run_or_pause(calls, speech, media)
            settled = await conversation.settle()
            self._is_paused = settled is Settled.PAUSED
            await session.until_played()
            if not settled.reply:
                break
        await speech.until_played()

    async def _run_batch(
        self, calls: list[FunctionCall], speech: Speech, media: Sequence[Media]
    ) -> None:
        session = self.conversation.session
        self._keys = await self.before_batch(calls)
        running = [self.execute(call, speech, media) for call in calls]
        # Shielded, since an interruption cancels no tool, even one that has yet to start.
        await asyncio.shield(session.watch(asyncio.gather(*running), self._batches))
        await session.until_played()

    async def _run_or_pause(
        self, calls: list[FunctionCall], speech: Speech, media: Sequence[Media]
    ) -> None:
        conversation, history = self.conversation, self.conversation.history
        allowed = [call for call in calls if call.id not in self._refusals]
        questions: dict[str, ToolCall] = {}
        if self.capabilities.has("pause") and not self.plan.app_spec.resolver:
            for call in allowed:
                asked = await conversation.question(call, native=self.native_context, media=media)
                questions |= {call.id: asked} if asked else {}
        waiting = [call for call in allowed if call.id in questions]
        if waiting and len(self.plan.agents) > 1:  # A handoff would take the paused tool away.
            waiting = [call for call in allowed if not conversation.is_decided(call)]
        await self._run_batch([call for call in calls if call not in waiting], speech, media)
        self.waiting = waiting or self.waiting
        for call in waiting:
            history.set_result(history.add_call(call), Outcome(WAITING))
        for question in questions.values():
            self.ask_user(question)

    async def _ask(
        self, view: View, speech: Speech | None = None, media: Sequence[Media] = ()
    ) -> list[FunctionCall]:
        system = [{"role": "system", "content": view.instructions}] if view.instructions else []
        pieces: list[str] = []
        calls: list[FunctionCall] = []
        messages = [*system, *view.messages]
        if not self._uses_model_client:
            # An adapter's own conversion may take a message with calls to have no words.
            messages = repaired(messages, join=False)
        step = self.step = self.conversation.model_step(
            lambda call: {"native": self.call_context, "speech": speech, "media": media}
        )
        step.may_start = speech is not None  # A hold message has no calls.
        if speech:
            self.conversation.silence.set_unread(False)
        try:
            with step:
                async with aclosing(self.stream(view, messages)) as reply:
                    async for piece in reply:
                        step.note_token()
                        if isinstance(piece, str):
                            pieces.append(piece)
                            self.speak(piece, False)
                        else:
                            calls.append(piece)
        except Exception as error:
            if not self.conversation.excuses(error):
                raise
            calls = []
        finally:
            if pieces:  # Even half a sentence was heard.
                self.speak("", True)
                self._has_spoken = True
                self.conversation.history.add_assistant("".join(pieces))
        return calls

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
            if self._batches:  # After an interruption, one of these may yet transfer.
                await asyncio.wait(self._batches, timeout=self.plan.app_spec.end_timeout)
            await self.hang_up(self.conversation.session.ending or Ended())
            await self.conversation.close()
